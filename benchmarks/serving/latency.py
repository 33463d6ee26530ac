"""One request at a time: what each hop adds, request by request, and the bytes that it moves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import grpc
import numpy as np

from benchmarks.report import Report
from benchmarks.serving.hosts import Host, Setting, router, times_of
from mirach import Client
from mirach_protocol.wire.channels import open_channel, unary_methods
from mirach_protocol.wire.replies import decode_reply
from mirach_protocol.wire.requests import encode_request

_BLOCK = 16


def measure(report: Report, setting: Setting) -> float:
    requests = setting.requests
    with (
        Host(setting.large) as large,
        Host(setting.tiny) as tiny,
        router([large]) as one_shard,
        router([large], [tiny]) as two_shards,
        router([tiny]) as tiny_router,
    ):
        _check(setting, large.address, one_shard)
        report.section(f"One request at a time, K = 1,000, {setting.large.ads:,} ads, all cores")
        with _asking_both(large, tiny) as both:
            times = _times(
                requests, large, {"node": large.address, "one": one_shard, "two": two_shards}, both=both
            )
        report.note("Index.search", _quantiles(times["index"]))
        report.note("Client.search", _quantiles(times["node"]))
        added_us = _added(times, "node", "index")
        report.at_most("gRPC adds", added_us, 400, "us")
        report.note(
            "The limit: grpcio alone, carrying as many bytes to the same search",
            f"{_added(times, 'bare', 'bare index'):,.0f} us",
        )
        report.at_most("The router adds, before one shard", _added(times, "one", "node"), 700, "us")
        report.note(
            "With a second, tiny shard on the same cores, it adds", f"{_added(times, 'two', 'node'):,.0f} us"
        )
        report.at_most(
            "The same, over a caller who asks both shards and merges nothing",
            _added(times, "two", "both"),
            700,
            "us",
        )
        _bytes(report, requests, large.address)

        report.section(f"The same on {setting.tiny.ads:,} ads, whose scan leaves the caches warm")
        times = _times(requests, tiny, {"node": tiny.address, "one": tiny_router})
        report.note("Index.search", _quantiles(times["index"]))
        report.at_most("gRPC adds", _added(times, "node", "index"), 400, "us")
        report.note("The limit: grpcio alone", f"{_added(times, 'bare', 'bare index'):,.0f} us")
        report.at_most("The router adds", _added(times, "one", "node"), 700, "us")
    return added_us


def _check(setting: Setting, *addresses: str) -> None:
    expected = setting.large.open(backend="reference").search(setting.requests[0])
    for address in addresses:
        with Client(address) as client:
            reply = client.search(setting.requests[0])
        assert (reply.ids, reply.eligible) == (expected.ids, expected.eligible), "differs from the reference"
        assert np.allclose(reply.scores, expected.scores, rtol=1e-4)


@contextmanager
def _asking_both(first: Host, second: Host) -> Iterator[Callable[[dict], None]]:
    with Client(first.address) as client, open_channel(second.address, None) as channel:
        search = unary_methods(channel).Search

        def ask(request: dict) -> None:
            other = search.future(encode_request(request)[0])
            client.search(request)
            other.result()

        yield ask


def _times(
    requests: list[dict], host: Host, addresses: dict[str, str], **others: Callable
) -> dict[str, np.ndarray]:
    """Microseconds. The routes take turns, so that the machine's drift falls on all alike."""
    clients = {name: Client(address) for name, address in addresses.items()}
    routes: dict[str, Callable[[list], Any]] = {"index": partial(host.timed, "search")}
    searches = {name: client.search for name, client in clients.items()} | others
    routes |= {name: partial(times_of, search) for name, search in searches.items()}
    times: dict[str, list[float]] = {name: [] for name in (*routes, "bare", "bare index")}
    with grpc.insecure_channel(host.bare_address) as channel:
        bare, size = channel.unary_unary("/bare/Search"), len(encode_request(requests[0])[0])

        def bare_search(_: object) -> None:
            times["bare index"].append(float(bare(bytes(size))[:32]))

        for at in range(0, len(requests), _BLOCK):
            block = requests[at : at + _BLOCK]
            for name, route in routes.items():
                times[name] += route(block)
            host.prepare_bare(block)
            times["bare"] += times_of(bare_search, block)
    for client in clients.values():
        client.close()
    return {name: np.array(each) * 1e6 for name, each in times.items()}


def _added(times: dict[str, np.ndarray], longer: str, shorter: str) -> float:
    return float(np.median(times[longer] - times[shorter]))


def _quantiles(times_us: np.ndarray) -> str:
    return "p50 {:,.0f} us, p99 {:,.0f} us".format(*np.percentile(times_us, [50, 99]))


def _bytes(report: Report, requests: list[dict], address: str) -> None:
    moved = eligible = 0
    with open_channel(address, None) as channel:
        for data, parsed in map(encode_request, requests):
            reply = unary_methods(channel).Search(data)
            moved, eligible = moved + len(data) + len(reply), eligible + decode_reply(reply, parsed).eligible
    report.note("A request and its reply", f"{moved / len(requests):,.0f} bytes")
    report.at_least("Fewer bytes than the eligible ads' 8-byte ids", 8 * eligible / moved, 100, "times")
