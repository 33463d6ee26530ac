"""The options and files that commands share. A bad line is reported as `FILE:LINE: reason`, and skipped."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

import click
from tqdm import tqdm

from mirach_indexer.files import Decode, open_text, read_objects
from mirach_kernels.backend import BACKENDS
from mirach_protocol.errors import InvalidInput

if TYPE_CHECKING:
    from mirach.cli._users import UserSources
    from mirach.index import Index

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)
_PARQUET_MAGIC = b"PAR1"
_SMALL_FILE_BYTES = 1 << 20
_RECORDS_PER_REPORT = 16_384


def index_options(command: Command) -> Command:
    """Gives a command `spec_file`, `ad_files`, `backend` and `threads`, for `open_index` and `load`."""
    for option in (
        click.option("--threads", type=click.IntRange(1), help="CPU threads for one search.  [default: all]"),
        click.option("--backend", type=click.Choice(BACKENDS), default="auto", show_default=True),
        click.option(
            "--ads", "ad_files", type=FILE, multiple=True, help="Records, as JSON Lines or Parquet."
        ),
        click.option(
            "--index",
            "spec_file",
            type=click.Path(exists=True, dir_okay=False),
            help="The index's YAML spec.",
        ),
    ):
        command = option(command)
    return command


class Problems:
    """Prints problems as they come, and remembers that there were some."""

    def __init__(self) -> None:
        self.count = 0

    def report(self, file: str, line: int, reason: object) -> None:
        self.count += 1
        _say(f"{file}:{line}: {reason}")

    def exit(self) -> None:
        click.get_current_context().exit(int(self.count > 0))


def open_index(spec_file: str | None, backend: str, threads: int | None, users: "UserSources") -> "Index":
    from mirach.index import Index
    from mirach_node.towers import open_model
    from mirach_protocol.spec import read_spec

    if spec_file is None:
        raise click.UsageError("Missing option '--index'.")
    if sys.stderr.isatty():
        announce_compiling()
    if (folder := users.model or read_spec(spec_file).model) is None:
        if users.has_logs:
            raise click.UsageError("--events and --profiles need a model: give --model, or one in the spec.")
        return Index.from_file(spec_file, backend, threads)
    store = users.store_for(model := open_model(folder))
    return Index.from_file(
        spec_file, backend, threads, model=model, store=store, store_timeout_s=users.store_timeout_s
    )


def announce_compiling() -> None:
    """Explains the pause, if there is one."""
    from numba.core import event

    class Notice(event.Listener):
        given = False

        def on_start(self, _: object) -> None:
            if not self.given:
                self.given = True
                _say("Compiling for this processor. Later runs skip this.")

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", Notice())


def load(index: "Index", files: Iterable[str], problems: Problems) -> None:
    for file in files:
        with progress(file, "records") as bar:
            (_load_parquet if is_parquet(file) else _load_json)(index, file, problems, bar)
            if bar.n == 0:
                _say(f"{file}: has no records")


def progress(file: str, unit: str) -> tqdm:
    """Shows only if the work is long, and in a log only now and then."""
    is_small = os.path.isfile(file) and os.path.getsize(file) < _SMALL_FILE_BYTES  # any delay is compiling
    style: dict[str, Any] = {"unit": f" {unit}", "unit_scale": True, "delay": math.inf if is_small else 2}
    if not sys.stderr.isatty():
        style |= {"mininterval": 5, "bar_format": "{desc}: {n_fmt}{unit}, {rate_fmt}\n"}
    return tqdm(desc=file, **style)


def _say(line: str) -> None:
    click.echo(f"\r\x1b[K{line}" if sys.stderr.isatty() else line, err=True)  # over the progress bar


def is_parquet(file: str) -> bool:
    if not os.path.isfile(file):  # a pipe can be read only once
        return False
    with open(file, "rb") as data:
        return data.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC


def objects_in(file: str, decode: Decode | None = None) -> Iterator[tuple[int, object]]:
    """(line, value or InvalidInput) for a JSON file, or for standard input if the name is `-`."""
    with open_text(sys.stdin.fileno() if file == "-" else file) as text:
        yield from read_objects(text, decode)


def _load_json(index: "Index", file: str, problems: Problems, bar: tqdm) -> None:
    objects = objects_in(file)
    while True:
        lines: list[int] = []
        report = index.apply(_noting_lines(islice(objects, _RECORDS_PER_REPORT), lines))
        for rejection in report.rejected:
            problems.report(file, lines[rejection.position], rejection.reason)
        if not lines:
            return
        bar.update(len(lines))


def _noting_lines(objects: Iterator[tuple[int, Any]], lines: list[int]) -> Iterator[Any]:
    for line, value in objects:
        lines.append(line)
        yield value


def _load_parquet(index: "Index", file: str, problems: Problems, bar: tqdm) -> None:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20) as parquet:
            bar.total, done = parquet.metadata.num_rows, 0
            for batch in parquet.iter_batches(_RECORDS_PER_REPORT):
                for rejection in index.apply_table(batch).rejected:
                    problems.report(file, done + rejection.position + 1, rejection.reason)
                done += len(batch)
                bar.update(len(batch))
    except (InvalidInput, pyarrow.ArrowException, OSError) as error:
        raise InvalidInput(f"{file}: {error}") from None
