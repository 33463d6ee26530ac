"""Traces read back from Jaeger, the dashboard and alerts run on Prometheus, OTLP, and logs."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import pytest
import yaml
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from mirach import Client, ServiceError
from tests.services.jaeger import Jaeger
from tests.services.process import HOST, free_ports, required, wait_until
from tests.services.prometheus import Prometheus
from tests.serving.cluster import REQUEST
from tests.serving.commands import ADS, MIRACH, SPEC, Command
from tests.streaming.pipeline import Pipeline

MONITORING = Path(__file__).parents[2] / "monitoring"
CALLER = """
import json, sys
from opentelemetry import trace
from mirach import Client, InvalidRequest
from mirach_protocol import telemetry

request = json.loads(sys.argv[2])
with telemetry.start("ad-server"), Client(sys.argv[1]) as client:
    def search(attributes):
        with trace.get_tracer("ad-server").start_as_current_span("page") as span:
            try:
                client.search(request | {"attributes": attributes})
            except InvalidRequest:
                pass
        return f"{span.get_span_context().trace_id:032x}"

    print(search({"country": ["US", "private"]}), search({"age": "private"}))
    while not client._streams._idle:
        client.search(request)
    print(search({"country": "US"}))
"""


def test_one_trace_runs_from_the_caller_to_the_kernel():
    with ExitStack() as running:
        with required():
            jaeger = running.enter_context(Jaeger())
        settings = jaeger.settings | {"MIRACH_LOG_LEVEL": "debug"}
        node = running.enter_context(Command("serve", settings=settings))
        router = running.enter_context(Command("router", f"--shard={node.address}", settings=settings))
        caller = [sys.executable, "-c", CALLER, router.address, json.dumps(REQUEST)]
        plain, refused, streamed = subprocess.check_output(
            caller, env=os.environ | settings, text=True
        ).split()

        def spans(trace_id):
            return wait_until(lambda: len(found := jaeger.spans(trace_id)) == 7 and found, what="seven spans")

        for trace_id in (plain, streamed):
            by_id = {span["id"]: span for span in spans(trace_id)}
            chain = [span for span in by_id.values() if span["name"] == "kernel"]
            while chain[-1]["parent"]:
                chain.append(by_id[chain[-1]["parent"]])
            services = ["mirach-node"] * 2 + ["mirach-router"] * 2 + ["ad-server"] * 2
            assert [span["service"] for span in chain] == services
            kernel, served = (span["tags"] for span in chain[:2])
            assert (kernel["mirach.eligible"], kernel["mirach.batch.size"]) == ("3", "1")
            assert (served["rpc.method"], served["rpc.response.status_code"]) == (
                "mirach.v1.Retrieval/Search",
                "OK",
            )
            assert [span["parent"] for span in by_id.values() if span["name"] == "queue"] == [chain[1]["id"]]
        assert "INVALID_ARGUMENT" in str(spans(refused))
        assert "private" not in f"{spans(plain)}{spans(refused)}{node.output()}{router.output()}"
        for process in (node, router):
            assert [line["status"] for line in process.logs() if line.get("trace_id") == plain] == ["OK"]


def test_traces_and_metrics_go_out_over_otlp_from_fronts_too():
    exported = {"trace": [], "metrics": []}
    collector = grpc.server(ThreadPoolExecutor(2))
    for signal, message in (("trace", ExportTraceServiceRequest), ("metrics", ExportMetricsServiceRequest)):
        handler = grpc.unary_unary_rpc_method_handler(
            lambda request, _, signal=signal: exported[signal].append(request) or b"", message.FromString
        )
        service = f"opentelemetry.proto.collector.{signal}.v1.{signal.title()}Service"
        collector.add_registered_method_handlers(service, {"Export": handler})
    endpoint = f"http://{HOST}:{collector.add_insecure_port(f'{HOST}:0')}"
    collector.start()
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_SERVICE_NAME": "ads"}
    with Command("serve", "--fronts=1", settings=settings) as node, Client(node.address) as client:
        client.search(REQUEST)
        node.stop()  # which exports what is buffered
        assert node.process.returncode == 0
    collector.stop(0)
    assert all(word in str(exported["trace"]) for word in ('"kernel"', '"ads"'))
    metrics = {
        each.name: each for each in exported["metrics"][-1].resource_metrics[0].scope_metrics[0].metrics
    }
    assert metrics["mirach.eligible"].sum.data_points[0].as_int == 3
    assert "Retrieval/Search" in str(metrics["rpc.server.call.duration"])


def test_unusable_settings_are_an_error():
    command = [*MIRACH, "router", "--port=0", f"--shard={HOST}:{free_ports(1)[0]}"]
    settings = os.environ | {"OTEL_TRACES_EXPORTER": "otpl"}
    result = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=30)
    assert re.match(r"Error: the OTEL_\* settings cannot be used: .*otpl", result.stderr)


def dashboard_queries():
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    return [query.replace("$instance", ".*").replace("$__rate_interval", "1m") for query in queries]


@pytest.fixture
def platform(kafka, tmp_path):
    """An indexer, a node that it feeds, and a router that lacks a replica and a shard, all being scraped."""
    with Pipeline(kafka, tmp_path, yaml.safe_load(SPEC)["spec"]) as pipeline:
        settings, (indexer_port, *absent) = {"OTEL_METRICS_EXPORTER": "prometheus"}, free_ports(3)
        source = [
            f"--index={pipeline.spec_file}",
            f"--kafka={kafka.address}",
            f"--topic={pipeline.topics.campaigns}",
        ]
        own = os.environ | settings | {"OTEL_EXPORTER_PROMETHEUS_PORT": str(indexer_port)}
        indexer = pipeline.enter_context(subprocess.Popen([*MIRACH, "indexer", *source], env=own))
        pipeline.callback(indexer.kill)
        node = pipeline.enter_context(
            Command("serve", *source, "--shard=0/2", settings=settings, inputs=False)
        )
        with Client(node.address) as client:
            assert (client.stats().shard, client.stats().shard_count) == (0, 2)
        shards = [f"--shard={node.address}", f"--shard={HOST}:{absent[0]},{HOST}:{absent[1]}"]
        router = pipeline.enter_context(
            Command("router", *shards, "--max-queued=1", settings=settings, ready=False)
        )
        yield pipeline, router, [indexer_port, node.metrics_port, router.metrics_port]


def as_series(counts):
    """PromQL for each route's ready replicas, by shard."""
    return " or ".join(
        f'label_replace(label_replace(vector({count}), "route", "{route}", "", ""), "shard", "{at}", "", "")'
        for route, by_shard in counts.items()
        for at, count in enumerate(by_shard)
    )


