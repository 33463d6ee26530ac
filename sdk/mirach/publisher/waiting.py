"""Waits until published records are in the live logs, and then until every ready replica has applied them."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple, TypeVar

from confluent_kafka import OFFSET_BEGINNING, KafkaException

from mirach_protocol.log.complaints import read_complaint
from mirach_protocol.log.reader import FROM_EARLIEST, Place, Reader, Truncated
from mirach_protocol.log.replicas import Report, read_report
from mirach_protocol.log.surveys import Survey, survey
from mirach_protocol.log.tails import Tail
from mirach_protocol.log.topics import Topics

_BATCH = 4096
_NOTICE_S = 5
_LIVE_S = 3  # a generation that lags more is waited for only through its replicas
_Result = TypeVar("_Result")


class Receipt(NamedTuple):
    campaigns_id: str
    offsets: dict[int, int]  # by partition, just after the last record

    def is_within(self, campaigns_id: str, offsets: Mapping[int, int]) -> bool:
        return campaigns_id == self.campaigns_id and all(
            offsets.get(partition, 0) >= offset for partition, offset in self.offsets.items()
        )


class Patience:
    """One deadline for every step of a wait."""

    def __init__(self, timeout_s: float, on_delay: Callable[[str], None]) -> None:
        self._deadline_s, self._notice_s = time.monotonic() + timeout_s, time.monotonic() + _NOTICE_S
        self._on_delay = on_delay

    def waiting_for(self, what: str) -> None:
        if time.monotonic() > self._deadline_s:
            raise TimeoutError(f"the records are published, but time ran out waiting for {what}")
        if time.monotonic() > self._notice_s:
            self._notice_s += _NOTICE_S
            self._on_delay(f"waiting for {what}")

    def retry(self, step: Callable[[Callable[[str], None]], _Result]) -> _Result:
        while True:
            try:
                return step(self.waiting_for)
            except (ConnectionError, KafkaException, Truncated) as error:
                self.waiting_for(f"an indexer: {error}")
                time.sleep(0.1)


def wait_until_served(
    topics: Topics, receipt: Receipt, timeout_s: float, on_delay: Callable[[str], None]
) -> list[str]:
    return Patience(timeout_s, on_delay).retry(partial(serving_replicas, topics, receipt))


def serving_replicas(topics: Topics, receipt: Receipt, waiting_for: Callable[[str], None]) -> list[str]:
    return _wait_for_replicas(topics, receipt, _wait_for_logs(topics, receipt, waiting_for), waiting_for)


def complaints_since(
    topics: Topics, earlier: Survey | None, waiting_for: Callable[[str], None]
) -> tuple[dict[tuple[int, int], str], Survey]:
    """The indexers' reasons by partition and offset of the campaign topic, and how far this has read."""
    now = survey(topics.cluster.admin(), topics.rejected)
    starts = earlier.ends if earlier and earlier.topic_id == now.topic_id else {}
    reasons: dict[tuple[int, int], str] = {}
    if grown := [partition for partition, end in now.ends.items() if end != starts.get(partition, 0)]:
        with Reader(topics.cluster, topics.rejected, f"{topics.prefix}.publishers", FROM_EARLIEST) as reader:
            reader.add({partition: Place(starts.get(partition, OFFSET_BEGINNING)) for partition in grown})
            while now.lag(reader.positions):
                waiting_for("the indexers' rejections")
                for message in reader.read(_BATCH, 0.1):
                    if complaint := read_complaint(message.value()):
                        reasons[complaint.partition, complaint.offset] = complaint.reason
    return reasons, now


def _wait_for_logs(topics: Topics, receipt: Receipt, waiting_for: Callable[[str], None]) -> list[str]:
    """Until one generation has the records, and so has each that keeps up. Returns the ids of all logs."""
    admin = topics.cluster.admin()
    while True:  # generations come and go, so they are listed again now and then
        with ExitStack() as stack:
            tails = [stack.enter_context(Tail(each, admin)) for each in topics.generations(admin) or [topics]]
            until_s = time.monotonic() + _NOTICE_S
            while time.monotonic() < until_s:
                behind = [tail for tail in tails if not _has(tail, receipt)]
                live = [tail.topics.log for tail in behind if _is_live(tail)]
                if len(behind) < len(tails) and not live:
                    return [tail.log.topic_id for tail in tails]
                waiting_for(f"an indexer of {live[0]}" if live and len(tails) > 1 else "an indexer")
                for tail in behind:
                    tail.read(0.05 / len(behind))


def _has(tail: Tail, receipt: Receipt) -> bool:
    return len(tail.progresses) == len(tail.log.ends) and all(
        receipt.is_within(each.campaigns_id, each.offsets()) for each in tail.progresses.values()
    )


def _is_live(tail: Tail) -> bool:
    oldest_s = min((each.complete_s for each in tail.progresses.values()), default=0)
    return len(tail.progresses) == len(tail.log.ends) and time.time() - oldest_s < _LIVE_S


def _wait_for_replicas(
    topics: Topics, receipt: Receipt, log_ids: Collection[str], waiting_for: Callable[[str], None]
) -> list[str]:
    """A replica that announces itself after this survey catches up with the log before it serves."""
    announced = survey(topics.cluster.admin(), topics.replicas)
    reports: dict[str, Report | None] = {}
    with Reader(topics.cluster, topics.replicas, f"{topics.prefix}.publishers", FROM_EARLIEST) as reader:
        reader.add({0: Place(OFFSET_BEGINNING)})
        while True:
            for message in reader.read(_BATCH, 0.1):
                reports[(message.key() or b"").decode(errors="replace")] = read_report(message.value())
            # A silent replica may only be cut off from Kafka, and then it serves until it is too stale.
            serving = {
                name: report
                for name, report in sorted(reports.items())
                if report and report.log_id in log_ids and report.serves_until_s > time.time()
            }
            behind = [
                name for name, at in serving.items() if not receipt.is_within(at.campaigns_id, at.offsets)
            ]
            if not behind and not announced.lag(reader.positions):
                return list(serving)
            waiting_for("; ".join(behind) or "the replicas' reports")
