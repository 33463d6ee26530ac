"""The second stage: the one writer of the partitions that the group has given this process."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import msgspec
from confluent_kafka import TopicPartition

from mirach_indexer.encoder import BATCH_RECORDS, Encoder
from mirach_indexer.service.decisions import Decision, Write, reason_of
from mirach_indexer.service.groups import Membership
from mirach_indexer.service.intake import Arrival, take_in
from mirach_indexer.service.ledger import Ledger
from mirach_indexer.service.metrics import LAG, RECORDS
from mirach_indexer.service.takeover import Takeover
from mirach_indexer.service.transactions import Outgoing, Transactions
from mirach_protocol.errors import InvalidInput
from mirach_protocol.log.entries import RECORD_HEADER, Erased, Row, Schema, key_for
from mirach_protocol.log.reader import Reader, Truncated
from mirach_protocol.log.sealing import seal
from mirach_protocol.log.surveys import Surveyor
from mirach_protocol.log.topics import Topics
from mirach_protocol.log.traces import Spans
from mirach_protocol.spec import Spec

# Between the starts of two transactions. Each costs the broker, and every node a pause in its searches.
PACE_S = 0.006
REJECTED_FORMAT = 1
_LONGEST_QUOTE = 1 << 19
_ANY_PARTITION = -1


class Writer:
    def __init__(
        self,
        spec: Spec,
        topics: Topics,
        surveyors: tuple[Surveyor, Surveyor, Surveyor],
        session_s: float,
        stopping: threading.Event,
    ) -> None:
        self._topics, self._session_s, self._stopping = topics, session_s, stopping
        self._campaigns, self._sorted, self._log = surveyors
        self._schema, self._encoder = Schema.of(spec), Encoder(spec)
        self._ledgers: dict[int, Ledger] = {}

    def run(self) -> None:
        topics = self._topics
        transactions = Transactions(topics, self._session_s, self._stopping)
        with (
            closing(Membership(topics, self._session_s)) as membership,
            Reader(topics.cluster, topics.sorted, f"{topics.prefix}.writers") as reader,
            closing(Takeover(topics, self._log, self._sorted.first.topic_id)) as takeover,
        ):
            batch: list[Any] = []
            while not self._stopping.is_set():
                if lost := membership.poll():
                    reader.remove(lost)
                    takeover.abandon(lost)
                    self._ledgers = {at: ledger for at, ledger in self._ledgers.items() if at not in lost}
                    batch = [message for message in batch if message.partition() not in lost]
                gained = membership.owned - self._ledgers.keys()
                for partition, ledger in takeover.advance(membership, gained):
                    self._adopt(partition, ledger, reader)
                batch = batch or self._read(reader, 0 if takeover.is_reading else 0.05)
                began_s = time.monotonic()
                if batch and membership.proof and self._write(batch, transactions, membership):
                    batch = []
                    if not takeover.is_reading:
                        time.sleep(max(0, began_s + PACE_S - time.monotonic()))
                elif batch:
                    self._stopping.wait(0.05)

    def _adopt(self, partition: int, ledger: Ledger, reader: Reader) -> None:
        if ledger.schema and (joined := self._schema.joined(ledger.schema)) != self._schema:
            self._schema, self._encoder = joined, Encoder(joined.widening(self._encoder.spec))
        ledger.schema = None  # so it is written again, which also mends a damaged one
        self._ledgers[partition] = ledger
        reader.add({partition: ledger.progress.sorted_place})

    def _read(self, reader: Reader, timeout_s: float) -> list[Any]:
        LAG.set(self._sorted.latest().lag(reader.positions), {"stage": "writer"})
        try:
            return reader.read(BATCH_RECORDS, timeout_s)
        except Truncated as error:
            for surveyor in (self._sorted, self._log):
                surveyor.confirm()
            raise InvalidInput(
                f"{error}, and the index log needs what it lost; "
                f"delete that topic, and indexers will read {self._topics.campaigns} again; "
                "if that has lost records too, publish every ad and campaign again"
            ) from None

    def _write(self, batch: list[Any], transactions: Transactions, membership: Membership) -> bool:
        began_ns = time.time_ns()
        arrivals, progresses = take_in(batch, self._ledgers, self._campaigns.first.topic_id)
        spans = Spans("index", self._topics.campaigns, (each.envelope.trace for each in arrivals), began_ns)
        decision = Decision(arrivals, self._ledgers, self._encoder, spans.onward())
        writes = [Write(at, self._schema) for at in progresses if self._ledgers[at].schema != self._schema]
        writes += decision.writes
        for partition, progress in progresses.items():
            writes += self._erasures(partition, decision)
            writes.append(Write(partition, progress))
        offsets = [
            TopicPartition(self._topics.sorted, at, each.sorted_place.offset)
            for at, each in progresses.items()
        ]
        is_committed = transactions.commit(self._outgoing(writes, decision), offsets, membership.proof)
        spans.end()
        if is_committed:
            for partition, entry, _ in writes:
                self._ledgers[partition].take(entry)
            for outcome, count in (+decision.outcomes).items():
                RECORDS.add(count, {"outcome": outcome})
        return is_committed

    def _erasures(self, partition: int, decision: Decision) -> list[Write]:
        expired = self._ledgers[partition].expired(self._encoder.spec.delete_retention_s)
        for at, entry, _ in decision.writes if expired else ():
            if at == partition and isinstance(entry, Row):
                expired.pop(entry.id, None)
        return [Write(partition, erased) for entries in expired.values() for erased in entries]

    def _outgoing(self, writes: list[Write], decision: Decision) -> Iterator[Outgoing]:
        for partition, entry, record in writes:
            value = None if isinstance(entry, Erased) else seal(entry)
            headers = [(RECORD_HEADER, record)] if record else None
            yield self._topics.log, partition, key_for(entry), value, headers
        for arrival in decision.rejected:
            yield self._topics.rejected, _ANY_PARTITION, arrival.envelope.key, self._complaint(arrival), None

    def _complaint(self, arrival: Arrival) -> bytes:
        envelope, value = arrival.envelope, arrival.value
        return msgspec.json.encode(
            {
                "format": REJECTED_FORMAT,
                "reason": reason_of(arrival),
                "topic": self._topics.campaigns,
                "partition": envelope.partition,
                "offset": envelope.offset,
                "record": None if value is None else value[:_LONGEST_QUOTE].decode(errors="replace"),
            }
        )
