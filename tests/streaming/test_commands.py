"""The commands as users run them: with bad input, through SASL and TLS, traced, and losing their broker."""

import json
import re
import socket
import subprocess
import sys
import urllib.request

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import trustme
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization

from benchmarks.streaming.processes import IndexerProcess, NodeProcess, Site
from mirach import Index, ServiceError
from mirach.cli import main
from mirach.cli._kafka import feed_options, open_feed
from mirach.publisher import Publisher
from mirach_indexer.service.indexer import Indexer
from mirach_protocol.kafka import Cluster
from mirach_protocol.log.topics import Topics
from mirach_protocol.spec import read_spec
from tests.services.kafka import Kafka
from tests.services.process import HOST, free_ports, required, wait_until
from tests.streaming.pipeline import REQUEST, SPEC, Node, ad, write_spec

PASSWORD = "correct-horse"


def fails_with(cause, attempt):
    """Under a timeout that a test has shortened, an attempt may end before it learns the cause."""

    def gives_the_cause():
        with pytest.raises(ConnectionError) as failure:
            attempt()
        return re.search(cause, str(failure.value))

    wait_until(gives_the_cause, 60, repr(cause))


def test_publish_reports_bad_lines_and_sends_the_rest(pipeline):
    pipeline.indexer()
    node, lines, table = pipeline.node(), pipeline.folder / "ads.jsonl", pipeline.folder / "ads.parquet"
    records = [
        ad(1),
        ad(2),
        ad(3, bid=-1),
        ad(2, paused=True, bias=float("nan")),
        ad(4, targeting=" " * 2**22),
    ]
    lines.write_text("\ufeff" + "\r\n".join([*map(json.dumps, records), "", "{"]), newline="")
    pyarrow.parquet.write_table(pa.Table.from_pylist([ad(5), ad(-6)]), table)
    node.ready()
    options = ["--index", pipeline.spec_file, "--kafka", pipeline.topics.cluster.brokers, "--wait"]
    result = CliRunner().invoke(
        main, [*map(str, ["publish", lines, table, *options]), "--topic", pipeline.topics.campaigns]
    )
    assert node.ids() == [1, 5]
    assert (result.exit_code, result.stdout) == (1, "published 3 records, rejected 5\nserved by 1 replica\n")
    # A slow machine also gets a progress bar, and notices of the wait.
    problems = re.findall(r"ads\.\w+:\d+: .*", result.stderr)
    assert [line.split(": ")[:2] for line in problems] == [
        ["ads.jsonl:3", "bid"],
        ["ads.jsonl:4", "bias"],
        ["ads.jsonl:5", "too long; the limit is 2 MiB a record"],
        ["ads.jsonl:7", "not valid JSON"],
        ["ads.parquet:2", "id"],
    ]


def test_a_publisher_takes_what_an_index_takes_and_says_what_the_topic_will_not(pipeline):
    vector = np.zeros(2, np.float32)

    def records():
        for number in np.arange(2):
            vector[0] = number
            yield ad(number, embedding=vector)
        yield {"type": "delivery", "id": 1, "context": {"at": object()}}
        yield {
            "type": "delivery",
            "id": 1,
            "context": {"noise": np.random.default_rng(1).bytes(900_000).hex()},
        }

    report = pipeline.publisher().publish(records())
    assert [(each.position, each.reason[:14]) for each in report.rejected] == [
        (2, "cannot be writ"),
        (3, "too long for t"),
    ]
    sent = {each.key(): json.loads(each.value()) for each in pipeline.messages(pipeline.topics.campaigns)}
    assert (report.published, sent[b"ad/0"], sent[b"ad/1"]) == (2, ad(0, embedding=[0, 0]), ad(1))


def test_a_publisher_creates_its_topic_and_can_use_it_at_once(kafka, tmp_path):
    publisher = Publisher(write_spec(tmp_path, SPEC), kafka.address, tmp_path.name)
    assert publisher.publish([ad(1)]).published == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--shard", "1/2"], "--shard needs --kafka"),
        (["serve", "--replica-name", "a"], "--replica-name needs --kafka"),
        (["serve", "--kafka", f"{HOST}:{free_ports(1)[0]}", "--shard", "2/2"], "counting from 0"),
        (["indexer", "--kafka", f"{HOST}:{free_ports(1)[0]}", "--topic", "a/b"], "'a/b' cannot name a topic"),
        (["serve", "--generation", "blue"], "--generation needs --kafka"),
        (
            ["serve", "--kafka", f"{HOST}:{free_ports(1)[0]}", "--generation", "a.b"],
            "cannot name a generation",
        ),
    ],
)
def test_options_that_make_no_sense_are_refused(tmp_path, arguments, message):
    result = CliRunner().invoke(main, [*arguments, "--index", str(write_spec(tmp_path, SPEC))])
    assert result.exit_code and message in result.stderr


def test_an_indexer_and_a_node_say_plainly_that_kafka_is_unreachable(tmp_path, monkeypatch):
    monkeypatch.setattr("mirach_protocol.log.topics.TIMEOUT_S", 0.5)
    monkeypatch.setattr("mirach_protocol.log.surveys._TIMEOUT_S", 0.5)
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        address, spec_file = f"{HOST}:{closed.getsockname()[1]}", write_spec(tmp_path, SPEC)
        cause = f"Kafka at {address} is unreachable: Connect to ipv4#{address} failed: Connection refused"
        fails_with(f"^{cause}$", lambda: Indexer(read_spec(spec_file), Topics(Cluster(address))).run(0.1))
        node = Node(spec_file, Topics(Cluster(address)))
        try:
            wait_until(lambda: node.feed.problem() == cause)
        finally:
            node.feed.stop()


