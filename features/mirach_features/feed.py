"""Keeps a store up to date from a Kafka topic of records."""

import logging
import threading
from collections.abc import Callable, Sequence

from confluent_kafka import KafkaError, Message

from mirach_features.definition.config import decode_json
from mirach_features.stores.records import Record, parse_record
from mirach_features.stores.store import Store, StoreError, now_us
from mirach_protocol.errors import InvalidInput
from mirach_protocol.kafka import Cluster, close, next_batch

DEFAULT_GROUP = "mirach-features"
_MESSAGES_A_BATCH, _POLL_S, _RETRY_S = 10_000, 0.1, 0.25
_log = logging.getLogger("mirach.features")


class Feed:
    """Feeds with one `group` share the topic's partitions.

    Offsets are committed only after the store has the records, so a crash repeats some and loses none, and
    repeats change nothing. `on_rejected` is given `TOPIC[PARTITION]@OFFSET: reason`.
    """

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        store: Store,
        group: str = DEFAULT_GROUP,
        on_rejected: Callable[[str], None] = _log.warning,
    ) -> None:
        self.stored = self.rejected = 0
        self._cluster, self._topic, self._store, self._group = cluster, topic, store, group
        self._on_rejected = on_rejected
        self._stopped = threading.Event()

    def stop(self) -> None:
        self._stopped.set()

    def run(self, until_caught_up: bool = False) -> None:
        self._cluster.partition_count(self._topic)
        # A feed that died holds its partitions until its session ends: 45 s by default.
        settings = {"enable.partition.eof": True, "session.timeout.ms": 10_000, "on_commit": _warn_of}
        consumer = self._cluster.consumer(self._group, settings)
        behind = {-1}  # until the group has given out partitions

        def on_assign(_: object, partitions: list) -> None:
            behind.clear()
            behind.update(each.partition for each in partitions)

        try:
            consumer.subscribe([self._topic], on_assign=on_assign)
            while not self._stopped.is_set() and (behind or not until_caught_up):
                messages = []
                for message in next_batch(consumer, _MESSAGES_A_BATCH, _POLL_S):
                    if (error := message.error()) is None:
                        messages.append(message)
                    elif error.code() == KafkaError._PARTITION_EOF:
                        behind -= {message.partition()}
                    elif error.fatal():
                        raise ConnectionError(f"Kafka: {error.str()}")
                    else:
                        _log.warning("Kafka: %s", error.str())
                if messages and self._write(*self._parsed(messages)):
                    consumer.commit(asynchronous=True)  # a wait could outlast `stop` while Kafka is away
        finally:
            close(consumer)

    def _parsed(self, messages: Sequence[Message]) -> tuple[list[Record], list[Message]]:
        """The valid records, and the message of each."""
        records, sources = [], []
        for message in messages:
            sent_ms, value = message.timestamp()[1], message.value()
            try:
                if value is None:
                    data = {"type": "delete", "user": (message.key() or b"").decode(errors="surrogateescape")}
                else:
                    data = decode_json(value)
                records.append(parse_record(data, sent_ms * 1000 + 999 if sent_ms > 0 else now_us()))
                sources.append(message)
            except InvalidInput as error:
                self._reject(message, str(error))
        return records, sources

    def _reject(self, message: Message, reason: str) -> None:
        self.rejected += 1
        self._on_rejected(f"{self._topic}[{message.partition()}]@{message.offset()}: {reason}")

    def _write(self, records: list[Record], sources: list[Message]) -> bool:
        """Tries until the store takes them. False if the feed was stopped first."""
        has_warned = False
        while True:
            try:
                rejections = self._store.apply(records)
                break
            except StoreError as error:
                if not has_warned:
                    _log.warning("waiting for the store: %s", error)
                has_warned = True
            if self._stopped.wait(_RETRY_S):
                return False
        self.stored += len(records) - len(rejections)
        for rejection in rejections:
            self._reject(sources[rejection.position], rejection.reason)
        return True


def _warn_of(failure: KafkaError | None, _partitions: list) -> None:
    if failure:
        _log.warning("offsets were not committed, so records may repeat: %s", failure.str())
