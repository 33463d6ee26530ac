"""Servers in processes of their own. A node's process also times its own `Index`, for comparison."""

import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import pyarrow.compute

from benchmarks.workload import Workload
from mirach import Client, Index, ServiceError
from mirach.index.warming import warm
from mirach_kernels.tables import allocate
from mirach_node.serving.fronts import Fronts
from mirach_node.serving.meters import Meters
from mirach_node.serving.node import Node
from mirach_node.serving.server import Listener, Server, free_port
from mirach_protocol import telemetry

HOST = "127.0.0.1"
SERVER_CORE, CALLER_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
_REPLY_BYTES = 16_000


@dataclass(frozen=True)
class Corpus:
    """An index saved once, so that each node starts in seconds."""

    file: Path
    ads: int
    dim: int
    attributes: dict[str, str]

    @classmethod
    def build(cls, workload: Workload, file: Path, first_id: int = 0) -> "Corpus":
        index = Index(workload.dim, workload.attributes)
        for table in workload.tables():
            index.apply_table(table.set_column(0, "id", pyarrow.compute.add(table["id"], first_id)))
        return cls.save(index, file)

    @classmethod
    def save(cls, index: Index, file: Path) -> "Corpus":
        with index.shard.snapshot() as arrays:
            np.savez(file, **arrays)
        return cls(file, len(index), index.shard.spec.dim, index.attributes)

    def open(self, threads: int | None = None, backend: str = "cpu") -> Index:
        index = Index(self.dim, self.attributes, backend=backend, threads=threads)
        index.shard.restore({name: _aligned(array) for name, array in np.load(self.file).items()})
        return index


def _aligned(array: np.ndarray) -> np.ndarray:
    """On whole cache lines, as a node reads a snapshot."""
    copy = allocate(array.shape, array.dtype)
    copy[...] = array
    return copy


@dataclass(frozen=True)
class Setting:
    large: Corpus
    tiny: Corpus
    requests: list[dict[str, Any]]
    scale: float  # of every duration


class Host:
    """A node, as `mirach serve` would start it, on one core or on all."""

    def __init__(
        self, corpus: Corpus, core: int | None = None, settings: dict | None = None, fronts: int = 0
    ) -> None:
        context, port = multiprocessing.get_context("spawn"), free_port(HOST, 0)
        self.address, (self._pipe, theirs) = f"{HOST}:{port}", context.Pipe()
        self.process = context.Process(
            target=_host, args=(theirs, corpus, port, core, settings or {}, fronts)
        )
        self.process.start()
        theirs.close()

    def __enter__(self) -> "Host":
        self.bare_address = self._pipe.recv()
        wait_until_ready(self.address)
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.close()
        self.process.join()

    def timed(self, method: str, arguments: Sequence[Any]) -> list[float]:
        """The seconds that the node's own `Index` takes for each call."""
        self._pipe.send((method, arguments))
        return self._pipe.recv()

    def prepare_bare(self, requests: Sequence[dict[str, Any]]) -> None:
        """Each call to `bare_address` then runs the next of these, and answers with the seconds it took."""
        self.timed("prepare_bare", requests)

    def resident_mib(self) -> float:
        return resident_mib(self.process.pid)

    def cpu_s(self) -> float:
        """Of the engine's process, without its fronts."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _host(pipe: Connection, corpus: Corpus, port: int, core: int | None, settings: dict, fronts: int) -> None:
    os.environ.update(settings, MIRACH_LOG_LEVEL="error")
    if core is not None:
        pin({core})
    with telemetry.start("mirach-node"):
        index, meters = corpus.open(None if core is None else 1), Meters()
        listener = Listener(port=port, drain_delay_s=0)
        node = Node(index.shard, meters, None, None, listener.max_queued)
        with Fronts(node, meters, listener, fronts) if fronts else Server(node, meters, listener):
            warm(index)
            node.open()
            prepared: deque[dict[str, Any]] = deque()
            methods = {
                "search": index.search,
                "search_many": index.search_many,
                "prepare_bare": prepared.append,
            }
            bare = grpc.server(ThreadPoolExecutor(1))
            search = grpc.unary_unary_rpc_method_handler(
                lambda *_: str(times_of(index.search, [prepared.popleft()])[0]).encode().ljust(_REPLY_BYTES)
            )
            bare.add_registered_method_handlers("bare", {"Search": search})
            bare_port = bare.add_insecure_port(f"{HOST}:0")
            bare.start()
            pipe.send(f"{HOST}:{bare_port}")
            try:
                while True:
                    method, arguments = pipe.recv()
                    pipe.send(times_of(methods[method], arguments))
            except EOFError:
                bare.stop(0)


def resident_mib(pid: int | str) -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def times_of(function: Any, arguments: Sequence[Any]) -> list[float]:
    times = []
    for argument in arguments:
        start = time.perf_counter()
        function(argument)
        times.append(time.perf_counter() - start)
    return times


@contextmanager
def router(*shards: Sequence[Host]) -> Iterator[str]:
    port = free_port(HOST, 0)
    options = [f"--shard={','.join(host.address for host in shard)}" for shard in shards]
    command = [sys.executable, "-m", "mirach", "router", f"--port={port}", "--drain-delay=0", *options]
    with subprocess.Popen(command, env=os.environ | {"MIRACH_LOG_LEVEL": "error"}) as process:
        try:
            wait_until_ready(f"{HOST}:{port}")
            yield f"{HOST}:{port}"
        finally:
            process.terminate()


def wait_until_ready(address: str, timeout_s: float = 60) -> None:
    deadline = time.monotonic() + timeout_s
    with Client(address) as client:
        while time.monotonic() < deadline:
            with suppress(ServiceError):
                if client.stats().ready:
                    return
            time.sleep(0.05)
    raise TimeoutError(f"{address} did not become ready")


def pin(cores: set[int]) -> None:
    """Every thread of this process."""
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


@contextmanager
def pinned(core: int) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    pin({core})
    try:
        yield
    finally:
        pin(before)
