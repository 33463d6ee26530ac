"""Adaptive batching. One pass runs at a time.

A caller that finds none running runs its own at once, on its own thread. Those who come meanwhile queue, and
the batcher's thread answers them in shared passes until the queue is empty.

Limits and estimates are in units of weight: for searches, paths.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from grpc import StatusCode

from mirach_protocol.wire.failures import ServiceError

MAX_QUEUED = 256
_SMOOTHING = 0.2
_CROWDED_S, _PAUSE_S = 0.02, 0.0001
_HEADROOM = 1.1  # passes vary, and work that ends just too late is all wasted


class Job:
    """One caller's items. It has a result, or an exception, for each once it is done."""

    __slots__ = ("batch_size", "deadline", "done", "ended", "items", "queued", "results", "started", "weight")

    def __init__(self, items: Sequence[Any], deadline: float, weight: int) -> None:
        self.items, self.deadline, self.weight = items, deadline, weight
        self.queued = self.started = self.ended = time.monotonic()
        self.results: list[Any] = []
        self.batch_size = 0
        self.done = threading.Lock()
        self.done.acquire()


class Batcher:
    def __init__(
        self,
        answer: Callable[[list[Any]], list[Any]],
        max_batch: int,
        max_queued: int,
        after_pass: Callable[[list[Job]], None] = lambda jobs: None,
    ) -> None:
        self._answer, self._after_pass = answer, after_pass
        self._max_batch, self._max_queued = max_batch, max_queued
        self._mutex = threading.Lock()
        self._queue: deque[Job] = deque()
        self._running, self._crowded_until = False, 0.0
        self._thread = ThreadPoolExecutor(1, "mirach-batcher")
        self._unit_s = self._pass_ends = 0.0  # estimates
        self.queued = 0  # weight
        self.pass_deadline = float("inf")  # the earliest in the running pass

    def admit(self, weight: int, deadline: float) -> None:
        """Raises if `run` would refuse. It lets a caller refuse before spending anything on a request."""
        now = time.monotonic()
        if now >= deadline:
            raise _expired()
        if not self._running:
            return
        if self.queued and self.queued + weight > self._max_queued:
            raise _overloaded(f"the queue is at its limit of {self._max_queued:,} requests")
        work_s = (self.queued + weight) * self._unit_s
        wait_s = max(self._pass_ends - now, 0) + work_s
        # With at most half of the time given to queued work, all of it can share the next pass. A longer
        # queue leaves its head time only for small passes, which cost more for each request.
        if now + max(wait_s, 2 * work_s if self.queued else 0) * _HEADROOM > deadline:
            raise _overloaded(f"the queue holds {wait_s * 1000:,.1f} ms of work, too long for the deadline")

    def run(self, items: Sequence[Any], deadline: float, weight: int = 1) -> Job:
        job = Job(items, deadline, weight)
        with self._mutex:
            self.admit(weight, deadline)
            self._queue.append(job)
            self.queued += weight
            waits, self._running = self._running, True
        # The kernel keeps buffers for each thread, so only the batcher's own runs large passes.
        if not waits and (job.queued < self._crowded_until or self._next_pass()):
            self._thread.submit(self._empty_queue)
        job.done.acquire()
        return job

    def _empty_queue(self) -> None:
        while self._next_pass():
            pass

    def _next_pass(self) -> bool:
        """Returns whether another must follow."""
        if time.monotonic() < self._crowded_until:
            self._gather()
        jobs = self._take()
        self._pass(jobs)
        with self._mutex:
            self._running = more = bool(self._queue)
        if len(jobs) > 1 or len(self._queue) > 1:
            self._crowded_until = time.monotonic() + _CROWDED_S
        for job in jobs:
            job.done.release()
        self._after_pass(jobs)
        return more

    def _gather(self) -> None:
        """Lets in the calls that have arrived but still wait for the interpreter.

        A short pass ends before they get their turn, and each would then run alone.
        """
        seen = 0
        while seen < self.queued < self._max_batch:
            seen = self.queued
            time.sleep(_PAUSE_S)

    def _take(self) -> list[Job]:
        """The first jobs, as many as can share a pass without making one of them late."""
        jobs: list[Job] = []
        size, now, earliest = 0, time.monotonic(), float("inf")
        with self._mutex:
            while self._queue:
                job = self._queue[0]
                if job.deadline <= now:
                    job.results = [_expired()] * len(job.items)
                else:
                    grown, earliest = size + job.weight, min(earliest, job.deadline)
                    makes_late = now + size * self._unit_s <= earliest < now + grown * self._unit_s
                    if size and (grown > self._max_batch or makes_late):
                        break
                    size = grown
                jobs.append(self._queue.popleft())
                self.queued -= job.weight
            self._pass_ends, self.pass_deadline = now + size * self._unit_s, earliest
        return jobs

    def _pass(self, jobs: list[Job]) -> None:
        items = [item for job in jobs if not job.results for item in job.items]
        started = time.monotonic()
        results = self._results(items) if items else []
        ended, first = time.monotonic(), 0
        for job in jobs:
            job.started = job.ended = started
            if not job.results:
                job.results, job.ended = results[first : first + len(job.items)], ended
                job.batch_size, first = len(items), first + len(job.items)
        if items:
            unit_s = (ended - started) / sum(job.weight for job in jobs if job.batch_size)
            # One stall, such as a wait for a writer, must not turn away the requests that follow it.
            self._unit_s += (
                _SMOOTHING * (min(unit_s, 3 * self._unit_s) - self._unit_s) if self._unit_s else unit_s
            )

    def _results(self, items: list[Any]) -> list[Any]:
        try:
            return self._answer(items)
        except Exception as error:
            return [error] if len(items) == 1 else [self._results([item])[0] for item in items]


def _expired() -> ServiceError:
    return ServiceError(StatusCode.DEADLINE_EXCEEDED, "the deadline passed before the work began")


def _overloaded(cause: str) -> ServiceError:
    return ServiceError(StatusCode.RESOURCE_EXHAUSTED, f"overloaded: {cause}")
