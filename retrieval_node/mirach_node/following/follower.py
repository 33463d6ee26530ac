"""The feed of a Kafka-fed node: catches up, keeps up, and says when the shard must not serve."""

import logging
import math
import socket
import threading
import time
import uuid
from contextlib import suppress
from itertools import chain
from pathlib import Path

from confluent_kafka import KafkaException
from opentelemetry import metrics

from mirach_node.following.bookmark import Bookmark
from mirach_node.following.replica import Replica
from mirach_node.following.reporter import Reporter
from mirach_node.following.snapshots import Snapshots
from mirach_node.shard import Shard
from mirach_protocol.errors import InvalidInput
from mirach_protocol.kafka import cause_of
from mirach_protocol.log.reader import Place, Reader, Truncated
from mirach_protocol.log.surveys import Missing, Replaced, Survey, Surveyor
from mirach_protocol.log.things import shard_partitions
from mirach_protocol.log.topics import Topics, settings_of

_CATCHING_UP = "catching up with the index log"
_BATCH = 512  # searches wait for one
_CATCHING_UP_BATCHES = 15  # more, applied with it. Decoded one by one, they stay in the cache
# Having kept searches out, or waited for them, it rests this many times as long, unless it is falling behind.
_REST, _LONGEST_REST_S = 8, 0.015
_SURVEY_INTERVAL_S = 1.0
_REPORT_INTERVAL_S = 0.04
_RETRY_S = 0.5
_LAG = metrics.get_meter("mirach").create_gauge("mirach.feed.lag", "{message}", "Offsets left to apply")
_log = logging.getLogger("mirach.node")


class _Void(Exception):
    """What the shard holds can no longer be brought up to date."""


