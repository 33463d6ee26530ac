"""A table's columns as users, times and cells. Each distinct value goes through the code that records do."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mirach_features.kernel.rows import NUMBER, TEXT, WHOLE
from mirach_features.offline.tables import Table
from mirach_features.stores.cells import to_cells
from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.scalars import to_time_us
from mirach_protocol.users import to_user

NO_CELL = -1  # in place of a tag
_WHOLE_FLOAT = re.compile(r"(\d{1,15})\.0", re.ASCII)
_LOCAL_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?", re.ASCII)


def converted(table: Table, name: str, convert: Callable[[Any], Any]) -> tuple[list, np.ndarray]:
    """`convert` of each distinct value, and which of the results each row has."""
    column = table.column(name)
    if pa.types.is_nested(column.type):
        raise InvalidInput(
            f"{table.name}: column {name!r}: expected numbers, text or booleans, got {column.type}"
        )
    encoded = pc.dictionary_encode(column.cast(pa.string()) if column.type == pa.null() else column, "encode")
    indices, results = encoded.indices.to_numpy().astype(np.int64), []
    for value in encoded.dictionary.to_pylist():
        try:
            results.append(convert(_plain(value) if isinstance(value, Decimal) else value))
        except InvalidInput as error:
            cause = str(error).removeprefix("user: ").removeprefix("time: ")
            raise table.error(int(np.argmax(indices == len(results))), f"{name}: {cause}") from None
    return results, indices


def users(table: Table, name: str, may_be_empty: bool) -> tuple[list, np.ndarray]:
    """The distinct users, and the index of each row's."""

    def user(value: Any) -> str | None:
        if may_be_empty and (value in (None, "") or value != value):
            return None
        whole = _WHOLE_FLOAT.fullmatch(str(value))  # as pandas writes a column of ids with gaps
        return whole[1] if whole else to_user(value)

    spellings, indices = converted(table, name, user)
    known: dict[str | None, int] = {}
    owners = np.array([known.setdefault(each, len(known)) for each in spellings], np.int64)[indices]
    return list(known), owners


def times_us(table: Table, name: str, time_zone: str | None, is_late: bool) -> np.ndarray:
    """Times without an offset need `time_zone`. `is_late` picks the second of an hour that came twice."""
    column = table.column(name)
    if not column.null_count and (pa.types.is_large_string(column.type) or pa.types.is_temporal(column.type)):
        for zone in ("UTC", None) if time_zone else ("UTC",):
            with suppress(pa.ArrowException):
                return _timestamps_us(column, zone, time_zone, is_late)
    if pa.types.is_integer(column.type) and not column.null_count:
        with suppress(InvalidInput):  # where the extremes are times, all are
            for extreme in pc.min_max(column).as_py().values():
                to_time_us(extreme, "time")
            return column.to_numpy().astype(np.int64) * 1_000_000

    def time_us(value: Any) -> int:
        if time_zone and _LOCAL_TIME.fullmatch(str(value)):
            with suppress(ValueError):
                value = datetime.fromisoformat(str(value)).replace(tzinfo=ZoneInfo(time_zone), fold=is_late)
        try:
            return to_time_us("" if value is None else value, "time")
        except InvalidInput as error:
            lacks_zone = "an offset" in str(error) and not time_zone
            hint = "; for ISO 8601 times without one, give the time zone" * lacks_zone
            raise InvalidInput(f"{error}{hint}") from None

    distinct, indices = converted(table, name, time_us)
    return np.array(distinct, np.int64)[indices]


def cells(table: Table, name: str) -> np.ndarray:
    """[rows, 1 or 2, 2]: tags and words, with NO_CELL where a value has fewer."""
    column = table.column(name)
    if pa.types.is_floating(column.type) and np.isinf(numbers := _floats(column)).sum() == 0:
        is_whole = (numbers >= 0) & (numbers < 2.0**63) & (numbers == np.floor(numbers))
        tags = np.where(is_whole, WHOLE, np.where(np.isnan(numbers), NO_CELL, NUMBER))
        words = np.where(is_whole, np.where(is_whole, numbers, 0).astype(np.int64), numbers.view(np.int64))
        return np.stack([tags, words], axis=1)[:, None]
    distinct, indices = converted(table, name, to_cells)
    width = max(map(len, distinct), default=1) or 1
    padded = [each + ((NO_CELL, 0),) * (width - len(each)) for each in distinct]
    return np.array(padded, np.int64).reshape(-1, width, 2)[indices]


def first_text(table: Table, name: str) -> list[str]:
    """For a column that is read as a number: the fault of the first cell that holds text, if any does."""
    rows = np.flatnonzero(cells(table, name)[:, 0, 0] == TEXT)[:1].tolist()
    values = {row: shown(table.data[name][row].as_py()) for row in rows}
    cause = "is not a number such as 1234.5, nor empty"
    return [str(table.error(row, f"{name}: {value} {cause}")) for row, value in values.items()]


def _plain(number: Decimal) -> int | float:
    return int(number) if number == int(number) else float(number)


def _floats(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _timestamps_us(column: pa.Array, zone: str | None, time_zone: str | None, is_late: bool) -> np.ndarray:
    """With a zone it takes only times that have an offset; without, only those that have none."""
    if pa.types.is_temporal(column.type) and bool(getattr(column.type, "tz", None)) != bool(zone):
        raise pa.ArrowInvalid
    stamps = column.cast(pa.timestamp("us", zone), safe=False)
    if zone is None:
        ambiguous = "latest" if is_late else "earliest"
        stamps = pc.assume_timezone(stamps, time_zone, ambiguous=ambiguous, nonexistent="latest")
    return stamps.cast(pa.int64()).to_numpy()
