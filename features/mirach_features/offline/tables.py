"""Logs as tables, from CSV or Parquet files or from memory, with their columns found by name."""

import csv
import io
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, Union

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from mirach_protocol.errors import InvalidInput, shown, unknown

# Or a pandas or Polars data frame.
Source: TypeAlias = Union[str, PathLike[str], "Table", pa.Table, dict[str, Any]]

MAX_ROW_BYTES = 1 << 20
MAX_COLUMNS = 16_384
_RENAMABLE = ("user", "time", "ad")
_TOO_LONG = f"a row is too long, or a quote is never closed; the limit is {MAX_ROW_BYTES >> 20} MiB"


class Table:
    """A CSV file's cells stay text, so that `01234` keeps its zero and a long id is never rounded."""

    name: str
    data: pa.Table

    def __init__(self, source: Source, role: str) -> None:
        self.name = str(source) if isinstance(source, str | PathLike) else role
        try:
            if isinstance(source, Table):
                self.name, self.data = source.name, source.data
            elif not isinstance(source, str | PathLike):
                self.data = pa.table(source)
            elif Path(source).is_dir() or Path(source).suffix.lower() in (".parquet", ".pq"):
                self.data = pyarrow.parquet.read_table(source)
            else:
                self.data = _read_csv(Path(source))
        except UnicodeError:
            raise InvalidInput(
                f"{self.name}: not UTF-8 text; save it as UTF-8, or name it .parquet"
            ) from None
        except (OSError, pa.ArrowException, csv.Error) as error:
            raise InvalidInput(f"{self.name}: {error}") from None
        if repeated := [name for name, count in Counter(self.data.column_names).items() if count > 1]:
            raise InvalidInput(f"{self.name}: two columns are named {repeated[0]!r}")

    def find(self, name: str) -> str | None:
        """The column of that name, or else the only one that differs from it in letter case."""
        names = self.data.column_names
        alike = [name] if name in names else [each for each in names if each.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str) -> str:
        if (found := self.find(name)) is None:
            listed = ", ".join(self.data.column_names[:20])[:300]
            cause = f"{unknown('column', name, self.data.column_names)} (it has {listed})"
            hint = f"; name yours with --{name}-column" if name in _RENAMABLE else ""
            raise InvalidInput(f"{self.name}: {cause}{hint}")
        return found

    def column(self, name: str) -> pa.Array:
        column = self.data[name]
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        is_text = pa.types.is_string(column.type) or pa.types.is_string_view(column.type)
        return (column.cast(pa.large_string()) if is_text else column).combine_chunks()

    def error(self, row: int, cause: object) -> InvalidInput:
        """Rows count from 1, after any header and without blank ones."""
        return InvalidInput(f"{self.name}: row {row + 1}: {cause}")


def _read_header(path: Path) -> tuple[int, str]:
    """The first line that is not blank, and its number."""
    with io.TextIOWrapper(pa.input_stream(path), "utf-8-sig", newline="") as text:
        lines = enumerate(iter(lambda: text.readline(MAX_ROW_BYTES), ""), 1)
        number, header = next(((at, line) for at, line in lines if line.strip(" \t\r\n,;")), (0, ""))
    if not header:
        raise pa.ArrowInvalid("the file is empty; expected a header line")
    if header.lstrip().startswith(("{", "[{")) or header.strip() == "[":
        raise pa.ArrowInvalid("this is JSON; a log is CSV or Parquet")
    if len(header) == MAX_ROW_BYTES:
        raise pa.ArrowInvalid(_TOO_LONG)
    if "\0" in header:
        raise UnicodeError
    return number, header


def _read_csv(path: Path) -> pa.Table:
    number, header = _read_header(path)
    delimiter = max(",;\t|", key=header.count)
    names = [name.strip() for name in next(csv.reader([header], delimiter=delimiter, skipinitialspace=True))]
    names = [name or f"unnamed {at}" for at, name in enumerate(names)]
    if len(names) > MAX_COLUMNS:
        raise pa.ArrowInvalid(f"{len(names):,} columns; the limit is {MAX_COLUMNS:,}")
    try:
        table = pyarrow.csv.read_csv(
            pa.input_stream(path),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=number, block_size=MAX_ROW_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            raise pa.ArrowInvalid(_TOO_LONG) from None
        if "columns, got" in str(error):
            raise pa.ArrowInvalid(f"{error}; the header is line {number}, {shown(header.strip())}") from None
        raise
    # The parser lets a quote that is never closed take the rest of the file for one cell.
    if len(table) and "\n" in table.columns[-1][-1].as_py():
        if not pa.input_stream(path).read().rstrip().endswith(b'"'):
            raise pa.ArrowInvalid(f"row {len(table)}: {names[-1]}: a quote is opened and never closed")
    columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    columns = [pc.if_else(pc.equal(column, ""), None, column) for column in columns]
    is_blank = pa.scalar(True)
    for column in columns:
        is_blank = pc.and_(is_blank, column.is_null())
    return pa.Table.from_arrays(columns, names).filter(pc.invert(is_blank))
