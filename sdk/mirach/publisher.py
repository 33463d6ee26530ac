"""Sends records to the campaign topic, and waits until they serve."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

import msgspec
from confluent_kafka import KafkaError
from opentelemetry import trace

from mirach.waiting import Receipt, wait_until_served
from mirach_indexer.encoder import Encoder
from mirach_indexer.heads import rejected_head
from mirach_protocol.errors import InvalidInput
from mirach_protocol.kafka import Cluster, Settings
from mirach_protocol.log.things import key_of
from mirach_protocol.log.topics import MAX_MESSAGE_BYTES, MAX_RECORD_BYTES, Topics
from mirach_protocol.log.traces import headers_of
from mirach_protocol.records import record_type
from mirach_protocol.replies import Rejection
from mirach_protocol.rows import STOP
from mirach_protocol.spec import read_spec

_TOO_LONG = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_PRODUCER = {"message.max.bytes": MAX_MESSAGE_BYTES, "queue.buffering.max.kbytes": 65_536}
_tracer = trace.get_tracer("mirach")


class PublishReport(msgspec.Struct):
    published: int = 0  # valid, and acknowledged by Kafka
    rejected: list[Rejection] = []


class Publisher:
    """For one thread at a time. It creates the campaign topic if that is missing."""

    def __init__(
        self,
        spec_file: str | PathLike[str],
        brokers: str,
        topic: str = "campaigns",
        topic_prefix: str | None = None,
        properties: Settings | None = None,
        timeout_s: float = 90,
    ) -> None:
        self._encoder, self._timeout_s = Encoder(read_spec(spec_file)), timeout_s
        self._topics = Topics(Cluster(brokers, properties), topic, topic_prefix)
        self._receipt = Receipt(self._topics.create_campaigns().topic_id, {})
        self._producer = self._topics.cluster.producer(
            {**_PRODUCER, "message.timeout.ms": int(timeout_s * 1e3)}
        )
        self._producer.list_topics(topic, timeout_s)  # or its first message waits for a periodic look-up
        self._failure: KafkaError | None = None

    def publish(self, records: Iterable[Mapping[str, Any]]) -> PublishReport:
        """Returns once Kafka has the valid ones, and raises ConnectionError if it may not have them all.

        An invalid record that says `paused` or `deleted` is sent too, since it still stops its thing.
        """
        if isinstance(records, Mapping | str | bytes):
            raise TypeError("publish takes an iterable of records; put a single record in a list")
        topic, report, self._failure = self._topics.campaigns, PublishReport(), None
        attributes = {"messaging.system": "kafka", "messaging.destination.name": topic}
        with _tracer.start_as_current_span(
            f"send {topic}", None, trace.SpanKind.PRODUCER, attributes
        ) as span:
            try:
                self._send_all(records, headers_of(span), report)
            finally:
                self._producer.flush()
            self._raise_failure()
        report.rejected.sort(key=lambda rejection: rejection.position)
        return report

    def wait(self, on_delay: Callable[[str], None] = lambda _: None) -> list[str]:
        """Until every ready replica serves all that was published here. Returns their names.

        `on_delay` hears now and then what it waits for. Raises TimeoutError.
        """
        return wait_until_served(self._topics, self._receipt, self._timeout_s, on_delay)

    def _send_all(self, records: Iterable[object], headers: dict[str, Any], report: PublishReport) -> None:
        messages: deque[tuple[bytes, bytes, bool] | None] = deque()
        first = 0
        for batch in self._encoder.encode(_noting_messages(records, messages)):
            reasons = {rejection.position: rejection.reason for rejection in batch.rejected}
            for position in range(batch.records):
                message, reason = messages.popleft(), reasons.get(position)
                if reason:
                    report.rejected.append(Rejection(first + position, reason))
                if message and (message[2] or not reason):
                    self._send(*message[:2], headers, PublishReport() if reason else report, first + position)
            first += batch.records
            self._producer.poll(0)
            self._raise_failure()

    def _send(self, key: bytes, value: bytes, headers: dict, report: PublishReport, position: int) -> None:
        def delivered(failure: KafkaError | None, message: Any) -> None:
            if failure is None:
                report.published += 1
                self._receipt.offsets[message.partition()] = message.offset() + 1
            elif failure.code() in _TOO_LONG:
                report.rejected.append(Rejection(position, f"too long for topic {message.topic()}"))
            else:
                self._failure = failure

        while True:
            try:
                return self._producer.produce(
                    self._topics.campaigns, value, key, on_delivery=delivered, headers=headers
                )
            except BufferError:
                self._producer.poll(0.05)

    def _raise_failure(self) -> None:
        if self._failure:
            raise ConnectionError(
                f"Kafka did not take every record for topic {self._topics.campaigns}: {self._failure.str()}"
            )


def _noting_messages(records: Iterable[Any], messages: deque) -> Iterator[object]:
    """Notes each record's key, its value, and whether it asks to stop, before the caller can change it."""
    for record in records:
        try:
            if isinstance(record, InvalidInput):
                raise record
            kind, head = record_type(record), rejected_head(record)
            message = head and (key_of((kind, head[0])), _to_json(record, head[2] == STOP), head[2] == STOP)
        except InvalidInput as error:
            message, record = None, error
        messages.append(message)
        yield record


def _to_json(record: Mapping[str, Any], stops: bool) -> bytes:
    try:
        if stops:  # it is sent even if invalid, and must stay so: msgspec would write NaN as null
            value = json.dumps(msgspec.to_builtins(record, enc_hook=_builtin), separators=(",", ":")).encode()
        else:
            value = msgspec.json.encode(record, enc_hook=_builtin)
    except (TypeError, ValueError, RecursionError) as error:
        if not stops:
            raise InvalidInput(f"cannot be written as JSON: {error}") from None
        value = json.dumps(dict(record), default=repr, skipkeys=True).encode()
    if len(value) > (MAX_MESSAGE_BYTES - 4096 if stops else MAX_RECORD_BYTES):
        raise InvalidInput(f"too long; the limit is {MAX_RECORD_BYTES >> 20} MiB a record")
    return value


def _builtin(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
