"""Appends to the log and advances the group's offsets, all or nothing, and only as a current member."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from confluent_kafka import KafkaException, Producer, TopicPartition

from mirach_protocol.log.topics import MAX_MESSAGE_BYTES, Topics

# topic, partition, key, value, headers
Outgoing = tuple[str, int, bytes | None, bytes | None, list | None]
_Result = TypeVar("_Result")
_log = logging.getLogger("mirach.indexer")


class Transactions:
    def __init__(self, topics: Topics, timeout_s: float, stopping: threading.Event) -> None:
        self._topics, self._timeout_s, self._stopping = topics, max(1, timeout_s), stopping
        self._producer = self._bounded(self._open)

    def commit(self, messages: Iterable[Outgoing], offsets: list[TopicPartition], proof: Any) -> bool:
        """False if it was aborted, as in a rebalance. After an exception, it may have gone either way."""
        self._producer.begin_transaction()
        try:
            for topic, partition, key, value, headers in messages:
                self._producer.produce(topic, value, key, partition, headers=headers)
            self._bounded(lambda: self._finish(offsets, proof))
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            _log.info("a transaction will be tried again: %s", error.args[0].str())
            self._bounded(lambda: self._producer.abort_transaction(self._timeout_s))
            return False
        return True

    def _open(self) -> Producer:
        producer = self._topics.cluster.producer(
            {
                "transactional.id": f"{self._topics.prefix}.writer-{uuid.uuid4()}",
                "transaction.timeout.ms": round(self._timeout_s * 1000),
                "message.max.bytes": MAX_MESSAGE_BYTES,
                "compression.type": "none",
                "linger.ms": 1,
                "retry.backoff.ms": 5,  # a busy broker often has yet to finish the last transaction
            }
        )
        for topic in (self._topics.log, self._topics.rejected):
            producer.list_topics(topic, self._timeout_s)  # or its first message waits for a periodic look-up
        producer.init_transactions(self._timeout_s)  # last: unconnected, it would retry after half a second
        return producer

    def _finish(self, offsets: list[TopicPartition], proof: Any) -> None:
        self._producer.send_offsets_to_transaction(offsets, proof, self._timeout_s)
        self._producer.commit_transaction(self._timeout_s)

    def _bounded(self, call: Callable[[], _Result]) -> _Result:
        """On a thread that can be left behind: if its coordinator goes away, librdkafka may never return."""
        outcome: Future[_Result] = Future()

        def run() -> None:
            try:
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="transaction", daemon=True).start()
        deadline_s = time.monotonic() + self._timeout_s + 1
        while not wait([outcome], 1).done:
            if self._stopping.is_set() or time.monotonic() > deadline_s:
                raise ConnectionError("a transaction got no answer from Kafka")
        return outcome.result()
