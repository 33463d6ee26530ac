"""Requests a second from one server core."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from statistics import median

import grpc

from benchmarks.report import Report
from benchmarks.serving.callers import stream_rate, unary_rate, with_struct
from benchmarks.serving.hosts import CALLER_CORE, HOST, SERVER_CORE, Host, Setting, pinned
from mirach_protocol.wire.requests import encode_request

_ROUNDS = 5


def measure(report: Report, setting: Setting) -> tuple[float, float]:
    with _collector() as tracing:
        return _large(report, setting, tracing), _tiny(report, setting, tracing)


def _large(report: Report, setting: Setting, tracing: dict[str, str]) -> float:
    report.section(f"One server core, {setting.large.ads:,} ads, K = 1,000, 64 calls in flight")
    requests, duration_s = setting.requests[:128], 1.5 * setting.scale
    messages = [encode_request(request)[0] for request in requests]
    with Host(setting.large, SERVER_CORE) as plain, Host(setting.large, SERVER_CORE, tracing) as traced:
        own, served, sampled = _medians(
            lambda: len(requests) / plain.timed("search_many", [requests])[0],
            partial(unary_rate, plain.address, messages, duration_s),
            partial(unary_rate, traced.address, messages, duration_s),
        )
    report.note("Index.search_many", f"{own:,.0f} requests/s")
    report.note("Search", f"{served:,.0f} requests/s")
    report.at_least("The service's share of search_many's rate", 100 * served / own, 85, "%")
    report.at_most("The cost of tracing at 1% sampling", 100 * (1 - sampled / served), 5, "%")
    return served / own


def _tiny(report: Report, setting: Setting, tracing: dict[str, str]) -> float:
    report.section(f"One server core, {setting.tiny.ads:,} ads, K = 10")
    requests, duration_s = [request | {"k": 10} for request in setting.requests], 0.6 * setting.scale
    messages = [encode_request(request)[0] for request in requests]
    with Host(setting.tiny, SERVER_CORE) as plain, Host(setting.tiny, SERVER_CORE, tracing) as traced:
        own, unary, struct, single, batched, sampled = _medians(
            lambda: len(requests) / plain.timed("search_many", [requests])[0],
            partial(unary_rate, plain.address, messages, duration_s, 128),
            partial(unary_rate, plain.address, [with_struct(each) for each in requests], duration_s, 128),
            partial(stream_rate, plain.address, messages, duration_s, 1, 16),
            partial(stream_rate, plain.address, messages, duration_s, 32, 2),
            partial(unary_rate, traced.address, messages, duration_s, 128),
        )
    report.note("Index.search_many", f"{own:,.0f} requests/s")
    report.at_least("Search, 128 calls in flight", unary, 5000, "requests/s")
    report.note("The same with attributes as a Struct", f"{struct:,.0f} requests/s")
    report.note("The same with tracing at 1% sampling", f"{sampled:,.0f} requests/s")
    report.at_least("SearchStream, 16 streams of single requests", single, 5000, "requests/s")
    report.note("SearchStream, batches of 32", f"{batched:,.0f} requests/s")
    with Host(setting.tiny, fronts=2) as fronted:
        cpu_s, rate = fronted.cpu_s(), unary_rate(fronted.address, messages, 5 * duration_s, 128, 8)
        engine_us = 1e6 * (fronted.cpu_s() - cpu_s) / (rate * 5 * duration_s)
    report.note("With two fronts, the engine process's CPU time for a request", f"{engine_us:,.0f} us")
    return unary


def _medians(*measures: Callable[[], float]) -> list[float]:
    with pinned(CALLER_CORE):
        rounds = [[each() for each in measures] for _ in range(_ROUNDS)]
    return [median(column) for column in zip(*rounds, strict=True)]


@contextmanager
def _collector() -> Iterator[dict[str, str]]:
    """The settings that send 1% of traces over OTLP to a server that drops them."""
    server = grpc.server(ThreadPoolExecutor(1))
    export = grpc.unary_unary_rpc_method_handler(lambda data, context: b"")
    server.add_registered_method_handlers(
        "opentelemetry.proto.collector.trace.v1.TraceService", {"Export": export}
    )
    port = server.add_insecure_port(f"{HOST}:0")
    server.start()
    try:
        yield {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://{HOST}:{port}",
            "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
            "OTEL_TRACES_SAMPLER_ARG": "0.01",
        }
    finally:
        server.stop(0)