class Follower:
    """A `Feed`. `place` is the shard's number, from 0, and the number of shards.

    No two running replicas may share a `name`. Keep it over a restart, or publishers wait for the old one.
    A shard that names a model refuses a log of any other. One that names none is given the log's.
    """

    def __init__(
        self,
        shard: Shard,
        topics: Topics,
        place: tuple[int, int] = (0, 1),
        max_staleness_s: float = 60,
        snapshot_folder: Path | None = None,
        snapshot_interval_s: float = 600,
        name: str | None = None,
    ) -> None:
        self._shard, self._topics, self._place, self._model = shard, topics, place, shard.model
        self._max_staleness_s, self._snapshot_interval_s = max_staleness_s, snapshot_interval_s
        file = f"{topics.log}-{place[0]}-of-{place[1]}.snapshot"
        self._snapshots = Snapshots(snapshot_folder / file, shard) if snapshot_folder else None
        self._reporter = Reporter(topics, name or f"{socket.gethostname()} ({uuid.uuid4().hex[:8]})")
        self._replica: Replica | None = None
        self._is_ready, self._is_first, self._is_alone = False, True, True
        self.has_been_ready, self._fault = False, ""
        self._lag: int | None = None
        self._reported_s = 0.0  # the `complete_s` by which publishers know how long it may serve
        self._announced_s = self._save_at_s = self._report_at_s = math.inf
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="follower", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def staleness_s(self) -> float:
        replica = self._replica
        return max(0, time.time() - replica.complete_s) if replica and replica.complete_s else math.inf

    def problem(self) -> str | None:
        staleness_s = self.staleness_s()
        if self._is_ready:
            staleness_s = max(staleness_s, time.time() - self._reported_s)
            if staleness_s <= self._max_staleness_s:
                return None
        cause, replica = self._fault, self._replica
        if replica and replica.is_partial:
            return cause or f"the index log {self._topics.log} is still being filled from another generation"
        if self._lag and not (cause or self._is_ready):
            cause = f"{_CATCHING_UP}: {self._lag:,} offsets to go"
        if staleness_s <= self._max_staleness_s or self._lag is None:
            return cause or _CATCHING_UP
        if staleness_s == math.inf:
            return cause or "no indexer has written a heartbeat to the index log"
        cause = cause or "no indexer is working, or it lags"
        return f"stale by {staleness_s:.0f} s, past the limit of {self._max_staleness_s:g} s: {cause}"

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._follow()
            except Missing as error:
                self._note(self._with_generations(error))
            except (KafkaException, ConnectionError, InvalidInput) as error:
                # The shard is still a true state of the log, and serves until that is too stale.
                self._note(cause_of(error))
            except (Replaced, Truncated, _Void) as error:
                self._forget(f"{error}; replaying the index log")
            except Exception as error:
                _log.exception("following the index log failed")
                self._forget(f"following the index log failed: {error!r}")
            self._stopping.wait(_RETRY_S)
        was_ready, self._is_ready, self._fault = self._is_ready, False, "the node is stopping"
        self._reporter.leave()
        if self._snapshots:
            if was_ready and self._replica:
                self._snapshots.save(self._replica.to_save())
            self._snapshots.wait()

    def _with_generations(self, error: Missing) -> str:
        with suppress(KafkaException):
            if others := self._topics.other_generations(self._topics.cluster.admin()):
                return (
                    f"{error}; the generations are: {', '.join(each.generation or 'none' for each in others)}"
                )
        return str(error)

    def _follow(self) -> None:
        topics = self._topics
        with (
            Surveyor(topics.cluster, topics.log, _SURVEY_INTERVAL_S) as surveyor,
            Reader(topics.cluster, topics.log, f"{topics.prefix}.nodes") as reader,
        ):
            partitions = shard_partitions(*self._place, len(surveyor.first.ends))
            tombstones_s = int(settings_of(surveyor.admin, topics.log)["delete.retention.ms"]) / 1000
            replica = self._replica = self._replica or self._open(surveyor.first, partitions, tombstones_s)
            reader.add(replica.bookmark.places)
            settled = None
            while not self._stopping.is_set():
                messages = reader.read(_BATCH, 0 if replica.has_rows_due else 0.05)
                latest = surveyor.latest()
                if objection := replica.bookmark.objection(latest, partitions, tombstones_s):
                    raise _Void(f"the shard is dropped, as {objection}")
                if self.staleness_s() > self._max_staleness_s:
                    self._withdraw()
                if messages or replica.has_rows_due:
                    self._apply(replica, messages, reader)
                if latest is not settled:
                    settled = self._take_stock(replica, surveyor, reader)
                if surveyor.fault or messages or settled is latest:
                    self._note(str(surveyor.fault or ""))
                replica.settle()
                # From its announcement on, or it could serve for longer than publishers were told.
                if self._announced_s != math.inf and time.monotonic() >= self._report_at_s:
                    self._report(replica)
                if not self._is_ready:
                    self._approach(replica, surveyor)
                if self._is_ready and self._snapshots and time.monotonic() >= self._save_at_s:
                    self._snapshots.save(replica.to_save())
                    self._save_at_s = time.monotonic() + self._snapshot_interval_s

    def _apply(self, replica: Replica, messages: list, reader: Reader) -> None:
        began_s, is_behind = time.monotonic(), len(messages) > _BATCH // 2 or replica.has_rows_due
        more = _CATCHING_UP_BATCHES if is_behind and not self._is_ready else 0
        later = (message for _ in range(more) for message in reader.read(_BATCH, 0))
        replica.apply(chain(messages, later), self._is_ready)
        replica.bookmark.places |= reader.places
        if self._is_ready and not is_behind:
            time.sleep(min(_LONGEST_REST_S, _REST * (time.monotonic() - began_s)))

    def _open(self, log: Survey, partitions: list[int], tombstones_s: float) -> Replica:
        bookmark = None
        if self._snapshots and self._is_first:
            bookmark = self._snapshots.load(lambda saved: saved.objection(log, partitions, tombstones_s))
        self._is_first = False
        self._save_at_s = time.monotonic() + (self._snapshot_interval_s if bookmark else 0)
        if bookmark is None:
            self._shard.restore({})
            bookmark = Bookmark(log.topic_id, len(log.ends), dict.fromkeys(partitions, Place()), log.at_s)
        return Replica(self._shard, self._topics.log, bookmark, self._model, self._max_staleness_s)

    def _take_stock(self, replica: Replica, surveyor: Surveyor, reader: Reader) -> Survey | None:
        """Returns the newest survey that the replica has passed."""
        self._lag = surveyor.latest().lag(reader.positions)
        _LAG.set(self._lag)
        if passed := surveyor.passed(reader.positions):
            replica.bookmark.checked_s = passed.at_s
        return passed

    def _approach(self, replica: Replica, surveyor: Surveyor) -> None:
        """Announces itself, then catches up once more, so that no publisher overlooks it.

        A publisher waits for no generation that lags, so beside others it catches up with the input itself.
        """
        caught_up_s = min(replica.caught_up_s, math.inf if self._is_alone else replica.complete_s)
        if replica.unknown_schemas:
            self._fault = "the index log's schema is damaged; restart the indexers"
        elif caught_up_s > self._announced_s:
            self._is_ready = self.has_been_ready = True
            _log.info("caught up with %s: %s ads", self._topics.log, f"{len(self._shard):,}")
        elif self._announced_s == math.inf and self.staleness_s() <= self._max_staleness_s:
            self._report(replica)
            self._reporter.confirm()
            self._is_alone = not self._topics.other_generations(surveyor.admin)
            self._announced_s = time.time()
            surveyor.hurry()

    def _report(self, replica: Replica) -> None:
        self._report_at_s = time.monotonic() + _REPORT_INTERVAL_S
        self._reported_s = replica.complete_s
        serves_until_s = self._reported_s + self._max_staleness_s
        self._reporter.report(replica.bookmark.log_id, replica.applied.progresses, serves_until_s)

    def _withdraw(self) -> None:
        if self._is_ready:
            _log.error("refusing searches: %s", self.problem())
        self._is_ready, self._announced_s = False, math.inf

    def _forget(self, fault: str) -> None:
        self._is_ready, self._announced_s, self._replica = False, math.inf, None
        self._note(fault)

    def _note(self, fault: str) -> None:
        if fault and fault != self._fault:
            _log.warning("%s", fault)
        self._fault = fault
