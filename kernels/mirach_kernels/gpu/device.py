"""The card, or Triton's interpreter in its place: launches and copies."""

import contextlib
import importlib.util
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mirach_kernels.backend import BackendUnavailable, DeviceFull
from mirach_kernels.gpu.settings import INTERPRETED, Settings

_OLDEST_CARD = (8, 0)
_ALIGNMENT = 128
_TYPES = {np.dtype(name): getattr(torch, name) for name in ("int8", "uint8", "int32", "int64", "float64")}
_LAUNCHING = threading.Lock()  # the interpreter keeps its state in globals


class Device:
    def __init__(self, place: torch.device, name: str, processors: int, settings: Settings) -> None:
        self.place, self.name, self.processors, self.settings = place, name, processors, settings
        self.is_card = place.type == "cuda"

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        with _LAUNCHING, np.errstate(all="ignore"):
            kernel[grid](*arguments, **constants)

    def tile(self, setting: int, needed: int) -> int:
        """A card keeps to one size, since each is compiled. The interpreter takes no more than it needs."""
        return setting if self.is_card else min(setting, power_of_two(needed))

    def empty(self, shape: int | tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.place)

    def zeros(self, shape: int | tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.place)

    def upload(self, *arrays: np.ndarray) -> list[torch.Tensor]:
        """Flat, in one copy from pinned memory, which does not wait for the card."""
        starts = [0]
        for array in arrays:
            starts.append(starts[-1] + (array.nbytes // _ALIGNMENT + 1) * _ALIGNMENT)
        staged = torch.empty(starts[-1], dtype=torch.uint8, pin_memory=self.is_card)
        memory = staged.numpy()
        for array, start in zip(arrays, starts, strict=False):
            memory[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        sent = staged.to(self.place, non_blocking=True)
        return [
            sent[start : start + max(array.nbytes, 8)].view(_TYPES[array.dtype])
            for array, start in zip(arrays, starts, strict=False)
        ]

    def download(self, tensor: torch.Tensor) -> np.ndarray:
        """Waits for all that was launched before it."""
        return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=self.is_card).copy_(tensor).numpy()

    def wait(self) -> None:
        torch.get_device_module(self.place).synchronize(self.place)

    @contextlib.contextmanager
    def working_on(self, job: str) -> Iterator[None]:
        """Makes this the thread's current card, and names the job if its memory runs out."""
        try:
            with torch.cuda.device(self.place.index if self.is_card else -1):
                yield
        except torch.OutOfMemoryError as error:
            raise DeviceFull(
                f"{self.name} has no memory left for {job}; "
                "free some of its memory, or spread the ads over more shards"
            ) from error


def open_device() -> Device:
    """Triton is imported last, since it reads TRITON_INTERPRET only once."""
    if importlib.util.find_spec("triton") is None:
        raise ModuleNotFoundError("No module named 'triton'")
    interpreting = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
    device = Device(torch.device("cpu"), "Triton's interpreter", 1, INTERPRETED) if interpreting else _card()
    import triton

    if isinstance(triton.language.sum, triton.JITFunction) == interpreting:
        raise BackendUnavailable("backend 'gpu': set TRITON_INTERPRET before Triton is first imported")
    return device


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def _card() -> Device:
    if torch.version.cuda is None or not torch.cuda.is_available():
        cause = "no NVIDIA card is visible" if torch.version.cuda else "this torch was built without CUDA"
        raise BackendUnavailable(
            f"backend 'gpu': {cause}; it needs a card, its driver and a CUDA build of torch. "
            "Use backend 'cpu', or set TRITON_INTERPRET=1 to run the GPU kernels slowly without a card"
        )
    try:
        number = torch.cuda.current_device()
        card = torch.cuda.get_device_properties(number)
    except RuntimeError as error:
        raise BackendUnavailable(f"backend 'gpu': CUDA did not start ({error}); use backend 'cpu'") from error
    if (card.major, card.minor) < _OLDEST_CARD:
        raise BackendUnavailable(
            f"backend 'gpu': {card.name} is not supported: its compute capability is "
            f"{card.major}.{card.minor}, and the kernels need 8.0 (Ampere) or later; use backend 'cpu'"
        )
    return Device(torch.device("cuda", number), card.name, card.multi_processor_count, Settings())
