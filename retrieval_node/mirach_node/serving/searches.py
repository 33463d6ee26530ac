"""The path of a search: queued, and then checked, answered and encoded in a batch."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opentelemetry import trace

from mirach_node.search.questions import Asked
from mirach_node.serving.batcher import Batcher, Job
from mirach_node.serving.meters import Readings
from mirach_node.shard import REQUESTS_PER_PASS
from mirach_protocol.replies import Reply
from mirach_protocol.requests import Request
from mirach_protocol.telemetry.spans import tracer
from mirach_protocol.wire.batches import path_count
from mirach_protocol.wire.replies import Outcome, encode_reply
from mirach_protocol.wire.requests import decode_request, read

_LARGE_BYTES = 1 << 16


class _Answered(NamedTuple):
    reply: bytes
    eligible: int


class Searches:
    def __init__(
        self,
        check: Callable[[Request], Asked],
        answer: Callable[[list[Asked]], list[Reply]],
        staleness_s: Callable[[], float | None],
        readings: Readings,
        max_queued: int,
    ) -> None:
        self._check, self._answer, self._staleness_s, self._readings = check, answer, staleness_s, readings
        self.batcher = Batcher(self._pass, REQUESTS_PER_PASS, max_queued, self._measure)

    def run(self, requests: Sequence[bytes], deadline: float) -> list[Outcome]:
        """A pass's worth at a time, so that others get their turn between, and a deadline ends the rest."""
        outcomes: list[Outcome] = []
        first = paths = 0
        for at, own in enumerate(map(path_count, requests)):
            if paths and paths + own > REQUESTS_PER_PASS:
                outcomes += self._run_together(requests[first:at], paths, deadline)
                first, paths = at, 0
            paths += own
        return outcomes + self._run_together(requests[first:], paths, deadline)

    def _run_together(self, requests: Sequence[bytes], paths: int, deadline: float) -> list[Outcome]:
        items: Sequence[bytes | Asked | Exception] = requests
        if max(map(len, requests)) > _LARGE_BYTES:  # checked on its caller's time, and not on the batch's
            self.batcher.admit(paths, deadline)
            items = [self._checked_or_error(data, deadline) for data in requests]
        job = self.batcher.run(items, deadline, paths)
        if (span := trace.get_current_span()).is_recording():
            _trace(span, job)
        return [each.reply if type(each) is _Answered else each for each in job.results]

    def checked(self, data: bytes, deadline: float) -> Asked:
        return self._check(decode_request(read("SearchRequest", data), deadline))

    def _checked_or_error(self, data: bytes, deadline: float) -> Asked | Exception:
        try:
            return self.checked(data, deadline)
        except Exception as error:
            return error

    def _pass(self, items: list[bytes | Asked | Exception]) -> list[Any]:
        """One step at a time for the whole batch, which keeps each step's code in the processor's cache."""
        deadline = self.batcher.pass_deadline
        checked = [
            self._checked_or_error(each, deadline) if isinstance(each, bytes) else each for each in items
        ]
        valid = [each for each in checked if isinstance(each, Asked)]
        began, staleness_s = time.monotonic(), self._staleness_s()  # the pass may not see later changes
        replies = iter(self._answer(valid) if valid else ())
        if staleness_s is not None:
            staleness_s += time.monotonic() - began
        return [
            _answered(next(replies), staleness_s) if isinstance(each, Asked) else each for each in checked
        ]

    def _measure(self, jobs: list[Job]) -> None:
        if answered := [job for job in jobs if job.batch_size]:
            first, eligible = answered[0], sum(map(_eligible, answered))
            wait_s, duration_s = first.started - first.queued, first.ended - first.started
            self._readings.kernel_pass(first.batch_size, wait_s, duration_s, eligible)


def _answered(reply: Reply, staleness_s: float | None) -> _Answered:
    eligible = sum(path.eligible for path in reply.paths.values()) if reply.paths else reply.eligible
    return _Answered(encode_reply(reply, staleness_s), eligible)


def _eligible(job: Job) -> int:
    return sum([each.eligible for each in job.results if type(each) is _Answered])


def _trace(span: trace.Span, job: Job) -> None:
    """Made afterwards, since a pass belongs to every trace in its batch."""
    offset_s = time.time() - time.monotonic()
    queued, started, ended = (int((at + offset_s) * 1e9) for at in (job.queued, job.started, job.ended))
    tracer.start_span("queue", start_time=queued).end(started)
    if job.batch_size:
        attributes = {"mirach.eligible": _eligible(job), "mirach.batch.size": job.batch_size}
        tracer.start_span("kernel", attributes=attributes, start_time=started).end(ended)
        span.set_attributes(attributes)
