"""Fills partitions from another generation's log, a step at a time, while the others go on.

Each is marked partial first. Its last write is the source's own `progress`, from which it goes on in the
sorted topic. After a kill it is read again from the start, but contents that are stored are not made again.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from msgspec.structs import replace

from mirach_indexer.service.filling.copies import Copy
from mirach_indexer.service.judging.encoding import Encoding
from mirach_indexer.service.judging.ledger import Ledger, Write
from mirach_indexer.service.metrics import LAG
from mirach_protocol.errors import InvalidInput
from mirach_protocol.log.entries import RECORD_HEADER, Entry, Erased, Progress, Row, Schema, read_entry
from mirach_protocol.log.reader import Place, Reader, Truncated
from mirach_protocol.log.surveys import Missing, Surveyor
from mirach_protocol.log.topics import Topics

# Compaction drops a row for a later one, so a copy is whole only at a recent end of the source.
_RECENT_S = 5
_SURVEY_INTERVAL_S = 0.5
_log = logging.getLogger("mirach.indexer")


class Fill(ExitStack):
    """`learn` hears of the source's attributes and labels."""

    def __init__(
        self, source: Topics, encoding: Encoding, accept_partial: bool, learn: Callable[[Schema], None]
    ) -> None:
        super().__init__()
        self._encoding = encoding
        self.source, self._accept_partial, self._learn = source, accept_partial, learn
        self._surveyor = self.enter_context(Surveyor(source.cluster, source.log, _SURVEY_INTERVAL_S))
        self._reader = self.enter_context(Reader(source.cluster, source.log, source.writers))
        self.copies: dict[int, Copy] = {}
        self._boundaries: dict[int, Progress] = {}  # where nothing has been read after it
        self._closings: dict[int, Iterator[list[Write]]] = {}  # of those that are read

    def add(self, partition: int, ledger: Ledger) -> None:
        self.copies[partition] = Copy(partition, ledger)
        self._reader.add({partition: Place()})

    def abandon(self, partitions: Iterable[int]) -> None:
        self._reader.remove(partitions)
        for partition in partitions:
            self.copies.pop(partition, None)
            self._boundaries.pop(partition, None)
            self._closings.pop(partition, None)

    def step(self) -> tuple[list[Write], dict[int, Progress], set[int]]:
        """Writes, the progresses that end them, and the partitions that they complete.

        Commit them, or abandon their partitions, before the next step.
        """
        if unmarked := [at for at, copy in self.copies.items() if not copy.ledger.progress.is_partial]:
            return [], {at: self._partial(at) for at in unmarked}, set()
        writes: list[Write] = []
        done = set()
        for partition, closing in self._closings.items():
            if len(writes) < self._encoding.batch_size:
                writes += (last := next(closing, []))
                done |= set() if last else {partition}
        if self._reader.positions:
            writes += self._read()
        self._encoding.revise(writes, {at: copy.ledger for at, copy in self.copies.items()})
        progresses = {at: self._partial(at) for at in {write.partition for write in writes}}
        return writes, progresses | {at: self._whole(at) for at in done}, done

    def _read(self) -> list[Write]:
        if isinstance(self._surveyor.fault, Missing):
            raise ConnectionError(f"topic {self.source.log} was deleted while it was being copied")
        LAG.set(self._surveyor.latest().lag(self._reader.positions), {"stage": "fill"})
        by_partition: dict[int, list[Any]] = {partition: [] for partition in self._reader.positions}
        try:
            for message in self._reader.read(self._encoding.batch_size, 0.02):
                by_partition[message.partition()].append(message)
        except Truncated as error:
            self._surveyor.confirm()
            raise InvalidInput(f"{error}, so it cannot fill a generation; delete it") from None
        return [write for each in by_partition.items() for write in self._copy(*each)]

    def _copy(self, partition: int, messages: list[Any]) -> list[Write]:
        passed = self._surveyor.passed({partition: self._reader.positions[partition]})
        is_at_end = passed is not None and time.time() - passed.at_s < _RECENT_S
        entries: list[Any] = [read_entry(message.key(), message.value()) for message in messages]
        ends = [at + 1 for at, entry in enumerate(entries) if self._is_boundary(entry)]
        rows = []
        for entry, message in zip(
            entries[: ends[-1] if is_at_end and ends else None], messages, strict=False
        ):
            if isinstance(entry, Row | Erased):
                rows.append((entry, dict(message.headers() or ()).get(RECORD_HEADER)))
                # A damaged row, or a foreign message, belongs to no transaction.
                if isinstance(entry, Erased) or entry.written_s:
                    self._boundaries.pop(partition, None)
            elif isinstance(entry, Schema):
                self._learn(entry)
            elif self._is_boundary(entry):
                self._boundaries[partition] = entry
        writes = self.copies[partition].take(rows, self._encoding)
        if is_at_end and partition in self._boundaries:
            self._reader.remove([partition])
            check = partial(self._check, partition)
            self._closings[partition] = self.copies[partition].closing(
                self._encoding.batch_size, self._encoding, check
            )
        return writes

    def _is_boundary(self, entry: Entry) -> bool:
        return isinstance(entry, Progress) and entry.log_id == self._surveyor.first.topic_id

    def _partial(self, partition: int) -> Progress:
        own = self.copies[partition].ledger.progress
        return Progress(own.log_id, own.partitions, own.model, is_partial=True)

    def _whole(self, partition: int) -> Progress:
        own = self.copies[partition].ledger.progress
        return replace(self._boundaries[partition], log_id=own.log_id, model=own.model)

    def _check(self, partition: int, losses: Mapping[int, str]) -> None:
        if not losses:
            return
        model, number = self.copies[partition].ledger.progress.model, min(losses)
        encoder = f"model {model}" if model else "an index without a model"
        loss = (
            f"{encoder} cannot encode {len(losses):,} of the ads in partition {partition} of "
            f"{self.source.log}, such as ad {number}: {losses[number]}"
        )
        if not self._accept_partial:
            raise InvalidInput(f"{loss}; publish them again, or leave them out with --accept-partial")
        _log.warning("%s; they are left out", loss)
