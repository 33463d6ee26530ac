"""A shard as a copy of some partitions of the log: messages go in, and it knows how fresh it is."""

import logging
import math
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace
from opentelemetry import metrics

from mirach_node.following.batches import to_rows
from mirach_node.following.bookmark import Bookmark
from mirach_node.following.turns import Turns
from mirach_node.shard import Shard
from mirach_protocol.errors import InvalidInput
from mirach_protocol.log.entries import SCHEMA_KEY, Erased, Progress, Row, Schema, read_entry
from mirach_protocol.log.traces import Spans
from mirach_protocol.rows import DELETE
from mirach_protocol.scalars import ABSENT

# A request that was checked before a name was declared may have dropped it. Rows wait for those to finish.
_DECLARING_S = 1.0
_RELEASED_ROWS = 512  # at once, since searches wait for them
_TIMED_ROWS = 4  # of a batch
_BUCKETS_S = [0.002, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60]
_PUBLISH_TO_SERVE = metrics.get_meter("mirach").create_histogram(
    "mirach.feed.publish_to_serve",
    "s",
    "From a record's Kafka timestamp until it is servable",
    explicit_bucket_boundaries_advisory=_BUCKETS_S,
)
_log = logging.getLogger("mirach.node")


class Reach(NamedTuple):
    """How far a replica had read at one moment."""

    progresses: list[Progress]
    checked_s: float
    turn_s: float  # all of that is applied once this turn has come


class Replica:
    """`model` is the one that the log must have. None takes whichever it names.

    To save memory, a row is applied early if the shard will not serve before its turn anyway: one that is
    older than `max_staleness_s`, or than a replica that is still catching up.
    """

    def __init__(
        self,
        shard: Shard,
        topic: str,
        bookmark: Bookmark,
        model: str | None = None,
        max_staleness_s: float = math.inf,
    ) -> None:
        self._model, self.is_partial = model, False
        self.bookmark, self._shard, self._topic = bookmark, shard, topic
        self._max_staleness_s, self._turns = max_staleness_s, Turns()
        self._opened_s = time.time()
        self._early_s = 0.0  # the latest turn that may have been applied early while catching up
        self._turns.admit(bookmark.waiting, -1)
        bookmark.waiting = []
        self.complete_s = 0.0  # every change published before this time is applied
        self.applied = self._earlier = Reach([], 0.0, 0.0)
        self.unknown_schemas: set[int] = set()  # partitions whose schema entry is damaged
        self._complete_s = dict.fromkeys(bookmark.places, 0.0)
        if bookmark.schema:
            self._declare(bookmark.schema, False)
        for progress in bookmark.progresses.values():
            self._check(progress)
        saved, bookmark.progresses = bookmark.progresses, {}
        self._advance(saved)

    @property
    def has_rows_due(self) -> bool:
        return self._turns.next_s <= self._reached_s({})

    @property
    def caught_up_s(self) -> float:
        """The shard has, in their order, all the rows that the log had at this time."""
        return self.applied.checked_s if self._early_s <= self._reached_s({}) else 0.0

    def to_save(self) -> Bookmark:
        return replace(self.bookmark, waiting=self._turns.waiting())

    def settle(self) -> None:
        """Moves `applied` on. Some row may always be waiting, so it also tries one earlier moment."""
        now = Reach([*self.bookmark.progresses.values()], self.bookmark.checked_s, self._turns.latest_s)
        for reach in (self._earlier, now):
            if reach.turn_s < self._turns.next_s:
                self.applied, self._earlier = reach, now

    def apply(self, messages: Iterable[Any], is_serving: bool) -> None:
        """Raises InvalidInput, before it applies any row, if the log does not fit this shard."""
        began_ns, rows, progresses = time.time_ns(), [], {}
        for message in messages:
            entry = read_entry(message.key(), message.value())
            if type(entry) is Row:
                rows.append(entry)
            elif isinstance(entry, Progress):
                if entry.log_id == self.bookmark.log_id:
                    self._check(entry)
                    progresses[message.partition()] = entry
                    if entry.is_partial:  # the rows that follow may be old ones
                        self._advance({message.partition(): entry})
            elif isinstance(entry, Schema):
                self._declare(entry, is_serving)
                self.unknown_schemas.discard(message.partition())
            elif isinstance(entry, Erased):
                rows += [] if entry.is_rejection else [Row(*entry.thing, ABSENT, DELETE)]
            else:
                self._skip(message, is_serving)
        reached_s = max(self._reached_s(progresses), 0 if is_serving else self._opened_s)
        rows = self._turns.admit(rows, reached_s)
        rows += self._turns.release(reached_s, _RELEASED_ROWS if is_serving else math.inf)
        if rows:
            self._shard.apply(to_rows(rows, self._shard.spec.dim))
            if is_serving:
                self._measure(rows, began_ns)
            else:
                self._early_s = min(max(self._early_s, *[row.turn_s for row in rows]), self._opened_s)
        self._advance(progresses)

    def _check(self, progress: Progress) -> None:
        progress.check(self.bookmark.partitions, self._model)
        self._model, self._shard.model = progress.model, progress.model or None

    def _declare(self, schema: Schema, is_serving: bool) -> None:
        """Without a name that ads use, a request could not give it, and `not in` would hold for everyone."""
        spec = schema.widening(self._shard.spec)
        self.bookmark.schema = schema.joined(self.bookmark.schema or schema)
        if spec != self._shard.spec:
            _log.info("declaring the attributes and labels that the index log adds to the spec")
            self._shard.declare(spec)
            time.sleep(_DECLARING_S * is_serving)

    def _skip(self, message: Any, is_serving: bool) -> None:
        place = f"{self._topic}[{message.partition()}]@{message.offset()}"
        if message.key() == SCHEMA_KEY:
            self.unknown_schemas.add(message.partition())
            if is_serving:
                raise InvalidInput(f"the schema at {place} is damaged; restart the indexers")
        _log.error("skipping a damaged or foreign message at %s", place)

    def _advance(self, progresses: dict[int, Progress]) -> None:
        now_s = time.time()
        for partition, progress in progresses.items():
            known = self.bookmark.progresses.get(partition)
            # A clock that runs ahead must not vouch for the future, so only a new heartbeat counts.
            if not known or known.complete_s != progress.complete_s:
                self._complete_s[partition] = min(progress.complete_s, now_s)
        self.bookmark.progresses |= progresses
        self.is_partial = any(each.is_partial for each in self.bookmark.progresses.values())
        self.complete_s = min(*self._complete_s.values(), self._turns.next_s)

    def _reached_s(self, progresses: dict[int, Progress]) -> float:
        """The latest turn that has come. Turns and heartbeats are by the indexers' clocks, not by ours."""
        known = self.bookmark.progresses | progresses
        complete_s = min(known[at].complete_s if at in known else 0 for at in self.bookmark.places)
        return max(complete_s, time.time() - self._max_staleness_s)

    def _measure(self, rows: list[Row], began_ns: int) -> None:
        now_s = time.time()
        for row in rows[:: -(-len(rows) // _TIMED_ROWS)]:
            if row.published_s > 0:
                _PUBLISH_TO_SERVE.record(max(0, now_s - row.published_s))
        if traces := [row.trace for row in rows if row.trace]:
            Spans("apply", self._topic, traces, began_ns).end()
