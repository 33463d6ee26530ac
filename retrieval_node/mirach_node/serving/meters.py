"""A server's metrics, and the recent calls that its console shows."""

import functools
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from grpc import StatusCode
from opentelemetry import metrics
from opentelemetry.trace import SpanKind

from mirach_protocol.telemetry.spans import call_attributes, status_attributes

# The conventional buckets start at 5 ms, which is a whole budget here.
_SECONDS = [0.00025, 0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 1, 5]
_RECENT_SEARCHES = 20_000


class Readings(Protocol):
    def call(self, method: str, code: StatusCode, duration_s: float) -> None: ...

    def kernel_pass(self, size: int, wait_s: float, duration_s: float, eligible: int) -> None: ...


class Meters:
    def __init__(self) -> None:
        self._meter = meter = metrics.get_meter("mirach")
        timed = functools.partial(meter.create_histogram, explicit_bucket_boundaries_advisory=_SECONDS)
        self._durations = timed(
            "rpc.server.call.duration", "s", "Time to answer a call, or one search of a batch"
        )
        self._passes = timed("mirach.pass.duration", "s", "Time of one kernel pass, with its planning")
        self._waits = timed("mirach.queue.wait", "s", "The longest wait among a pass's requests")
        self._batch_sizes = meter.create_histogram(
            "mirach.batch.size",
            "{request}",
            "Requests that shared a pass",
            explicit_bucket_boundaries_advisory=[1, 2, 4, 8, 16, 32],
        )
        self._eligible = meter.create_counter("mirach.eligible", "{ad}", "Eligible ads, over all searches")
        self.queue_lengths: dict[object, Callable[[], int]] = {}
        self.gauge("mirach.queue.length", "{request}", "Waiting searches", self._queued)
        self.searches: deque[tuple[float, float, bool]] = deque(maxlen=_RECENT_SEARCHES)  # end, duration, ok

    def call(self, method: str, code: StatusCode, duration_s: float) -> None:
        self._durations.record(duration_s, _attributes(method, code))
        if method.startswith("Search"):
            self.searches.append((time.monotonic(), duration_s, code is StatusCode.OK))

    def kernel_pass(self, size: int, wait_s: float, duration_s: float, eligible: int) -> None:
        self._batch_sizes.record(size)
        self._waits.record(wait_s)
        self._passes.record(duration_s)
        self._eligible.add(eligible)

    def readiness(self, problem: Callable[[], str | None]) -> None:
        self.gauge("mirach.ready", "", "1 if searches are answered", lambda: int(problem() is None))

    def gauge(self, name: str, unit: str, description: str, read: Callable[[], Any]) -> None:
        """`read` gives a number, None, or a list of numbers that each come with their attributes."""

        def observe(_: metrics.CallbackOptions) -> list[metrics.Observation]:
            if isinstance(value := read(), list):
                return [metrics.Observation(*each) for each in value]
            return [] if value in (None, math.inf) else [metrics.Observation(value)]

        self._meter.create_observable_gauge(name, [observe], unit, description)

    def _queued(self) -> int:
        return sum(length() for length in list(self.queue_lengths.values()))


@functools.cache
def _attributes(method: str, code: StatusCode) -> dict[str, str]:
    return call_attributes(method) | status_attributes(code, SpanKind.SERVER)
