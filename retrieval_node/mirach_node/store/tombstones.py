"""The versions of things that are not stored, remembered for a while so that older records stay stale."""

from collections.abc import Callable

import numpy as np

from mirach_node.store.growth import Aside, with_room
from mirach_node.store.interner import Interner, number_keys
from mirach_node.store.state import State
from mirach_protocol.scalars import ABSENT

_TOMBSTONE = np.dtype([("version", "i8"), ("expires_s", "f8")])


class Tombstones:
    def __init__(self, retention_s: float, clock: Callable[[], float], aside: Aside) -> None:
        self._retention_s, self._clock, self._aside = retention_s, clock, aside
        self._ids = Interner(aside)
        self._stones = np.zeros(1, _TOMBSTONE)
        self._sweep_at = 1024

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def nbytes(self) -> int:
        return self._ids.nbytes + self._ids.handles * _TOMBSTONE.itemsize

    def versions(self, ids: np.ndarray) -> np.ndarray:
        if not len(self._ids):
            return np.full(len(ids), ABSENT)
        handles = self._ids.find(number_keys(ids))
        stones = self._stones[handles]
        return np.where((handles >= 0) & (stones["expires_s"] > self._clock()), stones["version"], ABSENT)

    def remember(self, ids: np.ndarray, versions: np.ndarray) -> None:
        """The ids are distinct."""
        ids, versions = ids[versions != ABSENT], versions[versions != ABSENT]
        if not len(ids):
            return
        if len(self._ids) >= self._sweep_at:
            self._sweep()
        self._stones = with_room(self._stones, len(self._ids) + len(ids), self._ids.handles, self._aside)
        handles, created = self._ids.acquire(number_keys(ids))
        self._ids.drop(np.delete(handles, created))  # one hold each
        self._stones["version"][handles] = versions
        self._stones["expires_s"][handles] = self._clock() + self._retention_s

    def renew(self, ids: np.ndarray, is_lasting: np.ndarray) -> None:
        """Those that are remembered start their time again, or stay until they are renewed."""
        known = self.versions(ids) != ABSENT
        expiries_s = np.where(is_lasting[known], np.inf, self._clock() + self._retention_s)
        self._stones["expires_s"][self._ids.find(number_keys(ids[known]))] = expiries_s

    def save(self) -> State:
        return {"ids": self._ids.save(), "stones": self._stones[: max(1, self._ids.handles)]}

    def load(self, state: State) -> None:
        self._ids.load(state["ids"])
        self._stones = state["stones"].view(_TOMBSTONE)

    def _sweep(self) -> None:
        used = self._ids.handles
        expired = (self._stones["expires_s"][:used] <= self._clock()) & (
            self._ids.table.entries["holds"][:used] > 0
        )
        self._ids.release(np.flatnonzero(expired))
        self._sweep_at = 1024 + len(self._ids) * 5 // 4
