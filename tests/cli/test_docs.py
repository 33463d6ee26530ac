"""The manual's examples run as written."""

import json
import re
import shlex
from contextlib import closing
from pathlib import Path

import click
import pytest

from mirach import Index
from mirach.cli import main
from mirach_node.routing.settings import read_routes
from tests.cli.manual import PAGES, ROOT, Terminal, blocks, shell_lines
from tests.services.grpcurl import grpcurl
from tests.services.process import required

FIRST_REPLY = "requests.jsonl:1: 3 of 3 eligible"


@pytest.fixture
def terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Terminal(tmp_path)) as opened:
        yield opened


@pytest.mark.parametrize("page", PAGES)
def test_every_command_and_option_that_is_shown_exists(page):
    lines = [line for block in blocks(page, "", "sh", "console") for line in shell_lines(block)]
    for line in [*lines, *re.findall(r"`(mirach [^`]*)`", (ROOT / page).read_text())]:
        if not (shown := re.search(r"(?:^|\| |-m )mirach ([^|#]*)", line)):
            continue
        command, words = main, shown[1].split()
        while words and isinstance(command, click.Group) and words[0][0].isalpha():
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        options = command.get_params(click.Context(command))
        known = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


def test_readme(terminal):
    tour = next(block for block in blocks("README.md", "", "sh") if "cd examples" in block)
    assert terminal.shell(tour[tour.index("cd examples") :])
    terminal.python(blocks("README.md", "python")[0])
    assert terminal.names["reply"].ids == [1]


def test_records_targeting_and_search(terminal):
    terminal.python(*blocks("docs/search.md", "python"))
    index = Index.from_file(ROOT / "examples/index.yaml")
    records, _, schedule = blocks("docs/records.md", "json")
    assert index.apply(map(json.loads, records.splitlines())).applied == 3
    index.declare({"gender": "string", "audience": "string", "region": "string"})
    campaign = {"type": "campaign", "id": 1, "targeting": blocks("docs/targeting.md", "")[0]}
    assert index.apply([campaign | {"schedule": json.loads(schedule)}]).applied == 1
    [request] = blocks("docs/search.md", "json")
    assert list(index.search(json.loads(request)).paths) == ["banner", "sidebar"]


def test_adapters(terminal, capsys):
    assert "path 'preroll': 1 of 1 eligible" in terminal.shell(*blocks("docs/adapters.md", "sh"))
    terminal.python(*blocks("docs/adapters.md", "python"))
    assert capsys.readouterr().out == "[1]\n"


def test_serving_and_grpc(terminal):
    assert "ad 1: served" in terminal.shell(blocks("docs/serving.md", "sh")[0])
    terminal.replacements["timeout_s=0.02"] = "timeout_s=30"
    terminal.python(*blocks("docs/serving.md", "python"))
    assert terminal.names["reply"].ids == [2]
    with required():
        answers = [
            json.loads(grpcurl(f"127.0.0.1:{terminal.port}", method, data=data).stdout)
            for *_, data, _, method in map(shlex.split, shell_lines(blocks("docs/grpc.md", "sh")[0]))
        ]
    assert (answers[0]["ids"], answers[1]["status"]) == (["2"], "SERVING")


def test_routes_and_resources(terminal):
    Path("routes.yaml").write_text(*blocks("docs/serving.md", "yaml"))
    assert [route.share for route in read_routes(Path("routes.yaml"))] == [90, 10]
    Path("examples/index.yaml").write_text(blocks("docs/kubernetes.md", "yaml")[0])
    assert FIRST_REPLY in terminal.shell(
        "cd examples\nmirach search --index index.yaml --ads ads.jsonl requests.jsonl"
    )


def test_streaming(terminal, kafka, capsys):
    terminal.replacements["--kafka localhost:9092"] = f"--kafka {kafka.address} --topic manual"
    terminal.replacements['"localhost:9092"'] = f'"{kafka.address}", "manual"'
    assert FIRST_REPLY in terminal.shell(blocks("docs/streaming.md", "sh")[0])
    terminal.python(*blocks("docs/streaming.md", "python"))
    assert re.fullmatch(r"1 \[\] .*\n\['.*shard 0/1'\] \[\]\n", capsys.readouterr().out)


def test_features(terminal, redis_url, capsys):
    terminal.replacements["redis://localhost:6379/0"] = redis_url
    assert json.loads(terminal.shell(*blocks("docs/features.md", "sh")))["values"]["ctr_7d"] == 0.5
    for block in blocks("docs/features.md", "python"):
        terminal.python(block)
    assert capsys.readouterr().out == "0.5\n"


def test_training_serving_and_swapping_a_model(terminal, redis_url):
    terminal.replacements["Settings(dim=32)"] = "Settings(dim=32, epochs=1)"
    terminal.replacements["redis://localhost:6379/0"] = redis_url
    place, training, *_ = shell_lines(*blocks("docs/model.md", "sh"))  # tests/model runs the others
    terminal.shell(f"{place}\n{training} --epochs 1")
    terminal.python(*blocks("docs/model.md", "python"))
    assert "by model-" in terminal.shell(blocks("docs/model-serving.md", "sh")[0])
    for block in blocks("docs/model-serving.md", "python"):
        terminal.python(block)
    assert terminal.names["index"].model.dim == 32
    with_features = blocks("docs/records.md", "json")[1]
    assert terminal.names["index"].apply(map(json.loads, with_features.splitlines())).applied == 2
