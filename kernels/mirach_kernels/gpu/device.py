"""The card, or Triton's interpreter in its place: launches, copies and graphs."""

import contextlib
import functools
import importlib.util
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from mirach_kernels.backend import BackendUnavailable, DeviceFull
from mirach_kernels.gpu.settings import INTERPRETED, Settings

_OLDEST_CARD = (8, 0)
_ALIGNMENT = 128
_LAUNCHING = threading.Lock()  # the interpreter keeps its state in globals
_CAPTURING = threading.Lock()  # torch allows a process one capture at a time
_log = logging.getLogger(__name__)

Step = Callable[[], Any]  # puts work on the current stream; it neither allocates nor waits


class Layout:
    """Flat arrays, given by their sizes and types, one after another in bytes. None is left empty."""

    def __init__(self, parts: Sequence[tuple[int, np.dtype]]) -> None:
        self._parts, self.nbytes = [], 0
        for size, dtype in parts:
            nbytes = max(size, 1) * dtype.itemsize
            self._parts.append((slice(self.nbytes, self.nbytes + nbytes), dtype))
            self.nbytes += nbytes + -nbytes % _ALIGNMENT

    def arrays(self, on_host: torch.Tensor) -> list[np.ndarray]:
        memory = on_host.numpy()
        return [memory[part].view(dtype) for part, dtype in self._parts]

    def tensors(self, memory: torch.Tensor) -> list[torch.Tensor]:
        return [memory[part].view(torch_type(dtype)) for part, dtype in self._parts]


class Device:
    def __init__(self, place: torch.device, name: str, processors: int, settings: Settings) -> None:
        self.place, self.name, self.processors, self.settings = place, name, processors, settings
        self.is_card = place.type == "cuda"
        self.capture_failure: str | None = None

    def step(self, kernel: Any, programs: int, *arguments: Any, **constants: Any) -> Step:
        return lambda: self.launch(kernel, (programs,), *arguments, **constants)

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        with _LAUNCHING, np.errstate(all="ignore"):
            kernel[grid](*arguments, **constants)

    def tile(self, setting: int, needed: int) -> int:
        """A card keeps to one size, since each is compiled. The interpreter takes no more than it needs."""
        return setting if self.is_card else min(setting, power_of_two(needed))

    def capture(self, steps: Sequence[Step]) -> Step | None:
        """One step that replays these, which must have run before. None if there are no graphs here."""
        if not self.is_card or self.capture_failure:
            return None
        try:
            # Not `torch.cuda.graph`, which waits for the whole card and empties torch's caches.
            with _CAPTURING, torch.cuda.stream(self._capture_stream):
                graph = torch.cuda.CUDAGraph()
                # Other threads may allocate and wait meanwhile, and the collector may free memory here.
                graph.capture_begin(capture_error_mode="relaxed")
                try:
                    for step in steps:
                        step()
                finally:
                    graph.capture_end()
        except RuntimeError as error:
            self.capture_failure = str(error)
            _log.warning("%s: no CUDA graph was captured, so searches will be slower: %s", self.name, error)
            return None
        return graph.replay

    @functools.cached_property
    def _capture_stream(self) -> torch.cuda.Stream:
        """The default stream cannot be captured."""
        return torch.cuda.Stream(self.place)

    def empty(self, shape: int | tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.place)

    def zeros(self, shape: int | tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.place)

    def pinned(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(count, dtype=dtype, device="cpu", pin_memory=self.is_card)

    def upload(self, *arrays: np.ndarray) -> list[torch.Tensor]:
        """Flat, in one copy from pinned memory, which does not wait for the card."""
        layout = Layout([(array.size, array.dtype) for array in arrays])
        staged = self.pinned(layout.nbytes, torch.uint8)
        for target, array in zip(layout.arrays(staged), arrays, strict=True):
            target[: array.size] = array.ravel()
        return layout.tensors(staged.to(self.place, non_blocking=True))

    def download(self, tensor: torch.Tensor) -> np.ndarray:
        """Of a flat tensor. Waits for all that was launched before it."""
        return self.pinned(len(tensor), tensor.dtype).copy_(tensor).numpy()

    def wait(self) -> None:
        """For this thread's stream alone: waiting for the whole card would break another thread's capture."""
        if self.is_card:
            torch.cuda.current_stream(self.place).synchronize()

    @contextlib.contextmanager
    def working_on(self, job: str) -> Iterator[None]:
        """Makes this the thread's current card, and names the job if its memory runs out."""
        try:
            # Buffers that were made in a caller's inference mode could not be written outside it.
            with torch.cuda.device(self.place.index if self.is_card else -1), torch.inference_mode(False):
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


@functools.cache
def torch_type(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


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
