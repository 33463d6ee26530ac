"""Reading JSON and Parquet files. A bad line is reported as `FILE:LINE: reason`, and skipped."""

import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from mirach_indexer.files import Decode, read_objects
from mirach_protocol.errors import InvalidInput

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

    from mirach.index import Index

_PARQUET_MAGIC = b"PAR1"
_SMALL_FILE_BYTES = 1 << 20
_RECORDS_PER_REPORT = 16_384


class Problems:
    """Prints problems as they come, and remembers that there were some."""

    def __init__(self) -> None:
        self.count = 0

    def report(self, file: str, line: int, reason: object) -> None:
        self.count += 1
        say(f"{file}:{line}: {reason}")

    def exit(self) -> None:
        click.get_current_context().exit(int(self.count > 0))


def announce_compiling() -> None:
    """Explains the pause, if there is one."""
    from numba.core import event

    class Notice(event.Listener):
        given = False

        def on_start(self, _: object) -> None:
            if not self.given:
                self.given = True
                say("Compiling for this processor. Later runs skip this.")

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", Notice())


def load(index: "Index", files: Iterable[str], problems: Problems) -> None:
    for file in files:
        with progress(file, "records") as bar:
            (_load_parquet if is_parquet(file) else _load_json)(index, file, problems, bar)
            if bar.n == 0:
                say(f"{file}: has no records")


def progress(file: str, unit: str) -> tqdm:
    """Shows only if the work is long, and in a log only now and then."""
    is_small = os.path.isfile(file) and os.path.getsize(file) < _SMALL_FILE_BYTES  # any delay is compiling
    style: dict[str, Any] = {"unit": f" {unit}", "unit_scale": True, "delay": math.inf if is_small else 2}
    if not sys.stderr.isatty():
        style |= {"mininterval": 5, "bar_format": "{desc}: {n_fmt}{unit}, {rate_fmt}\n"}
    return tqdm(desc=file, **style)


def say(line: str) -> None:
    """On standard error."""
    click.echo(f"\r\x1b[K{line}" if sys.stderr.isatty() else line, err=True)  # over the progress bar


def is_parquet(file: str) -> bool:
    if not os.path.isfile(file):  # a pipe can be read only once
        return False
    with open(file, "rb") as data:
        return data.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC


def objects_in(file: str, decode: Decode | None = None) -> Iterator[tuple[int, object]]:
    """(line, value or InvalidInput) for a JSON file, or for standard input if the name is `-`."""
    # Bytes that are not UTF-8 become lone surrogates, which reject their own object and no other.
    with click.open_file(file, encoding="utf-8-sig", errors="surrogateescape") as text:
        yield from read_objects(text, decode)


def in_parts(found: Iterator[tuple[int, Any]]) -> Iterator[tuple[Iterator[Any], list[int]]]:
    """Each part's values, read as they are taken, and a list that gains their line numbers meanwhile."""

    def values(part: Iterable[tuple[int, Any]], lines: list[int]) -> Iterator[Any]:
        for line, value in part:
            lines.append(line)
            yield value

    for first in found:
        lines: list[int] = []
        yield values(chain([first], islice(found, _RECORDS_PER_REPORT - 1)), lines), lines


def _load_json(index: "Index", file: str, problems: Problems, bar: tqdm) -> None:
    for records, lines in in_parts(objects_in(file)):
        for rejection in index.apply(records).rejected:
            problems.report(file, lines[rejection.position], rejection.reason)
        bar.update(len(lines))


def _load_parquet(index: "Index", file: str, problems: Problems, bar: tqdm) -> None:
    with open_parquet(file) as parquet:
        bar.total, done = parquet.metadata.num_rows, 0
        for batch in parquet.iter_batches(_RECORDS_PER_REPORT):
            for rejection in index.apply_table(batch).rejected:
                problems.report(file, done + rejection.position + 1, rejection.reason)
            done += len(batch)
            bar.update(len(batch))


@contextmanager
def open_parquet(file: str) -> Iterator["ParquetFile"]:
    """A fault in reading it is an InvalidInput that names the file."""
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20) as parquet:
            yield parquet
    except (InvalidInput, pyarrow.ArrowException, OSError) as error:
        raise InvalidInput(f"{file}: {error}") from None
