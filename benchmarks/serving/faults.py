"""Overload, a killed replica, and bad requests among good ones."""

import threading
import time
from itertools import cycle, islice

from grpc import StatusCode

from benchmarks.report import Report
from benchmarks.serving.callers import unary_rate
from benchmarks.serving.hosts import CALLER_CORE, SERVER_CORE, Host, Setting, pinned, router
from mirach.cli._traffic import Traffic, send
from mirach_protocol.wire.channels import open_channel, unary_methods
from mirach_protocol.wire.requests import encode_request
from mirach_protocol.wire.schema import MAX_MESSAGE_BYTES, raw


def measure(report: Report, setting: Setting) -> float:
    messages = [encode_request(request)[0] for request in setting.requests]
    with Host(setting.large, SERVER_CORE) as host:
        with pinned(CALLER_CORE):
            capacity = unary_rate(host.address, messages, 4 * setting.scale)
            goodput = _overload(report, host, messages, capacity, 5 * setting.scale)
        report.section("Faults")
        _bad_requests(report, host, messages)
        with Host(setting.large, CALLER_CORE) as doomed, router([host, doomed]) as address:
            traffic = Traffic(address, None, messages, min(0.6 * capacity, 500), 6 * setting.scale, 1.0)
            threading.Timer(traffic.duration_s / 2, doomed.process.kill).start()
            tally = send(traffic)
        failed = tally.statuses.total() - tally.statuses["OK"] + tally.unsent
        report.at_most(
            f"Of {tally.statuses.total():,} requests, failed when one of two replicas is killed",
            failed,
            0,
            "",
        )
    return goodput


def _overload(report: Report, host: Host, messages: list[bytes], capacity: float, duration_s: float) -> float:
    report.section(f"Open loop at three times one core's capacity of {capacity:,.0f} requests/s")
    shares, memory = [], []
    # A long deadline fills the queue, which starts its threads. A short one rules out full batches.
    for wave, timeout_s in enumerate((5.0, 1.0, 0.25, 0.1)):
        start = time.monotonic()
        tally = send(Traffic(host.address, None, messages, 3 * capacity, duration_s, timeout_s), wave)
        goodput = tally.statuses["OK"] / (time.monotonic() - start)
        shares.append(goodput / capacity)
        memory.append(host.resident_mib())
        measure = f"Goodput with a {timeout_s * 1000:,.0f} ms deadline, of capacity"
        report.at_least(measure, 100 * shares[-1], 85, "%")
        report.note("", ", ".join(f"{count:,} {status}" for status, count in tally.statuses.most_common()))
        if (in_flight := max(int(0.8 * capacity * timeout_s), 2)) < 64:
            slower = unary_rate(host.address, messages, duration_s / 2, in_flight)
            report.note(
                "", f"{goodput / slower:.0%} of the {slower:,.0f}/s with only {in_flight} calls in flight"
            )
    report.at_most(
        f"Growth of memory after the first wave, from {memory[0]:,.0f} MiB",
        100 * (max(memory) / memory[0] - 1),
        1,
        "%",
    )
    return min(shares)


def _bad_requests(report: Report, host: Host, messages: list[bytes]) -> None:
    good = messages[0]
    bad = {
        b"\xff" * 20: "not a valid",
        good + raw.SearchRequest(k=20_000).SerializeToString(): "k: expected",
        good + raw.SearchRequest(filter="x in [").SerializeToString(): "filter",
        good + raw.SearchRequest(attributes_json='{"nobody": 1}').SerializeToString(): "nobody",
        good + raw.SearchRequest(exclude={"ads": [bytes(8 * 100_001)]}).SerializeToString(): "excluded ids",
        bytes(MAX_MESSAGE_BYTES + 1): "larger than max",
    }
    with open_channel(host.address, None) as channel:
        search = unary_methods(channel).Search
        expected = search(good)
        calls = [
            (search.future(data), cause, search.future(good))
            for data, cause in islice(cycle(bad.items()), 48)
        ]
        refusals = (StatusCode.INVALID_ARGUMENT, StatusCode.RESOURCE_EXHAUSTED)
        unnamed = sum(call.code() not in refusals or cause not in call.details() for call, cause, _ in calls)
        harmed = sum(bool(call.exception()) or call.result() != expected for *_, call in calls)
    report.at_most("Of 48 malformed or oversized requests, not refused with their cause", unnamed, 0, "")
    report.at_most("Of 48 good requests among them, failed or changed", harmed, 0, "")
