"""A shard behind the service."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from grpc import StatusCode
from msgspec.structs import astuple

from mirach_node.search.questions import Asked
from mirach_node.serving.batcher import MAX_QUEUED, Batcher
from mirach_node.serving.feed import Feed
from mirach_node.serving.meters import Meters
from mirach_node.serving.searches import Searches
from mirach_node.serving.starting import LOADING, Phase, require_ready
from mirach_node.shard import Shard, ShardDamaged
from mirach_node.watching import Watcher
from mirach_protocol.errors import InvalidRequest, unknown
from mirach_protocol.replies import ApplyReport, Explanation, KnownAd, Reply, ServerStats
from mirach_protocol.wire.failures import ServiceError
from mirach_protocol.wire.replies import Outcome
from mirach_protocol.wire.requests import read, read_explain

_DAMAGED = "a write failed halfway, so the node must restart"
_MAX_QUEUED_ASIDE = 16
_HUNG_S, _LOST_S = 30, 120  # of one pass: until the node is not ready, and until it stops


class Node:
    """An `Answerer`. It is not ready until `open` is called. With a feed, it never applies."""

    def __init__(
        self,
        shard: Shard | Callable[[], Shard],  # a function where a new model replaces it
        meters: Meters,
        apply: Callable[[Iterable[Any]], ApplyReport] | None = None,
        feed: Feed | None = None,
        max_queued: int = MAX_QUEUED,
        place: tuple[int, int] | None = None,  # the shard's number and the count of shards, for routers
    ) -> None:
        self.watcher: Watcher | None = None  # of its model
        self._current = shard if callable(shard) else lambda: shard
        self._apply, self._feed, self._place = apply, feed, place
        self._searches = Searches(
            lambda each: self.shard.check(each), self.answer, self.staleness_s, meters, max_queued
        )
        # Explanations and writes take turns in short queues of their own, so they cannot fill the server.
        self._explanations, self._writes = (
            Batcher(lambda works: [work() for work in works], 1, _MAX_QUEUED_ASIDE) for _ in range(2)
        )
        self._closed_because: str | None = LOADING
        self._passes: dict[int, float] = {}  # by thread: when its pass began
        meters.queue_lengths[self] = lambda: self._searches.batcher.queued
        meters.readiness(self.problem)
        meters.gauge("mirach.ads", "{ad}", "Stored ads, serving or not", lambda: len(self.shard))
        meters.gauge("mirach.staleness", "s", "Changes older than this are all applied", self.staleness_s)

    @property
    def shard(self) -> Shard:
        return self._current()

    def open(self) -> None:
        self._closed_because = None

    def close(self) -> None:
        self._closed_because = "stopping"

    def problem(self) -> str | None:
        if self._passes and (running_s := self._longest_pass_s()) > _HUNG_S:
            return f"a search has been running for {running_s:.0f} s; its device may have hung"
        return self._closed_because or (self._feed.problem() if self._feed else None)

    def phase(self) -> Phase:
        if self._closed_because:
            return Phase.LOADING if self._closed_because == LOADING else Phase.STARTED
        return Phase.CATCHING_UP if self._feed and not self._feed.has_been_ready else Phase.STARTED

    def staleness_s(self) -> float | None:
        if self._feed is None:
            return None
        return float("inf") if self._closed_because else self._feed.staleness_s()

    def search(self, requests: Sequence[bytes], deadline: float) -> list[Outcome]:
        require_ready(self.problem, self.phase, deadline)
        return self._searches.run(requests, deadline)

    def answer(self, requests: list[Asked]) -> list[Reply]:
        self._passes[thread := threading.get_ident()] = time.monotonic()
        try:
            replies = self.shard.answer(requests)
        except ShardDamaged:
            self._closed_because = _DAMAGED
            raise ServiceError(StatusCode.UNAVAILABLE, _DAMAGED) from None
        finally:
            del self._passes[thread]
        # While these waited, the feed may have withdrawn and begun to apply old rows, as in a refill.
        if self._feed and (problem := self._feed.problem()):
            raise ServiceError(StatusCode.UNAVAILABLE, problem)
        return replies

    def is_damaged(self) -> bool:
        return self._closed_because == _DAMAGED or self._longest_pass_s() > _LOST_S

    def _longest_pass_s(self) -> float:
        now = time.monotonic()
        return now - min(self._passes.copy().values(), default=now)

    def explain(self, data: bytes, deadline: float) -> Explanation:
        require_ready(self.problem, self.phase, deadline)
        ad_id, message = read_explain(data)
        asked = self._searches.checked(message.request, deadline)
        return _in_turn(self._explanations, lambda: self.shard.explain(ad_id, asked), deadline)

    def count_ahead(self, data: bytes, deadline: float) -> int:
        require_ready(self.problem, self.phase, deadline)
        message = read("CountAheadRequest", data)
        asked = self._searches.checked(message.request, deadline)
        if asked.names and message.path not in asked.names:
            raise InvalidRequest(unknown("path", message.path, asked.names))
        question = asked.questions[asked.names.index(message.path) if asked.names else 0]
        rival = message.score, message.relevance, message.ad_id
        return _in_turn(self._explanations, lambda: self.shard.count_ahead(question, *rival), deadline)

    def locate(self, ad_ids: list[int], deadline: float) -> list[KnownAd]:
        require_ready(self.problem, self.phase, deadline)
        return _in_turn(self._writes, lambda: self.shard.locate(ad_ids), deadline)

    def stats(self, deadline: float) -> ServerStats:
        now_s = time.time()  # first, so that now_s - staleness_s errs on the early side
        staleness_s, problem = self.staleness_s(), self.problem()
        own = problem is None, problem, staleness_s, now_s, *(self._place or ())
        shard = self.shard
        stats = ServerStats(*astuple(shard.stats()), *own)
        stats.model, stats.refused = shard.model, self.watcher.refused if self.watcher else None
        return stats

    def apply(self, records: list[Any], deadline: float) -> ApplyReport:
        if self._feed:
            raise ServiceError(
                StatusCode.FAILED_PRECONDITION, "this node is fed by Kafka; use mirach publish"
            )
        if (apply := self._apply) is None:
            raise ServiceError(
                StatusCode.FAILED_PRECONDITION, "apply is off; start the node with --allow-apply"
            )
        require_ready(self.problem, self.phase, deadline)
        return _in_turn(self._writes, lambda: apply(records), deadline)


def _in_turn(queue: Batcher, work: Callable[[], Any], deadline: float) -> Any:
    result = queue.run([work], deadline).results[0]
    if isinstance(result, Exception):
        raise result
    return result
