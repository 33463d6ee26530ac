"""Appends to the log and advances the group's offsets, all or nothing, and only as a current member."""

import itertools
import logging
import threading
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from confluent_kafka import KafkaException, TopicPartition

from mirach_protocol.log.topics import MAX_MESSAGE_BYTES, Topics

# topic, partition, key, value, headers
Outgoing = tuple[str, int, bytes | None, bytes | None, list | None]
_ATTEMPT_S = 2
_log = logging.getLogger("mirach.indexer")


class Transactions:
    """Two producers take turns: one alone must back off until Kafka has finished its last transaction."""

    def __init__(self, topics: Topics, timeout_s: float, stopping: threading.Event) -> None:
        self._stopping = stopping
        settings = {
            "transaction.timeout.ms": max(1000, round(timeout_s * 1000)),
            "message.max.bytes": MAX_MESSAGE_BYTES,
            "compression.type": "none",
            "linger.ms": 1,
            "retry.backoff.ms": 5,
        }
        producers = [
            topics.cluster.producer(
                {**settings, "transactional.id": f"{topics.prefix}.writer-{uuid.uuid4()}"}
            )
            for _ in range(2)
        ]
        for producer in producers:
            self._insist(producer.init_transactions)
            for topic in (topics.log, topics.rejected):
                producer.list_topics(topic, _ATTEMPT_S)  # or its first message waits for a periodic look-up
        self._producers = itertools.cycle(producers)

    def commit(self, messages: Iterable[Outgoing], offsets: list[TopicPartition], proof: Any) -> bool:
        """False if it was aborted, as in a rebalance. After an exception, it may have gone either way."""
        producer = next(self._producers)
        producer.begin_transaction()
        try:
            for topic, partition, key, value, headers in messages:
                producer.produce(topic, value, key, partition, headers=headers)
            self._insist(producer.send_offsets_to_transaction, offsets, proof)
            self._insist(producer.commit_transaction)
        except KafkaException as error:
            if error.args[0].fatal():
                raise
            _log.info("a transaction will be tried again: %s", error.args[0].str())
            self._insist(producer.abort_transaction)
            return False
        return True

    def _insist(self, call: Callable[..., None], *arguments: Any) -> None:
        while True:
            try:
                return call(*arguments, _ATTEMPT_S)
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise
            if self._stopping.wait(0.01):
                raise InterruptedError