def test_every_query_of_the_dashboard_and_alerts_finds_data(platform):
    pipeline, router, ports = platform
    rules = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
    selectors = {
        each for rule in rules for each in re.findall(r"(?:mirach|rpc_server)_\w+(?:{.*?})?", rule["expr"])
    }
    waiting = {*dashboard_queries(), *selectors}
    with (
        required(),
        Prometheus(ports, [MONITORING / "alerts.yaml"]) as prometheus,
        Client(router.address) as client,
    ):

        def have_data():
            for record in (*ADS, {"id": 9}):
                pipeline.producer.produce(pipeline.topics.campaigns, json.dumps(record))
            pipeline.producer.flush()
            assert client.search(REQUEST | {"allow_partial": True}).staleness_s < 60
            with suppress(ServiceError):
                client.search(REQUEST)
            with ThreadPoolExecutor(8) as pool:  # more than the router admits
                for _ in range(8):
                    pool.submit(client.search_many, [REQUEST] * 32)
            waiting.difference_update(
                [each for each in waiting if any(value >= 0 for value in prometheus.query(each))]
            )
            return not waiting

        with suppress(TimeoutError):
            wait_until(have_data, 40)
        assert waiting == set()
        loaded = prometheus.get("rules")["groups"][0]["rules"]
        assert [(rule["name"], rule["health"]) for rule in loaded] == [
            (rule["alert"], "ok") for rule in rules
        ]

        def active():
            return {
                each["labels"]["alertname"]: each["annotations"]
                for each in prometheus.get("alerts")["alerts"]
            }

        expected = {
            "MirachShardDown",
            "MirachSearchesFailing",
            "MirachSheddingLoad",
            "MirachNotReady",
            "MirachRecordsRejected",
        }
        wait_until(lambda: expected <= active().keys(), 10, "the alerts")
        assert active()["MirachShardDown"]["summary"].startswith("Shard 1 has no ready replica")
        assert "error" not in str(active())
        for counts, alerts in (
            ({"blue": [1], "filling": [0, 0]}, 0),
            ({"blue": [0, 1], "green": [1, 0]}, 2),
        ):
            expression = rules[0]["expr"].replace("mirach_router_replicas", as_series(counts))
            assert len(prometheus.query(expression)) == alerts
        router.kill()
        wait_until(lambda: "MirachDown" in active(), 10, "the alert")
