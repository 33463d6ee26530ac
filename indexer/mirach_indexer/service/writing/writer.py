"""The second stage: the one writer of the partitions that the group has given this process."""

import logging
import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from confluent_kafka import TopicPartition

from mirach_indexer.service.envelopes import Names
from mirach_indexer.service.filling.fill import Fill
from mirach_indexer.service.filling.sources import Sources, Surveyors
from mirach_indexer.service.groups import Membership
from mirach_indexer.service.judging.decisions import Decision
from mirach_indexer.service.judging.encoding import Encoding
from mirach_indexer.service.judging.intake import take_in
from mirach_indexer.service.judging.ledger import Ledger, Write
from mirach_indexer.service.metrics import LAG, RECORDS
from mirach_indexer.service.writing.complaints import Complaints
from mirach_indexer.service.writing.takeover import Takeover
from mirach_indexer.service.writing.transactions import Outgoing, Transactions
from mirach_protocol.errors import InvalidInput
from mirach_protocol.log.entries import RECORD_HEADER, Erased, Progress, Row, Schema, key_for
from mirach_protocol.log.reader import Place, Reader, Truncated
from mirach_protocol.log.sealing import seal
from mirach_protocol.log.topics import Topics
from mirach_protocol.log.traces import Spans

# Between the starts of two transactions. Each costs the broker, and every node a pause in its searches.
PACE_S = 0.006
_ANY_PARTITION = -1
_log = logging.getLogger("mirach.indexer")


