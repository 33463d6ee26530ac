"""Sends records to the campaign topic, and waits until they serve."""

import logging
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException
from opentelemetry import trace

from mirach.publisher.outgoing import Outgoing, to_outgoing
from mirach.publisher.waiting import Patience, Receipt, complaints_since, serving_replicas
from mirach_indexer.encoder import Encoder, Takes
from mirach_protocol.errors import InvalidInput
from mirach_protocol.kafka import Cluster, Settings
from mirach_protocol.log.surveys import Survey, survey
from mirach_protocol.log.topics import MAX_MESSAGE_BYTES, TOO_LONG, Topics
from mirach_protocol.log.traces import headers_of
from mirach_protocol.records import require_many
from mirach_protocol.replies import Rejection
from mirach_protocol.spec import read_spec

_TOO_LONG_FOR_TOPIC = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_LONG_BYTES = 1 << 18  # a quarter of what a topic takes by default
_PRODUCER = {"message.max.bytes": MAX_MESSAGE_BYTES, "queue.buffering.max.kbytes": 65_536}
_tracer = trace.get_tracer("mirach")
_log = logging.getLogger("mirach.publisher")


class PublishReport(msgspec.Struct):
    published: int = 0  # valid, and acknowledged by Kafka
    rejected: list[Rejection] = []
    warning: str | None = None  # that no index reads the topic


class WaitReport(msgspec.Struct):
    replicas: list[str]  # the names of those that serve
    rejected: list[Rejection]  # by an indexer; positions count every record given since the last wait


