"""Tells publishers that this replica serves, and how much."""

from collections.abc import Collection

from confluent_kafka import KafkaError

from mirach_protocol.log.entries import Progress
from mirach_protocol.log.replicas import Report
from mirach_protocol.log.sealing import seal
from mirach_protocol.log.topics import Topics

_TIMEOUT_S = 2


class Reporter:
    def __init__(self, topics: Topics, name: str) -> None:
        self._topic, self._name = topics.replicas, name
        if topics.generation:
            self._name += f", generation {topics.generation}"
        self._producer = topics.cluster.producer({"linger.ms": 0, "message.timeout.ms": _TIMEOUT_S * 1000})
        self._failure: KafkaError | None = None
        self._last: Report | None = None

    def report(self, log_id: str, progresses: Collection[Progress], serves_until_s: float) -> None:
        first = next(iter(progresses), Progress(log_id, 0, ""))
        offsets = {
            source: min(each.marks[source].offset for each in progresses)
            for source in first.marks
            if all(each.campaigns_id == first.campaigns_id and source in each.marks for each in progresses)
        }
        report = Report(log_id, first.campaigns_id, offsets, serves_until_s)
        if report != self._last or self._failure:
            self._last = report
            self._send(seal(report))

    def confirm(self) -> None:
        """Raises ConnectionError unless Kafka has the last report."""
        if self._producer.flush(_TIMEOUT_S) or self._failure:
            cause = self._failure.str() if self._failure else "timed out"
            raise ConnectionError(f"cannot report to topic {self._topic}: {cause}")

    def leave(self) -> None:
        if self._last:
            self._send(None)
            self._producer.flush(_TIMEOUT_S)

    def _send(self, value: bytes | None) -> None:
        self._producer.produce(self._topic, value, self._name, 0, on_delivery=self._delivered)
        self._producer.poll(0)

    def _delivered(self, failure: KafkaError | None, _message: object) -> None:
        self._failure = failure
