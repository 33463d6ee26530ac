"""The tables' copy on the device.

Records are rows of words, in the layout that `tables` gives them. Vectors are signed, and padded with zeros
to a multiple of 16 bytes. The pools' rows stay on the host, where programs are scheduled.

A tensor grows by a copy on the device, whatever the host does with its own array.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from mirach_kernels.gpu.device import Device, torch_type
from mirach_kernels.tables import CHUNK_WORDS, PAGE_SLOTS, SEGMENT_ITEMS, VECTOR_OFFSET, Changes, Tables

_COPY_BYTES = 1 << 25  # at once
_NO_ROWS = np.empty(0, np.int64)


class Ads(NamedTuple):
    vectors: torch.Tensor
    scoring: torch.Tensor
    ids: torch.Tensor
    expressions: torch.Tensor
    controls: torch.Tensor
    flights: torch.Tensor
    pages: torch.Tensor
    campaigns: torch.Tensor


_BY_SLOT = set(Ads._fields) - {"pages", "campaigns"}
_WORDS = dict.fromkeys(Ads._fields, "int64") | {"vectors": "int8", "expressions": "uint8"}
_WORDS |= dict.fromkeys(("controls", "targeting_pool", "label_pool"), "int32")


class Resident:
    vector_type: np.dtype = np.dtype(np.int8)

    def __init__(self, device: Device, before_moving: Callable[[], None]) -> None:
        self._device, self._before_moving = device, before_moving
        self._tensors: dict[str, torch.Tensor] = {}
        self._sources: dict[str, np.ndarray] = {}  # the arrays that the tensors are up to date with
        self._used: dict[str, int] = {}

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors.values())

    def reserve(self, ads: int) -> None:
        """Makes room for the ads, and sees that the pools could double and unused columns come into use."""
        opened = min(ads, self._used["pages"]) + ads // SEGMENT_ITEMS  # pages that they may leave part empty
        pages = self._used["pages"] + ads // PAGE_SLOTS + opened + 1
        for name in self._sources.keys() & _BY_SLOT:
            self._make_room(name, pages * PAGE_SLOTS)
        self._make_room("pages", pages)
        unused = sum(self._tensors[name][0].nbytes for name in _BY_SLOT - self._sources.keys())
        pools = self.pool(False).nbytes + self.pool(True).nbytes
        self._device.empty(pools + unused * pages * PAGE_SLOTS, torch.uint8)  # torch keeps it for later

    def update(self, tables: Tables, changes: Changes) -> None:
        """If this fails, the next update copies everything."""
        sources, self._sources = {} if changes.is_first else self._sources, {}
        slots, copied = tables.page_count * PAGE_SLOTS, {}
        parts = dict.fromkeys(("vectors", "scoring", "ids", "expressions"), (slots, changes.slots))
        parts["pages"] = tables.page_count, np.unique(changes.slots // PAGE_SLOTS)
        parts["campaigns"] = tables.campaign_count, changes.campaigns
        if tables.has_controls:
            parts["controls"] = slots, changes.slots
            written = changes.slots if sources else slice(slots)
            if "flights" in sources or tables.controls["has_flight"][written].any():
                parts["flights"] = slots, changes.slots
        for name, chunks in (
            ("targeting_pool", changes.targeting_chunks),
            ("label_pool", changes.label_chunks),
        ):
            parts[name] = len(getattr(tables, name)) // CHUNK_WORDS, chunks

        for name in _WORDS:
            array, (used, changed) = getattr(tables, name), parts.get(name, (0, _NO_ROWS))
            if name in parts:
                copied[name] = array
            elif name in self._tensors:
                continue
            is_whole = not sources or (name.endswith("pool") and sources[name] is not array)
            if is_whole or name not in sources:  # a column that comes into use was empty until now
                self._clear(name, array, used)
            if is_whole or len(changed) or used != self._used[name]:
                self._copy(tables, name, used, None if is_whole else changed)
        self._device.wait()  # a search may use another stream
        self.tables, self._sources = tables, copied
        self.width = self._tensors["vectors"].shape[1]

    @property
    def is_current(self) -> bool:
        return bool(self._sources)

    @property
    def ads(self) -> Ads:
        return Ads(*[self._tensors[name] for name in Ads._fields])

    def pool(self, on_labels: bool) -> torch.Tensor:
        return self._tensors["label_pool" if on_labels else "targeting_pool"]

    def read_vectors(self, tables: Tables, slots: slice | np.ndarray) -> np.ndarray:
        return (tables.vectors[slots] ^ VECTOR_OFFSET).view(np.int8)

    def _clear(self, name: str, array: np.ndarray, rows: int) -> None:
        self._used[name] = 0
        if name in self._tensors and rows <= len(self._tensors[name]):
            self._tensors[name].zero_()
            return
        width, word = _as_rows(name, array).shape[1], np.dtype(_WORDS[name])
        if name == "vectors":
            width, word = -(-width // 16) * 16, self.vector_type
        self._before_moving()
        self._tensors[name] = self._device.zeros((1, width), torch_type(word))  # frees the old memory first

    def _copy(self, tables: Tables, name: str, used: int, changed: np.ndarray | None) -> None:
        self._make_room(name, used)
        rows = _as_rows(name, getattr(tables, name))
        self._used[name], target = used, self._tensors[name][:, : rows.shape[1]]
        if changed is None and name.endswith("pool"):
            used = int(np.flatnonzero(rows.any(axis=1)).max(initial=-1)) + 1
        step = _COPY_BYTES // (rows.shape[1] * rows.itemsize)
        for first in range(0, used if changed is None else len(changed), step):
            places = slice(first, min(first + step, used)) if changed is None else changed[first:][:step]
            values = self.read_vectors(tables, places) if name == "vectors" else rows[places]
            if isinstance(places, slice):
                target[places] = self._device.upload(values)[0].view(values.shape)
            else:  # a place may repeat, but only with the same value
                sent, where = self._device.upload(values, places.astype(np.int64))
                target.index_copy_(0, where, sent.view(values.shape))

    def _make_room(self, name: str, rows: int) -> None:
        old, used = self._tensors[name], self._used[name]
        if rows > len(old):
            # The card's memory is scarce, and its copies are quick. A pool comes with room of its own.
            spare = 0 if name.endswith("pool") else rows // 8
            new = self._device.zeros((rows + spare, old.shape[1]), old.dtype)
            new[:used] = old[:used]
            self._device.wait()  # the next search may use another stream
            self._before_moving()
            self._tensors[name] = new


def _as_rows(name: str, array: np.ndarray) -> np.ndarray:
    word = _WORDS[name]
    row_bytes = array.itemsize * (CHUNK_WORDS if name.endswith("pool") else math.prod(array.shape[1:]))
    return array.reshape(-1).view(word).reshape(-1, row_bytes // np.dtype(word).itemsize)
