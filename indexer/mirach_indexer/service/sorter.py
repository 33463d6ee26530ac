"""The first stage: copies each record to its key's partition of the sorted topic.

It needs no transaction: it copies at least once and without gaps, and writers know a repeat by its origin.
"""

import threading
import time
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from mirach_indexer.heads import rejected_head
from mirach_indexer.messages import read_message, stand_in, thing_in
from mirach_indexer.service.clock import Clock
from mirach_indexer.service.envelopes import Envelope, Heartbeat, Names
from mirach_indexer.service.groups import member_settings
from mirach_indexer.service.metrics import LAG
from mirach_protocol.log.reader import FROM_EARLIEST, Place, Reader, epoch_of
from mirach_protocol.log.sealing import seal
from mirach_protocol.log.surveys import Survey, Surveyor
from mirach_protocol.log.things import partition_of
from mirach_protocol.log.topics import MAX_MESSAGE_BYTES, MAX_RECORD_BYTES, TIMEOUT_S, TOO_LONG, Topics
from mirach_protocol.log.traces import trace_in

_BATCH = 1024
_LONGEST_KEY = 200
_COMMIT_INTERVAL_S = 1.0
_PRODUCER = {
    "enable.gapless.guarantee": True,  # a record that failed while later ones arrived would pass for a repeat
    "message.timeout.ms": 0,
    "message.max.bytes": MAX_MESSAGE_BYTES,
    "queue.buffering.max.kbytes": 65_536,
    "compression.type": "none",
    "linger.ms": 0,
    "delivery.report.only.error": True,
}


class Sorter:
    def __init__(
        self, topics: Topics, campaigns: Surveyor, target: Survey, session_s: float, stopping: threading.Event
    ) -> None:
        self._topics, self._surveyor, self._stopping = topics, campaigns, stopping
        self._campaigns_id, self._sorted_id = campaigns.first.topic_id, target.topic_id
        self._partitions = len(target.ends)
        self._group, self._session_s = topics.sorters_group(self._campaigns_id, self._sorted_id), session_s
        self._producer = topics.cluster.producer({**_PRODUCER, "on_delivery": _raise_failure})
        self._producer.list_topics(topics.sorted, TIMEOUT_S)  # or it waits for a periodic look-up
        self._beaten: Survey | None = None
        self._clock = Clock()
        self._committed: dict[int, Place] = {}

    def announce(self, names: Names) -> None:
        """Raises ConnectionError unless every writer will read them before any record published from now."""
        self._send_to_all(seal(names))
        if self._producer.flush(TIMEOUT_S):
            raise ConnectionError(f"Kafka does not take messages for topic {self._topics.sorted}")

    def run(self) -> None:
        settings = {
            **member_settings(self._session_s),
            **FROM_EARLIEST,
            "topic.metadata.refresh.interval.ms": 2000,  # new partitions hold up every heartbeat until read
        }
        with Reader(self._topics.cluster, self._topics.campaigns, self._group, settings) as reader:
            owned: set[int] = set()

            def gain(consumer: Consumer, gained: list[TopicPartition]) -> None:
                if reader.is_closed:  # closing hands over an unread assignment, and then answers no call
                    return
                owned.update(each.partition for each in gained)
                committed = consumer.committed(gained, TIMEOUT_S) if gained else []
                reader.add({each.partition: _place_of(each) for each in committed}, in_rebalance=True)

            reader.consumer.subscribe(
                [reader.topic],
                on_assign=gain,
                on_revoke=lambda _, lost: owned.difference_update(each.partition for each in lost),
            )
            commit_at_s = time.monotonic()
            while not self._stopping.is_set():
                for message in reader.read(_BATCH, 0.001 if self._clock.is_awaited and owned else 0.02):
                    self._copy(message)
                reader.forget(reader.positions.keys() - owned)  # a batch may straddle a rebalance
                self._beat(reader)
                self._producer.poll(0)
                if time.monotonic() > commit_at_s:
                    self._commit(reader)
                    commit_at_s = time.monotonic() + _COMMIT_INTERVAL_S

    def _copy(self, message: Any) -> None:
        key, value, headers, fault = message.key(), message.value(), message.headers(), ""
        key = key and key[:_LONGEST_KEY]
        if value and len(value) > MAX_RECORD_BYTES:
            value, fault = _gist(key, value), TOO_LONG
        thing, published_s = thing_in(key, value), message.timestamp()[1] / 1000
        envelope = Envelope(
            self._sorted_id,
            self._campaigns_id,
            message.partition(),
            epoch_of(message.leader_epoch()),
            message.offset(),
            published_s,
            key,
            trace_in(headers) if headers else "",
            thing,
            fault,
            self._clock.turn_of(message.partition(), published_s),
        )
        if thing and value and (thing[0] == "campaign" or b'"campaign_id"' in value):
            self._clock.await_turn(envelope.turn_s)
        thing = thing or ("ad", envelope.offset)  # any writer can reject it
        self._send(partition_of(thing, self._partitions), seal(envelope), value)

    def _beat(self, reader: Reader) -> None:
        """A heartbeat takes the records' own path, so that it proves every stage and lags when they do."""
        latest = self._surveyor.latest()
        if latest is self._beaten and self._clock.should_hurry():
            self._surveyor.hurry()
        if latest is self._beaten or not reader.positions:
            return
        LAG.set(latest.lag(reader.positions), {"stage": "sorter"})
        if (passed := self._surveyor.passed(reader.positions)) and passed is not self._beaten:
            self._beaten = passed
            self._clock.beat(passed.at_s)
            ids = self._sorted_id, self._campaigns_id
            self._send_to_all(seal(Heartbeat(*ids, len(passed.ends), reader.positions, passed.at_s)))

    def _send_to_all(self, key: bytes) -> None:
        for partition in range(self._partitions):
            self._send(partition, key, None)

    def _send(self, partition: int, key: bytes, value: bytes | None) -> None:
        while True:
            try:
                return self._producer.produce(self._topics.sorted, value, key, partition)
            except BufferError:
                if self._stopping.is_set():
                    raise InterruptedError from None
                self._producer.poll(0.05)

    def _commit(self, reader: Reader) -> None:
        places = {partition: place for partition, place in reader.places.items() if place.offset > 0}
        if places and places != self._committed and not self._producer.flush(0.5):
            self._committed = places
            reader.consumer.commit(offsets=reader.offsets(self._committed), asynchronous=True)


def _place_of(committed: TopicPartition) -> Place:
    return (
        Place(OFFSET_BEGINNING)
        if committed.offset < 0
        else Place(committed.offset, epoch_of(committed.leader_epoch))
    )


def _raise_failure(error: KafkaError | None, _message: object) -> None:
    if error:
        raise KafkaException(error)


def _gist(key: bytes | None, value: bytes) -> bytes:
    """All that counts of a rejected record."""
    thing, record, _ = read_message(key, value)
    if thing is None or (head := rejected_head({**record, "id": thing[1]})) is None:
        return b"{}"
    return stand_in(thing[0], head, TOO_LONG)