class Writer:
    """A partition is taken over, then waits for a fill and is filled if it needs that, and then is live."""

    def __init__(
        self,
        encoding: Encoding,
        topics: Topics,
        surveyors: Surveyors,
        session_s: float,
        accept_partial: bool,
        stopping: threading.Event,
    ) -> None:
        self.has_joined = self.is_ready = False
        self._topics, self._surveyors, self._session_s = topics, surveyors, session_s
        self._accept_partial, self._stopping = accept_partial, stopping
        self._schema, self._encoding = Schema.of(encoding.spec), encoding
        self._ledgers: dict[int, Ledger] = {}
        self._waiting: set[int] = set()
        self._fill: Fill | None = None
        self._batch: list[Any] = []  # read from the sorted topic, and not yet committed

    def run(self) -> None:
        topics, log, model = self._topics, self._surveyors.log, self._encoding.model
        self._transactions = Transactions(topics, self._session_s, self._stopping)
        with ExitStack() as stack:
            self._membership = stack.enter_context(closing(Membership(topics, self._session_s)))
            self._reader = stack.enter_context(Reader(topics.cluster, topics.sorted, topics.writers))
            self._takeover = stack.enter_context(closing(Takeover(topics, log, model.name if model else "")))
            self._complaints = stack.enter_context(closing(Complaints(topics, log.admin)))
            stack.callback(lambda: self._fill.close() if self._fill else None)
            while not self._stopping.is_set():
                self._turn()

    def _turn(self) -> None:
        self._poll()
        membership, takeover = self._membership, self._takeover
        if taken := takeover.advance(membership, membership.owned - self._ledgers.keys()):
            for partition, ledger in taken:
                self._widen(ledger.schema or self._schema)
                ledger.schema = None  # so it is written again, which also mends a damaged one
                self._ledgers[partition] = ledger
            self._admit({partition for partition, _ in taken})
        if self._fill:
            self._fill_on(self._fill)
        self.has_joined |= membership.proof is not None
        self.is_ready = membership.proof is not None and membership.owned == self._reader.positions.keys()
        is_busy = takeover.is_reading or self._fill is not None
        self._batch = self._batch or self._read(0 if is_busy else 0.05)
        began_s = time.monotonic()
        if self._batch and membership.proof and self._write():
            self._batch = []
            if not is_busy:
                time.sleep(max(0, began_s + PACE_S - time.monotonic()))
        elif self._batch:
            self._stopping.wait(0.05)

    def _poll(self) -> None:
        if lost := self._membership.poll():
            self._reader.remove(lost)
            self._takeover.abandon(lost)
            if self._fill:
                self._fill.abandon(lost)
            self._waiting -= lost
            self._ledgers = {at: ledger for at, ledger in self._ledgers.items() if at not in lost}
            self._batch = [message for message in self._batch if message.partition() not in lost]

    def _admit(self, partitions: set[int]) -> None:
        own = {partition: self._ledgers[partition].progress for partition in partitions}
        sources = Sources(self._topics, self._surveyors).choose(own, self._accept_partial)
        for partition, source in sources.items():
            self._fill = self._fill or Fill(source, self._encoding, self._accept_partial, self._learn)
            if source.log == self._fill.source.log:
                self._fill.add(partition, self._ledgers[partition])
            else:
                self._waiting.add(partition)
        if self._fill and (filling := sorted(sources.keys() - self._waiting)):
            _log.info("filling partitions %s of %s from %s", filling, self._topics.log, self._fill.source.log)
        if live := {partition: own[partition] for partition in partitions - sources.keys()}:
            for progress in live.values():
                if progress.sorted_id != (sorted_id := self._surveyors.sorted.first.topic_id):
                    progress.sorted_id, progress.sorted_place = sorted_id, Place()
            self._reader.add({partition: progress.sorted_place for partition, progress in live.items()})
            _log.info("writing partitions %s of %s", sorted(live), self._topics.log)

    def _fill_on(self, fill: Fill) -> None:
        writes, progresses, done = fill.step()
        while progresses and not (self._membership.proof and self._commit(writes, progresses)):
            if self._stopping.wait(0.05):
                return
            self._poll()
            writes = [write for write in writes if write.partition in self._ledgers]
            progresses = {at: each for at, each in progresses.items() if at in self._ledgers}
        fill.abandon(done := done & self._ledgers.keys())
        if not fill.copies:
            fill.close()
            self._fill, done, self._waiting = None, done | self._waiting, set()
        if done:
            self._admit(done)  # the source may have turned partial, or the fill outlasted the sorted topic

    def _widen(self, schema: Schema) -> None:
        if (joined := self._schema.joined(schema)) != self._schema:
            self._schema = joined
            self._encoding.declare(joined.widening(self._encoding.spec))

    def _learn(self, names: Names | Schema) -> None:
        self._widen(Schema(self._schema.dim, names.attributes, names.labels, math.inf))

    def _read(self, timeout_s: float) -> list[Any]:
        LAG.set(self._surveyors.sorted.latest().lag(self._reader.positions), {"stage": "writer"})
        try:
            return self._reader.read(self._encoding.batch_size, timeout_s)
        except Truncated as error:
            for surveyor in self._surveyors[1:]:
                surveyor.confirm()
            sources = Sources(self._topics, self._surveyors)
            if sources.can_go_on(error.partition, self._ledgers[error.partition].progress):
                raise sources.truncated(error.partition) from None  # at its end
            raise ConnectionError(str(error)) from None  # another generation may have what expired

    def _write(self) -> bool:
        began_ns = time.time_ns()
        arrivals, progresses, announced = take_in(
            self._batch, self._ledgers, self._surveyors.campaigns.first.topic_id
        )
        for names in announced:
            try:
                self._learn(names)
            except InvalidInput as error:
                _log.warning("ignoring the spec of another indexer: %s", error)
        spans = Spans("index", self._topics.campaigns, (each.envelope.trace for each in arrivals), began_ns)
        decision = Decision(arrivals, self._ledgers, self._encoding, spans.onward())
        erasures = [write for partition in progresses for write in self._erasures(partition, decision)]
        complaints = self._complaints.to_write(decision.rejected)
        is_committed = self._commit(decision.writes + erasures, progresses, complaints)
        spans.end()
        for outcome, count in (+decision.outcomes).items() if is_committed else ():
            RECORDS.add(count, {"outcome": outcome})
        return is_committed

    def _erasures(self, partition: int, decision: Decision) -> list[Write]:
        expired = self._ledgers[partition].expired(self._encoding.spec.delete_retention_s)
        for at, entry, _ in decision.writes if expired else ():
            if at == partition and isinstance(entry, Row):
                expired.pop(entry.id, None)
        return [Write(partition, erased) for entries in expired.values() for erased in entries]

    def _commit(
        self, writes: list[Write], progresses: Mapping[int, Progress], complaints: Sequence[tuple] = ()
    ) -> bool:
        schemas = [Write(at, self._schema) for at in progresses if self._ledgers[at].schema != self._schema]
        writes = [*schemas, *writes, *(Write(*each) for each in progresses.items())]
        offsets = [
            TopicPartition(self._topics.sorted, at, each.sorted_place.offset)
            for at, each in progresses.items()
        ]
        if not self._transactions.commit(self._outgoing(writes, complaints), offsets, self._membership.proof):
            return False
        for partition, entry, _ in writes:
            self._ledgers[partition].take(entry)
        return True

    def _outgoing(self, writes: list[Write], complaints: Sequence[tuple]) -> Iterator[Outgoing]:
        for partition, entry, record in writes:
            value = None if isinstance(entry, Erased) else seal(entry)
            headers = [(RECORD_HEADER, record)] if record else None
            yield self._topics.log, partition, key_for(entry), value, headers
        for key, complaint in complaints:
            yield self._topics.rejected, _ANY_PARTITION, key, complaint, None
