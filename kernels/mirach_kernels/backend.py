"""The one interface of all devices."""

import contextlib
import ctypes
import shlex
import sys
from typing import Protocol

from mirach_kernels.batch import Batch, Ranking
from mirach_kernels.tables import Changes, Tables

BACKENDS = ("auto", "cpu", "gpu", "reference")


class BackendUnavailable(RuntimeError):
    """The backend that was asked for cannot run here. The message says why."""


class DeviceFull(MemoryError):
    """The card has no room for the index, an update or a search."""


class Backend(Protocol):
    name: str

    def reserve(self, ads: int) -> None:
        """Called before a write, while searches run. Raises DeviceFull if this many new ads would not fit."""

    def update(self, tables: Tables, changes: Changes) -> None:
        """Called after the tables are written, while no search runs."""

    def search(self, batch: Batch) -> list[Ranking]:
        """One ranking for each path. Many threads may search at once."""


def open_backend(name: str, threads: int | None = None) -> Backend:
    if name not in BACKENDS:
        raise ValueError(f"unknown backend {name!r}; expected one of {', '.join(BACKENDS)}")
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise ValueError(f"threads: expected 1 or more, got {threads!r}")
    if name == "reference":
        from mirach_kernels.reference import ReferenceBackend

        return ReferenceBackend()
    if name == "gpu":
        return _open_gpu(allow_interpreter=True)
    if name == "auto" and has_nvidia_driver():
        with contextlib.suppress(BackendUnavailable):
            return _open_gpu(allow_interpreter=False)
    from mirach_kernels.cpu.backend import CpuBackend

    return CpuBackend(threads)


def has_nvidia_driver() -> bool:
    """Answers without torch, which takes seconds to import."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _open_gpu(allow_interpreter: bool) -> Backend:
    try:
        from mirach_kernels.gpu.device import open_device

        device = open_device()
    except (ImportError, OSError) as error:
        raise BackendUnavailable(
            f"backend 'gpu' needs torch and Triton, on Linux ({error}); "
            f"use backend 'cpu', or run: {shlex.quote(sys.executable)} -m pip install 'mirach[gpu]'"
        ) from error
    if not (device.is_card or allow_interpreter):
        raise BackendUnavailable("the interpreter is slower than the CPU backend")
    from mirach_kernels.gpu.backend import GpuBackend

    return GpuBackend(device)
