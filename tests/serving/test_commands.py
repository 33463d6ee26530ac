"""The commands, as a user runs them."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

from mirach import Client, InvalidRequest
from mirach.cli import main
from mirach.cli._traffic import Traffic, send
from mirach_protocol.wire.requests import encode_request
from tests.services.process import HOST, free_ports, is_listening, wait_until
from tests.serving.cluster import REQUEST, Held, small_index
from tests.serving.commands import ADS, MIRACH, SPEC, Command

EXTRAS = [
    "opentelemetry.sdk",
    "prometheus_client",
    "confluent_kafka",
    "redis",
    "torch",
    "triton",
    "grpc_tools",
]
WITHOUT_EXTRAS = (
    f"import sys; sys.modules.update(dict.fromkeys({EXTRAS})); from mirach.cli import main; main()"
)


@pytest.fixture
def mirach(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("index.yaml").write_text(SPEC)
    Path("ads.jsonl").write_text("\n".join(map(json.dumps, ADS)))
    Path("requests.jsonl").write_text(json.dumps(REQUEST))
    return lambda line: CliRunner().invoke(main, line.split())


def test_a_plain_install_serves_what_search_and_explain_give_locally(mirach, monkeypatch):
    monkeypatch.setattr("mirach.client.connection._FIRST_WAIT_S", 0.3)
    inherited = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{HOST}:{free_ports(1)[0]}"}
    Path("requests.jsonl").write_text(
        f"{json.dumps(REQUEST)}\n{json.dumps(REQUEST | {'attributes': {'no': 1}})}"
    )
    with Command("serve", launcher=[sys.executable, "-c", WITHOUT_EXTRAS], settings=inherited) as node:
        for line in ("search requests.jsonl", "search requests.jsonl --json", "explain 2 requests.jsonl"):
            local, remote = (
                mirach(f"{line} --index index.yaml --ads ads.jsonl"),
                mirach(f"{line} --target {node.address}"),
            )
            assert (remote.stdout, remote.stderr, remote.exit_code) == (local.stdout, local.stderr, 1)
            assert remote.stderr.startswith("requests.jsonl:2: attributes: unknown attribute")
        node.process.send_signal(signal.SIGINT)
        assert node.process.wait(20) == 0
        warning, first, *_ = (line["message"] for line in node.logs())
        assert ("install 'mirach[telemetry]'" in warning, first) == (True, "listening")
    assert (
        f"Error: {node.address}: UNAVAILABLE"
        in mirach(f"search requests.jsonl --target {node.address}").stderr
    )


def test_the_client_imports_no_compiler():
    code = "import sys; from mirach import AsyncClient, Client; print({'numba', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("serve --index index.yaml", "would never hold an ad"),
        (f"serve --index index.yaml --ads ads.jsonl --kafka {HOST}:{free_ports(1)[0]}", "drop --ads"),
        ("router --port 0 --shard localhost:x", "expected HOST:PORT"),
        ("search requests.jsonl --target localhost:1 --ads ads.jsonl", "drop --index, --ads"),
    ],
    ids=["no ads", "two sources", "address", "target"],
)
def test_usage_errors(mirach, line, cause):
    result = subprocess.run([*MIRACH, *line.split()], capture_output=True, text=True, timeout=60)
    assert (cause in result.stderr, "Traceback" in result.stderr, bool(result.returncode)) == (
        True,
        False,
        True,
    )


def test_stopping_or_killing_a_replica_under_load_fails_no_request():
    with (
        Command("serve") as stopped,
        Command("serve") as killed,
        Command("serve") as last,
        Command("router", f"--shard={stopped.address},{killed.address},{last.address}") as router,
    ):
        threading.Timer(0.3, stopped.process.terminate).start()
        threading.Timer(1.0, killed.process.kill).start()
        tally = send(Traffic(router.address, None, [encode_request(REQUEST)[0]], 300, 1.6, 20))
        assert (list(tally.statuses), tally.unsent) == (["OK"], 0), tally.examples
        assert (stopped.process.wait(20), killed.process.wait(20)) == (0, -signal.SIGKILL)


def fronts_of(node):
    pid = node.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [int(child) for child in children if "spawn_main" in Path(f"/proc/{child}/cmdline").read_text()]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux spreads connections over processes")
def test_fronts_answer_as_one_node_and_end_with_it():
    index = small_index()
    request = REQUEST | {
        "funnel": True,
        "details": True,
        "paths": {"a": {"k": 1}, "b": {"exclude": {"ads": [3]}}},
    }
    with Command("serve", "--fronts=2", "--allow-apply") as node:
        assert len(fronts_of(node)) == 2
        for ad in range(10, 22):
            with Client(node.address) as client:
                records = [ADS[0] | {"id": ad, "bid": ad}, {"id": -1}]
                assert client.apply(records) == index.apply(records)
                assert client.search_many([request, REQUEST]) == index.search_many([request, REQUEST])
                assert (client.explain(2, request), len(client)) == (index.explain(2, request), len(index))
                with pytest.raises(InvalidRequest, match=r"^attributes\.age"):
                    client.explain(2, REQUEST | {"attributes": {"age": "old"}})
        os.kill(fronts_of(node)[0], signal.SIGKILL)
        assert node.process.wait(30) == 1
        assert "a front process ended" in node.output()
        node.start()
        node.kill()
        wait_until(lambda: not is_listening(node.port))


def test_load_reports_rate_latency_and_failures(mirach, cluster):
    line = "load requests.jsonl --rate 200 --duration 0.5 --target"
    address = cluster.node(small_index()).address
    result = mirach(f"{line} {address} --timeout 20 --processes 2 --json")
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["statuses"]) == (0, {"OK": summary["sent"]})
    assert 70 < summary["sent"] == sum(row["count"] for row in summary["histogram"]) < 130
    assert "p99.9" in mirach(f"{line} {address} --timeout 20").stdout

    held = Held(small_index())
    address = cluster.node(held.index, max_queued=4).address
    threading.Timer(1.5, held.release).start()
    result = mirach(f"{line} {address} --timeout 20 --json")
    summary = json.loads(result.stdout)
    assert result.exit_code == 1
    assert summary["statuses"]["RESOURCE_EXHAUSTED"] > 60  # it went on sending while nothing was answered
    assert summary["latency_ms"]["p50"] > 500


COUNTS_KERNELS = """
import gc, numba
from mirach import Index
from mirach.index.warming import warm
from tests.oracle import ATTRIBUTES, LABELS, World

def loaded():
    gc.unfreeze()
    kernels = [each for each in gc.get_objects() if issubclass(type(each), numba.core.dispatcher.Dispatcher)]
    return {(each.__module__, each.__name__, len(each.overloads)) for each in kernels if each.overloads}

world, index = World(1, ads=3000), Index(7, ATTRIBUTES, LABELS)
warm(index)
before = loaded()
for _ in range(3):
    index.apply(world.records(2000))
    for request in (world.request() | {"funnel": True} for _ in range(20)):
        index.search(request), index.explain(world.randrange(3000), request)
print(sorted(loaded() - before))
"""


def test_no_kernel_is_left_to_load_after_warming():
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", COUNTS_KERNELS], cwd=root, text=True) == "[]\n"
