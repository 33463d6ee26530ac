"""The buffers that all of an index's searches use in turn, and the recordings that point into them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from mirach_kernels.gpu.device import Device, Layout, power_of_two

MOST_RECORDINGS = 128
Recorded = TypeVar("Recorded")


class Mirrored(NamedTuple):
    """Arrays that lie alike in pinned memory and on the device, so that one copy moves them all."""

    arrays: list[np.ndarray]
    tensors: list[torch.Tensor]
    on_host: torch.Tensor
    on_device: torch.Tensor


class Workspace:
    """A buffer is as large as the largest search has needed. Its contents mean nothing between searches."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._buffers: dict[str, torch.Tensor] = {}
        self.recordings: OrderedDict[Hashable, Any] = OrderedDict()  # the most recently used is last

    def recording(self, shape: Hashable, record: Callable[[], Recorded]) -> Recorded:
        found = self.recordings.pop(shape, None) or record()
        self.recordings[shape] = found
        if len(self.recordings) > MOST_RECORDINGS:
            self.recordings.popitem(last=False)
        return found

    def forget(self) -> None:
        """Before any tensor that a search reads is replaced, since a graph knows only its address."""
        self.recordings.clear()

    def release(self) -> None:
        self.forget()
        self._buffers.clear()

    def buffer(self, name: str, count: int, dtype: torch.dtype, is_pinned: bool = False) -> torch.Tensor:
        """Of `count` elements or more."""
        if name not in self._buffers or self._buffers[name].numel() < count:
            self.forget()
            self._buffers.pop(name, None)  # frees its memory first
            allocate = self._device.pinned if is_pinned else self._device.empty
            self._buffers[name] = allocate(power_of_two(count), dtype)
        return self._buffers[name]

    def mirrored(self, name: str, parts: Sequence[tuple[int, np.dtype]]) -> Mirrored:
        layout = Layout(parts)
        on_host = self.buffer(f"pinned {name}", layout.nbytes, torch.uint8, is_pinned=True)[: layout.nbytes]
        on_device = self.buffer(name, layout.nbytes, torch.uint8)[: layout.nbytes]
        return Mirrored(layout.arrays(on_host), layout.tensors(on_device), on_host, on_device)
