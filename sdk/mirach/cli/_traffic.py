"""An open-loop load: requests leave at random times at a mean rate, however slowly they are answered.

Latency counts from when a request was due, so a stalled server or generator cannot hide its own delay.
"""

import functools
import itertools
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc

from mirach_protocol.wire.channels import Tls, open_channel, unary_methods, watch_health

_BUCKETS_PER_DOUBLING = 32  # a percentile is within 2.2%
_CONNECT_S = 10.0


@dataclass(frozen=True)
class Traffic:
    target: str
    tls: Tls | None
    requests: Sequence[bytes]
    rate: float
    duration_s: float
    timeout_s: float
    connections: int = 1


@dataclass
class Tally:
    """Its size does not grow with the run."""

    statuses: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # a message for each status
    buckets: Counter[int] = field(default_factory=Counter)  # latencies of the answered
    unsent: int = 0  # past their deadline before the generator could send them

    def add(self, other: "Tally") -> None:
        self.statuses += other.statuses
        self.examples |= other.examples
        self.buckets += other.buckets
        self.unsent += other.unsent

    def percentile_s(self, percent: float) -> float | None:
        wanted = self.buckets.total() * percent / 100
        for bucket, count in sorted(self.buckets.items()):
            if (wanted := wanted - count) <= 0:
                return 2 ** (bucket / _BUCKETS_PER_DOUBLING)
        return None

    def histogram(self) -> list[tuple[float, int]]:
        """(upper bound in seconds, count), with two rows to a doubling."""
        rows: Counter[int] = Counter()
        for bucket, count in self.buckets.items():
            rows[math.ceil(2 * bucket / _BUCKETS_PER_DOUBLING)] += count
        return [(2 ** (row / 2), rows[row]) for row in range(min(rows), max(rows) + 1)] if rows else []


def send(traffic: Traffic, seed: int = 0, start_together: Any = None) -> Tally:
    """`start_together` is a barrier, where several processes share the load."""
    channels = [open_channel(traffic.target, traffic.tls) for _ in range(traffic.connections)]
    # Without a call in flight, gRPC would start a thread for each request.
    watches = [watch_health(each) for each in channels]
    methods = [unary_methods(channel) for channel in channels]
    try:
        for each in methods:
            each.Stats.future(
                b"", timeout=_CONNECT_S
            ).exception()  # connects; a failure will show in the tally
        if start_together:
            start_together.wait()
        return _run(traffic, [each.Search for each in methods], random.Random(seed))
    finally:
        for watch, channel in zip(watches, channels, strict=True):
            watch.cancel()
            channel.close()


def _run(traffic: Traffic, searches: list[Any], chance: random.Random) -> Tally:
    tally, lock, sent = Tally(), threading.Lock(), 0

    def note(due: float, call: Any) -> None:
        latency_s, code = time.monotonic() - due, call.code()
        if code is grpc.StatusCode.OK and latency_s > traffic.timeout_s:
            code = grpc.StatusCode.DEADLINE_EXCEEDED
        with lock:
            tally.statuses[code.name] += 1
            if code is grpc.StatusCode.OK:
                tally.buckets[math.ceil(math.log2(latency_s) * _BUCKETS_PER_DOUBLING)] += 1
            elif code.name not in tally.examples:
                tally.examples[code.name] = call.details() or "answered too late"

    requests = itertools.cycle(chance.sample(traffic.requests, len(traffic.requests)))
    due = time.monotonic()
    end = due + traffic.duration_s
    while (due := due + chance.expovariate(traffic.rate)) < end:
        if (early_s := due - time.monotonic()) > 0:
            time.sleep(early_s)
        if (left_s := due + traffic.timeout_s - time.monotonic()) <= 0:
            tally.unsent += 1
            continue
        call = searches[sent % len(searches)].future(next(requests), timeout=left_s)
        call.add_done_callback(functools.partial(note, due))
        sent += 1
    while True:
        with lock:
            if tally.statuses.total() == sent:
                return tally
        time.sleep(0.005)