def test_replicas_of_two_shards_never_share_a_name(pipeline):
    @click.command()
    @click.option("--host", default=HOST)
    @click.option("--port", default=7400)
    @feed_options
    def follow(host, port, **settings):
        feed = open_feed(Index.from_file(pipeline.spec_file, "cpu", threads=1), **settings)
        feed.start()
        pipeline.callback(feed.stop)
        wait_until(lambda: feed.problem() is None)

    pipeline.indexer()
    topic = "--kafka", pipeline.topics.cluster.brokers, "--topic", pipeline.topics.campaigns
    for options in (["--shard", "0/2"], ["--shard", "1/2"], ["--shard", "1/2", "--replica-name", "spare"]):
        follow([*topic, *options], standalone_mode=False)
    here = f"{socket.gethostname()} ({HOST}:7400)"
    assert set(pipeline.settle()) == {f"{here}, shard 0/2", f"{here}, shard 1/2", "spare, shard 1/2"}


@pytest.fixture
def secured(tmp_path):
    """A broker of its own whose `address` needs SASL and TLS, and the properties that give them."""
    authority, (port,) = trustme.CA(), free_ports(1)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    identity = authority.issue_cert(HOST)
    key = serialization.load_pem_private_key(identity.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "broker.pem").write_bytes(key + identity.cert_chain_pems[0].bytes())
    login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
    settings = {
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{login} user_ads="{PASSWORD}";',
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tmp_path / "broker.pem",
    }
    (properties := tmp_path / "client.properties").write_text(
        f"security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nssl.ca.location={tmp_path / 'ca.pem'}\n"
        f'sasl.jaas.config={login} username="ads" password="{PASSWORD}";\n'
    )
    with required():
        broker = Kafka(settings)
    listeners = f"\nlisteners=SASL_SSL://{HOST}:{port},"
    broker.properties.write_text(broker.properties.read_text().replace("\nlisteners=", listeners))
    with broker:
        broker.address = f"{HOST}:{port}"
        yield broker, properties


def spans_in(output):
    """As the console exporter prints them, by the first word of their names."""
    starts = [match.start() for match in re.finditer(r'^\{\n    "name"', output, re.MULTILINE)]
    spans = [json.JSONDecoder().raw_decode(output, start)[0] for start in starts]
    return {span["name"].split()[0]: span for span in spans}


def test_one_trace_and_no_secret_from_publish_to_a_node_that_then_loses_kafka(secured, tmp_path, monkeypatch):
    broker, properties = secured
    site = Site(broker, Topics(Cluster(broker.address)), write_spec(tmp_path, SPEC))
    secure, (metrics_port,) = ("--kafka-properties", properties), free_ports(1)
    (wrong := tmp_path / "wrong.properties").write_text(properties.read_text().replace(PASSWORD, "guess"))
    with monkeypatch.context() as hurried:
        hurried.setattr("mirach_protocol.log.topics.TIMEOUT_S", 2)
        topics = Topics(Cluster.from_file(broker.address, wrong))
        fails_with(r"refuses the connection: .*Invalid username or password$", topics.create)
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    with IndexerProcess(site, *secure, "--session-timeout", 2) as indexer, monkeypatch.context() as metered:
        metered.setenv("OTEL_METRICS_EXPORTER", "prometheus")
        metered.setenv("OTEL_EXPORTER_PROMETHEUS_HOST", HOST)
        metered.setenv("OTEL_EXPORTER_PROMETHEUS_PORT", str(metrics_port))
        with NodeProcess(site, *secure, "--backend", "cpu", "--max-staleness", 8) as node:
            metered.undo()
            wait_until(node.is_serving, 120)
            command = [*map(str, site.command("publish", "-", "--wait", *secure))]
            publish = subprocess.run(command, input=json.dumps(ad(1)), capture_output=True, text=True)
            assert "served by 1 replica" in publish.stdout, publish.stderr
            with node.client() as client:
                reply = client.search(REQUEST)
                assert reply.ids == [1] and 0 < reply.staleness_s < 8.1
                with urllib.request.urlopen(f"http://{HOST}:{metrics_port}/metrics") as page:
                    metrics = page.read().decode()
                broker.kill()
                assert client.search(REQUEST).ids == [1]
                wait_until(lambda: not node.is_serving())
                with pytest.raises(ServiceError, match=r"UNAVAILABLE: .*past the limit of 8 s"):
                    client.search(REQUEST)
            for service in (node, indexer):
                service.process.terminate()
            assert [service.process.wait(60) for service in (node, indexer)] == [0, 0]
            output = publish.stdout + publish.stderr + indexer.output() + node.output()
    assert re.search(r"^mirach_feed_publish_to_serve_seconds_count\S* 1.0$", metrics, re.MULTILINE)
    assert "mirach_feed_lag" in metrics
    assert PASSWORD not in output
    send, index, apply = map(spans_in(output).get, ("send", "index", "apply"))
    assert (index["parent_id"], apply["parent_id"]) == (
        send["context"]["span_id"],
        index["context"]["span_id"],
    )
    assert apply["context"]["trace_id"] == send["context"]["trace_id"]


def test_a_process_can_end_though_its_last_commit_reaches_no_broker():
    script = """
import sys
from mirach_protocol.kafka import Cluster
from mirach_protocol.log.reader import Place, Reader
with Reader(Cluster(sys.argv[1]), "campaigns", "sorters", {"session.timeout.ms": 300_000}) as reader:
    reader.consumer.subscribe([reader.topic])
    reader.consumer.commit(offsets=reader.offsets({0: Place(1)}), asynchronous=True)
"""
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        command = [sys.executable, "-c", script, f"{HOST}:{closed.getsockname()[1]}"]
        assert subprocess.run(command, timeout=90).returncode == 0
