"""What a batch adds to the rejected topic, which all generations share.

Each generation judges the same records. One skips a record that the topic already has, and first gives
the generations whose names come before its own a moment to write theirs.
"""

import math
import time
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException
from confluent_kafka.admin import AdminClient, OffsetSpec

from mirach_indexer.messages import shortened
from mirach_indexer.service.judging.intake import Arrival
from mirach_protocol.log.complaints import FORMAT, Complaint, read_complaint
from mirach_protocol.log.reader import FROM_EARLIEST, Place, Reader
from mirach_protocol.log.surveys import offsets_at, survey
from mirach_protocol.log.topics import Topics

_LONGEST_QUOTE = 1 << 19
_PATIENCE_S = 1.0
_LISTED_S = 0.5
_REMEMBERED = 1_000_000


class Complaints:
    def __init__(self, topics: Topics, admin: AdminClient) -> None:
        self._topics, self._admin = topics, admin
        self._others: list[Topics] = []
        self._listed_s = self._since_s = math.nan
        self._missed: dict[str, Mapping[int, int]] = {}  # by group: it is not waited for until past these
        self._reader: Reader | None = None
        self._written: set[int] = set()  # hashes, from `_since_s` on

    def close(self) -> None:
        if self._reader:
            self._reader.close()

    def to_write(self, rejected: list[Arrival]) -> list[tuple[bytes | None, bytes]]:
        """Keys and values."""
        complaints = [(arrival.envelope.key, self._complaint(arrival)) for arrival in rejected]
        if rejected and (others := self._list_others()):
            for other in others:
                if other.log < self._topics.log:
                    self._wait_for(other.writers, {each.partition: each.offset for each in rejected})
            self._read(min(arrival.envelope.published_s for arrival in rejected))
            complaints = [each for each in complaints if _identity(each[1]) not in self._written]
        return [(key, msgspec.json.encode(complaint)) for key, complaint in complaints]

    def _complaint(self, arrival: Arrival) -> Complaint:
        envelope, value = arrival.envelope, arrival.value
        quote = None if value is None else value[:_LONGEST_QUOTE].decode(errors="replace")
        place = self._topics.campaigns, envelope.partition, envelope.offset
        return Complaint(FORMAT, shortened(arrival.fault), *place, quote)

    def _list_others(self) -> list[Topics]:
        if not time.monotonic() - self._listed_s < _LISTED_S:
            self._others, self._listed_s = self._topics.other_generations(self._admin), time.monotonic()
        return self._others

    def _wait_for(self, group: str, offsets: Mapping[int, int]) -> None:
        if group in self._missed and not self._has_passed(group, self._missed[group]):
            return
        self._missed.pop(group, None)
        deadline_s = time.monotonic() + _PATIENCE_S
        while not self._has_passed(group, offsets):
            if time.monotonic() > deadline_s:
                self._missed[group] = offsets
                return
            time.sleep(0.005)

    def _has_passed(self, group: str, offsets: Mapping[int, int]) -> bool:
        with suppress(KafkaException):
            asked = [ConsumerGroupTopicPartitions(group)]
            found = self._admin.list_consumer_group_offsets(asked, request_timeout=_PATIENCE_S)[
                group
            ].result()
            reached = {each.partition: each.offset for each in found.topic_partitions or ()}
            return all(reached.get(partition, 0) > offset for partition, offset in offsets.items())
        return False

    def _read(self, since_s: float) -> None:
        """A complaint is younger than its record, give or take a producer's clock."""
        topics, now = self._topics, survey(self._admin, self._topics.rejected)
        reader = self._reader = self._reader or Reader(
            topics.cluster, topics.rejected, topics.writers, FROM_EARLIEST
        )
        if not self._since_s <= since_s or len(self._written) > _REMEMBERED:
            self._since_s, self._written = min(since_s, now.at_s) - 600, set()
            moment = OffsetSpec.for_timestamp(max(0, int(self._since_s * 1000)))
            starts = offsets_at(moment, self._admin, topics.rejected, now.ends)
            reader.remove(now.ends)
            reader.add({at: Place(start if start >= 0 else now.ends[at]) for at, start in starts.items()})
        deadline_s = time.monotonic() + _PATIENCE_S
        while now.lag(reader.positions) and time.monotonic() < deadline_s:
            if messages := reader.read(4096, 0.02):
                found = (read_complaint(message.value()) for message in messages)
                self._written.update(map(_identity, filter(None, found)))
                deadline_s = time.monotonic() + _PATIENCE_S


def _identity(complaint: Complaint) -> int:
    """All but the reason, which may differ between models."""
    return hash((complaint.topic, complaint.partition, complaint.offset, complaint.record))
