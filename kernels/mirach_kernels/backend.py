"""The one interface of all devices."""

from typing import Protocol

from mirach_kernels.batch import Batch, Ranking
from mirach_kernels.tables import Changes, Tables

BACKENDS = ("auto", "cpu", "gpu", "reference")


class BackendUnavailable(RuntimeError):
    """The backend that was asked for cannot run here. The message says why."""


class Backend(Protocol):
    name: str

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
    from mirach_kernels.cpu.backend import CpuBackend

    return CpuBackend(threads)
