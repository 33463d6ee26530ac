"""Rebuilds the ledgers of newly owned partitions from the log, a step at a time, while the others go on."""

import time
from collections.abc import Iterable

from mirach_indexer.service.groups import Membership
from mirach_indexer.service.judging.ledger import Ledger
from mirach_protocol.errors import InvalidInput
from mirach_protocol.log.entries import Progress, read_entry
from mirach_protocol.log.reader import Place, Reader, Truncated
from mirach_protocol.log.surveys import Surveyor
from mirach_protocol.log.topics import REBUILD, Topics

_BATCH = 2048
_RETRY_S = 0.5


class Takeover:
    def __init__(self, topics: Topics, log: Surveyor, model: str) -> None:
        self._surveyor, self._model = log, model
        self._log_id, self._partitions = log.first.topic_id, len(log.first.ends)
        self._reader = Reader(topics.cluster, topics.log, topics.writers)
        self._ledgers: dict[int, Ledger] = {}
        self._ends: dict[int, int] = {}
        self._retry_at_s = 0.0

    @property
    def is_reading(self) -> bool:
        return bool(self._ledgers)

    def close(self) -> None:
        self._reader.close()

    def abandon(self, partitions: Iterable[int]) -> None:
        self._reader.remove(partitions)
        for partition in partitions:
            self._ledgers.pop(partition, None)

    def advance(self, membership: Membership, wanted: set[int]) -> list[tuple[int, Ledger]]:
        """The ledgers that have become complete."""
        if (new := wanted - self._ledgers.keys()) and time.monotonic() > self._retry_at_s:
            if membership.are_settled(new):
                self._begin(new)
            else:
                self._retry_at_s = time.monotonic() + _RETRY_S
        if not self._ledgers:
            return []
        try:
            for message in self._reader.read(_BATCH, 0.005):
                entry = read_entry(message.key(), message.value())
                if isinstance(entry, Progress) and entry.log_id != self._log_id:
                    # From a writer that had yet to notice that the log was created again.
                    self._start_over(message.partition())
                else:
                    self._ledgers[message.partition()].take(entry)
        except Truncated as error:
            self._surveyor.confirm()
            raise InvalidInput(f"{error}; {REBUILD}") from None
        done = [at for at in self._ledgers if self._reader.positions[at] >= self._ends[at]]
        finished = [(partition, self._ledgers[partition]) for partition in done]
        for _, ledger in finished:
            ledger.progress.check(self._partitions, self._model)
        if done:
            self.abandon(done)
        return finished

    def _begin(self, partitions: set[int]) -> None:
        # By now, all that an earlier owner could ever commit lies before these ends.
        ends = self._surveyor.confirm().ends
        for partition in partitions:
            self._start_over(partition)
            self._ends[partition] = ends[partition]
        self._reader.add(dict.fromkeys(partitions, Place()))

    def _start_over(self, partition: int) -> None:
        self._ledgers[partition] = Ledger(partition, Progress(self._log_id, self._partitions, self._model))
