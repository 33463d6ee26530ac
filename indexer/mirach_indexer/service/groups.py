"""Which partitions this process may write, as Kafka's consumer group has it."""

import logging
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaException, TopicPartition

from mirach_protocol.kafka import Settings, close, is_lasting
from mirach_protocol.log.topics import Topics

_log = logging.getLogger("mirach.kafka")


def member_settings(session_s: float) -> Settings:
    return {
        "group.protocol": "classic",
        "partition.assignment.strategy": "cooperative-sticky",
        "session.timeout.ms": round(session_s * 1000),
        "heartbeat.interval.ms": min(500, round(session_s * 200)),  # also how soon a rebalance is noticed
    }


class Membership:
    """It reads nothing, so that partitions come and go in `poll` alone, and never during a batch."""

    def __init__(self, topics: Topics, session_s: float) -> None:
        self.owned: set[int] = set()
        # Of the group's generation that gave us `owned`. Kafka refuses a commit with an outdated one.
        self.proof: Any = None
        self._lost: set[int] = set()
        self._topic, self._is_closed = topics.sorted, False
        self._consumer = topics.cluster.consumer(topics.writers, member_settings(session_s))
        self._consumer.subscribe([topics.sorted], on_assign=self._gain, on_revoke=self._lose)

    def close(self) -> None:
        self._is_closed = True
        close(self._consumer)

    def poll(self) -> set[int]:
        """The partitions that were taken away, even if they have been given back since."""
        event = self._consumer.poll(0)
        if event is not None and (error := event.error()):
            if is_lasting(error):
                raise KafkaException(error)
            _log.warning("the writers' group: %s", error.str())
        lost, self._lost = self._lost, set()
        return lost

    def are_settled(self, partitions: set[int]) -> bool:
        """Whether no earlier owner can still commit to them: Kafka withholds offsets while one could."""
        try:
            offsets = self._consumer.committed(
                [TopicPartition(self._topic, each) for each in partitions], 0.2
            )
        except KafkaException:
            return False
        return not any(each.error for each in offsets)

    def _gain(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if self._is_closed:
            return
        consumer.incremental_assign(
            [TopicPartition(self._topic, at.partition, OFFSET_END) for at in partitions]
        )
        consumer.pause(partitions)
        self.owned |= {each.partition for each in partitions}
        proof = consumer.consumer_group_metadata()
        # Once expelled we have no member id, and Kafka does not check a commit that names no member.
        self.proof = proof if consumer.memberid() else None

    def _lose(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        lost = {each.partition for each in partitions}
        self.owned, self._lost = self.owned - lost, self._lost | lost
