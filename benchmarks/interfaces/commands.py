"""The `mirach` command as users run it, and the files that it reads."""

import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.serving.hosts import HOST, wait_until_ready
from mirach_node.serving.server import free_port

ENCODER = msgspec.json.Encoder(enc_hook=lambda array: array.tolist())


def mirach(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "mirach", *map(str, arguments)]


class Running(NamedTuple):
    address: str
    pid: int


@contextmanager
def server(*arguments: object) -> Iterator[Running]:
    """`mirach serve` or `mirach router`, once it is ready."""
    port = free_port(HOST, 0)
    command = mirach(*arguments, "--port", port, "--drain-delay", 0)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until_ready(f"{HOST}:{port}", 300)
            yield Running(f"{HOST}:{port}", process.pid)
        finally:
            process.terminate()


@contextmanager
def piped(*arguments: object) -> Iterator[Callable[[bytes], bytes]]:
    """Asks a command that reads requests from standard input, one line at a time."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(mirach(*arguments, "-", "--json"), **pipes) as process:

        def ask(line: bytes) -> bytes:
            process.stdin.write(line)
            process.stdin.flush()
            reply = process.stdout.readline()
            if not reply or reply.startswith(b'{"error"'):
                raise AssertionError(f"the command failed: {reply!r}")
            return reply

        yield ask


def write_lines(file: Path, objects: Iterable[Any]) -> Path:
    with file.open("wb") as out:
        out.writelines(ENCODER.encode(each) + b"\n" for each in objects)
    return file


def write_parquet(file: Path, tables: Iterable[pa.Table]) -> Path:
    pq.write_table(pa.concat_tables(tables), file, row_group_size=50_000)
    return file
