"""How far each partition of a log has come, without reading all of it."""

import time
from typing import Self

from confluent_kafka import IsolationLevel
from confluent_kafka.admin import AdminClient, OffsetSpec

from mirach_protocol.log.entries import PROGRESS_KEY, Progress, read_entry
from mirach_protocol.log.reader import FROM_EARLIEST, Place, Reader
from mirach_protocol.log.surveys import offsets_at, survey
from mirach_protocol.log.topics import TIMEOUT_S, Topics

_BATCH = 4096


class Tail:
    """Inside a `with` block, `progresses` has the last one of each partition that has any."""

    def __init__(self, topics: Topics, admin: AdminClient) -> None:
        self.topics, self.log = topics, survey(admin, topics.log)
        self.progresses: dict[int, Progress] = {}
        committed = IsolationLevel.READ_COMMITTED
        self._ends = offsets_at(OffsetSpec.latest(), admin, topics.log, self.log.ends, committed)
        self._reader = Reader(topics.cluster, topics.log, f"{topics.prefix}.publishers", FROM_EARLIEST)

    def __enter__(self) -> Self:
        try:
            self._look_back()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def read(self, timeout_s: float) -> bool:
        """Follows the log on. Returns whether anything came."""
        messages = self._reader.read(_BATCH, timeout_s)
        for message in messages:
            entry = message.key() == PROGRESS_KEY and read_entry(message.key(), message.value())
            if isinstance(entry, Progress) and entry.log_id == self.log.topic_id:
                self.progresses[message.partition()] = entry
        return bool(messages)

    def _look_back(self) -> None:
        """A transaction ends with one, so only aborted and foreign messages can come after it."""
        reader, unknown, depth = self._reader, set(self._ends), 4
        while unknown:
            reader.remove(unknown)
            reader.add({at: Place(max(0, self._ends[at] - depth)) for at in unknown})
            deadline_s = time.monotonic() + TIMEOUT_S
            # The last offset is a transaction's marker, which takes one more fetch to pass.
            while any(reader.positions[at] < self._ends[at] - (at in self.progresses) for at in unknown):
                if self.read(0.02):
                    deadline_s = time.monotonic() + TIMEOUT_S
                elif time.monotonic() > deadline_s:
                    raise ConnectionError(f"Kafka does not answer for topic {self.topics.log}")
            unknown, depth = (
                {at for at in unknown - self.progresses.keys() if self._ends[at] > depth},
                depth * 64,
            )
