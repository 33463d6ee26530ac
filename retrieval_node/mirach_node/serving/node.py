"""A shard behind the service: each request is checked on its caller's thread, and answered in a batch."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from grpc import StatusCode
from msgspec.structs import astuple
from opentelemetry import trace

from mirach_node.feed import Feed
from mirach_node.search.questions import Asked
from mirach_node.search.searcher import counting
from mirach_node.serving.batcher import Batcher, Job
from mirach_node.serving.meters import Meters
from mirach_node.shard import REQUESTS_PER_PASS, Shard
from mirach_protocol.errors import InvalidRequest, unknown
from mirach_protocol.replies import ApplyReport, Explanation, Reply, ServerStats
from mirach_protocol.requests import parse_ad_id
from mirach_protocol.telemetry.spans import tracer
from mirach_protocol.wire.failures import ServiceError
from mirach_protocol.wire.replies import Outcome, encode_reply
from mirach_protocol.wire.requests import decode_request, read

MAX_QUEUED = 256
_MAX_QUEUED_ASIDE = 16
_PATIENT_S, _PATIENT_CALLERS = 1.0, 16


class Node:
    """An `Answerer`. It is not ready until `open` is called. With a feed, it never applies."""

    def __init__(
        self,
        shard: Shard,
        meters: Meters,
        apply: Callable[[Iterable[Any]], ApplyReport] | None = None,
        feed: Feed | None = None,
        max_queued: int = MAX_QUEUED,
    ) -> None:
        self.shard, self._meters, self._apply, self._feed = shard, meters, apply, feed
        self._searches = Batcher(shard.answer, REQUESTS_PER_PASS, max_queued, self._measure)
        # Explanations and writes take turns in short queues of their own, so they cannot fill the server.
        self._explanations, self._writes = (
            Batcher(lambda works: [work() for work in works], 1, _MAX_QUEUED_ASIDE) for _ in range(2)
        )
        self._started, self._patient = threading.Event(), threading.Semaphore(_PATIENT_CALLERS)
        self._closed_because: str | None = "starting: loading ads and warming kernels"
        meters.gauge("mirach.queue.length", "{request}", "Waiting searches", lambda: self._searches.queued)

    def open(self) -> None:
        self._closed_because = None
        self._started.set()

    def close(self) -> None:
        self._closed_because = "stopping"
        self._started.set()

    def problem(self) -> str | None:
        if self._closed_because:
            return self._closed_because
        return self._feed.problem() if self._feed else None

    def staleness_s(self) -> float | None:
        return self._feed.staleness_s() if self._feed and not self._closed_because else None

    def search(self, requests: Sequence[bytes], deadline: float) -> list[Outcome]:
        self._require_ready(deadline)
        self._searches.admit(len(requests), deadline)
        checked = [self._checked_or_error(data) for data in requests]
        valid = [each for each in checked if isinstance(each, Asked)]
        if not valid:
            return checked  # type: ignore[return-value]
        staleness_s = self.staleness_s()  # before the pass, which may not see what is applied during it
        job = self._searches.run(valid, deadline)
        if staleness_s is not None:
            staleness_s += job.ended - job.queued
        if (span := trace.get_current_span()).is_recording():
            _trace(span, job)
        results = iter(job.results)
        answers = [next(results) if isinstance(each, Asked) else each for each in checked]
        return [encode_reply(each, staleness_s) if isinstance(each, Reply) else each for each in answers]

    def explain(self, message: Any, deadline: float) -> Explanation:
        self._require_ready(deadline)
        ad_id = parse_ad_id(message.ad_id if message.HasField("ad_id") else None)
        asked = self._checked(message.request)
        return _in_turn(self._explanations, lambda: self.shard.explain(ad_id, asked), deadline)

    def count_ahead(self, message: Any, deadline: float) -> int:
        self._require_ready(deadline)
        asked = self._checked(message.request)
        if asked.names and message.path not in asked.names:
            raise InvalidRequest(unknown("path", message.path, asked.names))
        question = asked.questions[asked.names.index(message.path) if asked.names else 0]
        question = counting(question, (message.score, message.relevance, message.ad_id))
        return _in_turn(self._explanations, lambda: count(self.shard, question), deadline)

    def stats(self, deadline: float) -> ServerStats:
        now_s = time.time()  # first, so that now_s - staleness_s errs on the early side
        staleness_s, problem = self.staleness_s(), self.problem()
        return ServerStats(*astuple(self.shard.stats()), problem is None, problem, staleness_s, now_s)  # type: ignore[call-arg]

    def apply(self, records: list[Any], deadline: float) -> ApplyReport:
        if self._feed:
            raise ServiceError(
                StatusCode.FAILED_PRECONDITION, "this node is fed by Kafka; use mirach publish"
            )
        if (apply := self._apply) is None:
            raise ServiceError(
                StatusCode.FAILED_PRECONDITION, "apply is off; start the node with --allow-apply"
            )
        self._require_ready(deadline)
        return _in_turn(self._writes, lambda: apply(records), deadline)

    def _require_ready(self, deadline: float) -> None:
        """A few callers with time to spare, such as a script that has just started the node, wait for it."""
        if not self._started.is_set() and self._patient.acquire(blocking=False):
            self._started.wait(deadline - time.monotonic() - _PATIENT_S)
            self._patient.release()
        if problem := self.problem():
            raise ServiceError(StatusCode.UNAVAILABLE, problem)

    def _checked(self, data: bytes) -> Asked:
        return self.shard.check(decode_request(read("SearchRequest", data)))

    def _checked_or_error(self, data: bytes) -> Asked | Exception:
        try:
            return self._checked(data)
        except Exception as error:
            return error

    def _measure(self, jobs: list[Job]) -> None:
        if answered := [job for job in jobs if job.batch_size]:
            first, eligible = answered[0], sum(map(_eligible, answered))
            wait_s, duration_s = first.started - first.queued, first.ended - first.started
            self._meters.kernel_pass(first.batch_size, wait_s, duration_s, eligible)


def count(shard: Shard, question: Any) -> int:
    with shard._gate:
        return shard._searcher.rank([question])[0].counted


def _in_turn(queue: Batcher, work: Callable[[], Any], deadline: float) -> Any:
    result = queue.run([work], deadline).results[0]
    if isinstance(result, Exception):
        raise result
    return result


def _eligible(job: Job) -> int:
    replies = [each for each in job.results if isinstance(each, Reply)]
    return sum([path.eligible for reply in replies for path in reply.paths.values() or (reply,)])


def _trace(span: trace.Span, job: Job) -> None:
    """Made afterwards, since a pass belongs to every trace in its batch."""
    offset_s = time.time() - time.monotonic()
    queued, started, ended = (
        int((moment + offset_s) * 1e9) for moment in (job.queued, job.started, job.ended)
    )
    tracer.start_span("queue", start_time=queued).end(started)
    if job.batch_size:
        attributes = {"mirach.eligible": _eligible(job), "mirach.batch.size": job.batch_size}
        tracer.start_span("kernel", attributes=attributes, start_time=started).end(ended)
        span.set_attributes(attributes)
