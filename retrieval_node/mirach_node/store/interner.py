"""Gives each distinct key a small number, its handle, for as long as something holds it."""

import secrets
from collections.abc import Iterator

import numpy as np

from mirach_kernels.tables import allocate
from mirach_node.store import hashing
from mirach_node.store.growth import Aside, roomy
from mirach_node.store.hashing import ARENA_LIVE, ARENA_USED, ENTRY, HANDLES, LIVE, NUMBER, SEED, KeyTable
from mirach_node.store.state import State, typed_like
from mirach_protocol.blobs import Blobs

_NO_DATA = np.empty(0, np.uint8)


def number_keys(numbers: np.ndarray) -> Blobs:
    return Blobs(_NO_DATA, np.array(numbers, np.int64), np.full(len(numbers), NUMBER))


class Interner:
    def __init__(self, aside: Aside) -> None:
        self._aside = aside
        self.table = KeyTable(allocate(512, np.int64), allocate(0, ENTRY), _NO_DATA, np.zeros(6, np.int64))
        self.table.counts[SEED] = secrets.randbits(62)  # so that no input can be made to collide

    def __len__(self) -> int:
        return int(self.table.counts[LIVE])

    @property
    def handles(self) -> int:
        """All handles are below this."""
        return int(self.table.counts[HANDLES])

    @property
    def nbytes(self) -> int:
        return self.table.buckets.nbytes + self.handles * ENTRY.itemsize + int(self.table.counts[ARENA_USED])

    def find(self, keys: Blobs) -> np.ndarray:
        """Handles, and -1 for keys that are not here."""
        handles = np.empty(len(keys.starts), np.int64)
        hashing.find(self.table, keys, handles)
        return handles

    def keys(self, handles: np.ndarray) -> Blobs:
        entries = self.table.entries[handles]
        return Blobs(self.table.arena, entries["start"].copy(), entries["length"].astype(np.int64))

    def numbers(self, handles: np.ndarray) -> np.ndarray:
        return self.table.entries["start"][handles]

    def acquire(self, keys: Blobs) -> tuple[np.ndarray, np.ndarray]:
        """Adds a hold for each key. Returns the handles, and the places in `keys` that were new."""
        self._make_room(keys)
        handles, created = np.empty((2, len(keys.starts)), np.int64)
        return handles, created[: hashing.acquire(self.table, keys, handles, created)]

    def drop(self, handles: np.ndarray) -> np.ndarray:
        """Takes a hold from each handle. Returns those now unheld, which the caller must `erase`."""
        unheld = np.empty(len(handles), np.int64)
        return unheld[: hashing.drop_holds(self.table, handles.astype(np.int64), unheld)]

    def erase(self, unheld: np.ndarray) -> None:
        hashing.erase(self.table, unheld)

    def release(self, handles: np.ndarray) -> np.ndarray:
        self.erase(unheld := self.drop(handles))
        return unheld

    def in_slices(self, handles: np.ndarray) -> Iterator[np.ndarray]:
        """Each with about a megabyte of keys. Searches get a turn between them."""
        if not len(handles):
            return
        megabytes = self.table.entries["length"][handles].cumsum() >> 20
        parts = np.split(handles, np.flatnonzero(np.diff(megabytes)) + 1) if megabytes[-1] else [handles]
        for number, part in enumerate(parts):
            if number:
                self._aside(lambda: None)
            yield part

    def save(self) -> State:
        table = self.table
        entries, arena = table.entries[: self.handles], table.arena[: table.counts[ARENA_USED]]
        return table._replace(entries=entries, arena=arena)._asdict()

    def load(self, state: State) -> None:
        self.table = typed_like(self.table, state)

    def _make_room(self, keys: Blobs) -> None:
        table, count, size = self.table, len(keys.starts), int(keys.lengths.sum()) + len(keys.starts)
        _, live, _, used, _, _ = table.counts.tolist()
        crowded = 4 * (live + count) > 3 * len(table.buckets)
        if crowded or live + count > len(table.entries) or used + size > len(table.arena):
            self.table = self._aside(lambda: self._copy(live + count, size))
        elif 2 * table.counts[ARENA_LIVE] + 65_536 + 16 * self.handles < used:
            self.table = self._aside(lambda: self._copy(live + count, size))

    def _copy(self, keys: int, more_bytes: int) -> KeyTable:
        old = self.table
        wanted = 1 << (keys * 4 // 3).bit_length()
        new = KeyTable(
            allocate(wanted, np.int64) if wanted > len(old.buckets) else old.buckets,
            allocate(roomy(max(keys, self.handles)), ENTRY),
            allocate(roomy(int(old.counts[ARENA_LIVE]) + more_bytes + self.handles), np.uint8),
            old.counts.copy(),
        )
        hashing.copy_table(old, new)
        return new