class Publisher:
    """For one thread at a time. It creates the campaign topic if that is missing.

    `on_warning` hears, once, that no index reads the topic.
    `wait` finds the indexers' rejections among at least the last `remembered` records.
    """

    def __init__(
        self,
        spec_file: str | PathLike[str],
        brokers: str,
        topic: str = "campaigns",
        topic_prefix: str | None = None,
        properties: Settings | None = None,
        timeout_s: float = 90,
        on_warning: Callable[[str], None] = _log.warning,
        remembered: int = 1_000_000,
    ) -> None:
        spec, self._timeout_s = read_spec(spec_file), timeout_s
        self._topics = Topics(Cluster(brokers, properties), topic, topic_prefix)
        self._receipt = Receipt(self._topics.create_campaigns().topic_id, {})
        self._producer = self._topics.cluster.producer(
            {**_PRODUCER, "message.timeout.ms": int(timeout_s * 1e3)}
        )
        self._producer.list_topics(topic, timeout_s)  # or its first message waits for a periodic look-up
        self._failure: KafkaError | None = None
        self._admin, self._on_warning = self._topics.cluster.admin(), on_warning
        self._encoder = Encoder(spec, "features" if spec.model else self._takes())
        self._is_indexed: bool | None = None
        self._sent = array("q")  # partition, offset and position of each valid record since the last wait
        self._given, self._remembered = 0, remembered
        self._last_kind, self._was_long_stop = "", False
        self._late_stops: list[tuple[Outgoing, str]] = []  # records that the topic refused
        self._rejections_read: Survey | None = None
        with suppress(ConnectionError):  # the first indexer has yet to create it
            self._rejections_read = survey(self._admin, self._topics.rejected)

    def publish(self, records: Iterable[Mapping[str, Any]]) -> PublishReport:
        """Returns once Kafka has the valid ones, and raises ConnectionError if it may not have them all.

        An invalid record that says `paused` or `deleted` still stops its thing.
        """
        require_many(records, "publish")
        topic, report, self._failure = self._topics.campaigns, PublishReport(), None
        if (kept := 3 * self._remembered) < len(self._sent) // 2:
            del self._sent[: len(self._sent) - kept]
        attributes = {"messaging.system": "kafka", "messaging.destination.name": topic}
        with _tracer.start_as_current_span(
            f"send {topic}", None, trace.SpanKind.PRODUCER, attributes
        ) as span:
            headers = headers_of(span)
            try:
                self._send_all(records, headers, report)
            finally:
                self._flush(headers)
            self._raise_failure()
        report.rejected.sort(key=lambda rejection: rejection.position)
        report.warning = self._warn_if_unread()
        return report

    def wait(self, on_delay: Callable[[str], None] = lambda _: None) -> WaitReport:
        """Until every ready replica serves all that was published here and that the indexers took.

        `on_delay` hears now and then what it waits for. Raises TimeoutError.
        """
        topics, patience = self._topics, Patience(self._timeout_s, on_delay)
        replicas = patience.retry(partial(serving_replicas, topics, self._receipt))
        reasons, self._rejections_read = patience.retry(
            partial(complaints_since, topics, self._rejections_read)
        )
        numbers = iter(self._sent if reasons else ())
        rejected = sorted(
            (position, reasons[partition, offset])
            for partition, offset, position in zip(numbers, numbers, numbers, strict=True)
            if (partition, offset) in reasons
        )
        self._sent, self._given = array("q"), 0
        return WaitReport(replicas, [Rejection(*each) for each in rejected])

    def _send_all(self, records: Iterable[object], headers: dict[str, Any], report: PublishReport) -> None:
        messages: deque[Outgoing] = deque()
        earlier = self._given

        def delivered(outgoing: Outgoing, position: int, failure: KafkaError | None, message: Any) -> None:
            if failure is not None and failure.code() in _TOO_LONG_FOR_TOPIC:
                report.rejected.append(Rejection(position, reason := f"too long for topic {message.topic()}"))
                self._late_stops.append((outgoing, reason))
                return
            self._acknowledge(failure, message)
            if failure is None:
                report.published += 1
                self._sent.extend((message.partition(), message.offset(), earlier + position))

        for batch in self._encoder.encode(self._noting_messages(records, messages)):
            reasons = {rejection.position: rejection.reason for rejection in batch.rejected}
            first, self._given = self._given - earlier, self._given + batch.records
            for at in range(batch.records):
                outgoing = messages.popleft()
                self._keep_order(outgoing, headers)
                if reason := reasons.get(at) or outgoing.fault:
                    report.rejected.append(Rejection(first + at, reason))
                    self._send_stop(outgoing, reason, headers)
                else:
                    self._send(
                        outgoing.key, outgoing.value, headers, partial(delivered, outgoing, first + at)
                    )
            self._producer.poll(0)
            self._raise_failure()

    def _noting_messages(self, records: Iterable[Any], messages: deque[Outgoing]) -> Iterator[object]:
        """Notes each record's message before the caller can change the record."""
        may_look = self._encoder.takes == "embedding"
        for record in records:
            messages.append(outgoing := to_outgoing(record))
            if may_look and outgoing.head and "features" in record and record.get("embedding") is None:
                may_look, self._encoder.takes = False, self._takes()  # a generation may have begun since
            yield InvalidInput(TOO_LONG) if outgoing.fault == TOO_LONG else record

    def _takes(self) -> Takes:
        """An indexer's --model may stand in for the spec's. Its log then has a name, or is yet to come."""
        with suppress(KafkaException):
            if [each.generation for each in self._topics.generations(self._admin)] == [None]:
                return "embedding"
        return "either"

    def _keep_order(self, outgoing: Outgoing, headers: dict) -> None:
        """Across partitions, a record comes after only those that Kafka had when it was sent.

        It also waits behind a long record that the topic may refuse, whose stand-in must come first.
        """
        kind = outgoing.kind if outgoing.kind in ("ad", "campaign") else self._last_kind
        if kind != self._last_kind or self._was_long_stop:
            self._flush(headers)
            self._raise_failure()
        self._last_kind = kind
        self._was_long_stop = len(outgoing.value) > _LONG_BYTES and outgoing.stop("") is not None

    def _flush(self, headers: dict) -> None:
        self._producer.flush()
        while self._late_stops:
            self._send_stop(*self._late_stops.pop(0), headers)
        self._producer.flush()

    def _send_stop(self, outgoing: Outgoing, reason: str, headers: dict) -> None:
        if stop := outgoing.stop(reason):
            self._send(outgoing.key, stop, headers, self._acknowledge)

    def _send(self, key: bytes, value: bytes, headers: dict, delivered: Callable[..., None]) -> None:
        while True:
            try:
                return self._producer.produce(
                    self._topics.campaigns, value, key, on_delivery=delivered, headers=headers
                )
            except BufferError:
                self._producer.poll(0.05)

    def _acknowledge(self, failure: KafkaError | None, message: Any) -> None:
        if failure is None:
            self._receipt.offsets[message.partition()] = message.offset() + 1
        else:
            self._failure = failure

    def _raise_failure(self) -> None:
        if self._failure:
            raise ConnectionError(
                f"Kafka did not take every record for topic {self._topics.campaigns}: {self._failure.str()}"
            )

    def _warn_if_unread(self) -> str | None:
        is_first = self._is_indexed is None
        self._is_indexed = self._is_indexed or self._topics.is_indexed(
            self._admin, self._receipt.campaigns_id
        )
        if self._is_indexed:
            return None
        warning = (
            f"no index reads topic {self._topics.campaigns}, so these records change nothing "
            "until an indexer starts on it; check the topic's name"
        )
        if is_first:
            self._on_warning(warning)
        return warning
