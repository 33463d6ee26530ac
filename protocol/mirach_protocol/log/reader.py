"""A consumer that knows how far it has read, though transactions and compaction leave gaps in offsets."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from mirach_protocol.kafka import Cluster, Settings, close, is_lasting, next_batch
from mirach_protocol.log.topics import TIMEOUT_S

_SETTINGS = {
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    # Small buffers are used again, where large ones are fresh pages each time. A larger message still comes.
    "fetch.max.bytes": 4 << 20,
    "queued.max.messages.kbytes": 32_000,
    "fetch.queue.backoff.ms": 1,
    "message.max.bytes": 1 << 20,
    "fetch.error.backoff.ms": 100,
}
FROM_EARLIEST = {"auto.offset.reset": "earliest"}
_GONE = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION)
_log = logging.getLogger("mirach.kafka")


class Place(NamedTuple):
    """Where to go on reading. By the leader epoch, Kafka tells if the partition has lost what came before."""

    offset: int = 0
    epoch: int = -1


class Truncated(Exception):
    """Messages that a reader needs, or has read, are no longer in the topic."""

    def __init__(self, topic: str, partition: int) -> None:
        super().__init__(f"partition {partition} of topic {topic} was truncated")
        self.partition = partition


class Reader:
    def __init__(self, cluster: Cluster, topic: str, group: str, settings: Settings | None = None) -> None:
        self.topic, self.consumer = topic, cluster.consumer(group, {**_SETTINGS, **(settings or {})})
        self.is_closed = False
        self.positions: dict[int, int] = {}  # nothing is left to read before these
        self.places: dict[int, Place] = {}  # just after the last message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.is_closed = True
        close(self.consumer)

    def add(self, places: dict[int, Place], in_rebalance: bool = False) -> None:
        # Inside a callback, `list_topics` wipes the client's call state, and its next log line aborts us.
        if not (self.positions or in_rebalance):
            self.consumer.list_topics(self.topic, TIMEOUT_S)  # or reading waits for a periodic look-up
        self.places |= places
        self.positions |= {partition: place.offset for partition, place in places.items()}
        self.consumer.incremental_assign(offsets := self.offsets(places))
        for offset in offsets:
            if places[offset.partition].epoch >= 0:
                self.consumer.seek(offset)  # only this has the client check the epoch

    def remove(self, partitions: Iterable[int]) -> None:
        held = [partition for partition in partitions if partition in self.positions]
        self.consumer.incremental_unassign([TopicPartition(self.topic, partition) for partition in held])
        self.forget(held)

    def forget(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            self.positions.pop(partition, None)
            self.places.pop(partition, None)

    def offsets(self, places: dict[int, Place]) -> list[TopicPartition]:
        return [
            TopicPartition(self.topic, partition, place.offset, leader_epoch=place.epoch)
            for partition, place in places.items()
        ]

    def read(self, most: int, timeout_s: float) -> list[Any]:
        """Messages, as soon as there are any. After an exception, close this reader."""
        messages, last, ends = [], {}, {}
        message: Any
        for message in next_batch(self.consumer, most, timeout_s):
            if (error := message.error()) is None:
                messages.append(message)
                last[message.partition()] = message
            elif error.code() == KafkaError._PARTITION_EOF:
                ends[message.partition()] = message.offset()
            elif error.code() in _GONE:
                raise Truncated(self.topic, message.partition())
            elif is_lasting(error):
                raise KafkaException(error)
            else:
                _log.warning("topic %s: %s", self.topic, error.str())
        for partition, message in last.items():
            self.places[partition] = place_after(message)
            ends[partition] = max(ends.get(partition, 0), message.offset() + 1)
        self.positions |= ends
        return messages


def place_after(message: Any) -> Place:
    return Place(message.offset() + 1, epoch_of(message.leader_epoch()))


def epoch_of(given: int | None) -> int:
    return -1 if given is None else given
