"""Tables of events, profiles and requests as the very rows that a store would hold for them."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mirach_features import limits
from mirach_features.kernel.rows import CELLS, HEADER
from mirach_features.kernel.words import MISSING, NEVER
from mirach_features.offline import columns
from mirach_features.offline.columns import NO_CELL
from mirach_features.offline.tables import Table
from mirach_features.stores.cells import category_of, field_hash
from mirach_features.stores.log import Log
from mirach_protocol.errors import InvalidInput
from mirach_protocol.schedules import to_zone_name

_TIME_NAME = re.compile(
    r"(?i)((event|update|updated|snapshot).?)?(time|timestamp|ts|date|datetime|dt)"
    r"|(last.?)?(updated|modified)(.?at)?|as.?of|valid.?from"
)


class Naming(NamedTuple):
    """The columns that are not fields, and the zone of times that have no offset."""

    user: str = "user"
    time: str = "time"
    id: str = "id"
    time_zone: str | None = None

    def times_us(self, table: Table, is_requests: bool = False) -> np.ndarray:
        """In the hour that clocks repeat, requests count as early and the rest as late, so nothing leaks."""
        zone = self.time_zone and to_zone_name(self.time_zone, "time zone")
        return columns.times_us(table, table.require(self.time), zone, is_late=not is_requests)


def event_log(table: Table, naming: Naming, needed: Collection[str] = ()) -> Log:
    """Every column counts towards telling a repeated event from a new one, as every field does online."""
    users, owners = columns.users(table, table.require(naming.user), may_be_empty=False)
    fields = _fields(table, [naming.user, naming.time, naming.id], needed)
    if len(fields) > limits.MAX_EVENT_FIELDS:
        raise InvalidInput(f"{table.name}: {len(fields):,} fields; the limit is {limits.MAX_EVENT_FIELDS}")
    ids: np.ndarray | int = MISSING
    if (id_column := table.find(naming.id) if naming.id == "id" else table.require(naming.id)) is not None:
        distinct, indices = columns.converted(table, id_column, category_of)
        ids = np.array(distinct, np.int64)[indices]
    return Log(users, owners, *encoded(table, "event", fields, naming.times_us(table), ids))


def profile_log(table: Table, naming: Naming, needed: Collection[str], loaded_us: int | None = None) -> Log:
    """An empty cell changes nothing, and a `clear` column lists fields to unset, with commas between.

    It holds the `needed` fields, which without a time column have always held. With `loaded_us` it holds
    every field, and without a time column they hold from then.
    """
    users, owners = columns.users(table, table.require(naming.user), may_be_empty=False)
    fields = _fields(table, [naming.user, naming.time, "clear"], needed)
    if has_times := table.find(naming.time) is not None:
        times_us = naming.times_us(table)
    else:
        _refuse_other_times(table, naming, {fields[name] for name in needed})
        times_us = np.full(len(owners), NEVER + 1 if loaded_us is None else loaded_us)
    cleared, indices = [set[str]()], np.zeros(len(owners), np.int64)
    if (clear := table.find("clear")) is not None:
        cleared, indices = columns.converted(
            table, clear, lambda text: {name.strip() for name in str(text or "").split(",")} - {""}
        )
    none = np.empty(0, np.int64)
    parts, length = [(none, none, none)], 0
    for name in needed if loaded_us is None else {*fields, *set().union(*cleared)}:
        column = {name: fields[name]} if name in fields else {}
        words, starts = encoded(table, "profile", column, times_us, field_hash("profile", name))
        is_set = words[starts + CELLS] > 0
        if not has_times and (row := _second_value(owners, words, starts, is_set)) is not None:
            raise table.error(row, f"{name}: the user has another value too, and no {naming.time!r} column")
        is_row = is_set | np.array([name in each for each in cleared], bool)[indices]
        parts.append((owners[is_row], words, starts[is_row] + length))
        length += len(words)
    return Log(users, *map(np.concatenate, zip(*parts, strict=True)))


def _refuse_other_times(table: Table, naming: Naming, read: Collection[str]) -> None:
    """Were their times passed over, values from a request's future would reach it."""
    for column in table.data.column_names:
        if column not in read and _TIME_NAME.fullmatch(column):
            raise InvalidInput(
                f"{table.name}: there is no column {naming.time!r}, but {column!r} looks like it;"
                " rename it, or drop it if the values have always held"
            )


def _second_value(
    owners: np.ndarray, words: np.ndarray, starts: np.ndarray, is_set: np.ndarray
) -> int | None:
    """A row whose value is not that of its user's first."""
    rows = np.flatnonzero(is_set)
    values = words[starts[rows] + HEADER + 1]
    _, firsts, groups = np.unique(owners[rows], return_index=True, return_inverse=True)
    return next(iter(rows[values != values[firsts][groups]].tolist()), None)


def encoded(
    table: Table, source: str, fields: Mapping[str, str], times_us: np.ndarray, ids: np.ndarray | int
) -> tuple[np.ndarray, np.ndarray]:
    """A row for each of the table's, from the column of each field: the words, and where each row starts."""
    cells = {name: columns.cells(table, column) for name, column in fields.items()}
    counts = sum(((each[:, :, 0] != NO_CELL).sum(axis=1) for each in cells.values()), np.zeros_like(times_us))
    lengths = HEADER + 2 * counts
    words, starts = np.empty(lengths.sum(), np.int64), np.cumsum(lengths) - lengths
    words[starts], words[starts + 1], words[starts + 2] = times_us, ids, counts
    free = starts + HEADER
    for name, each in cells.items():
        for tags, values in each.transpose(1, 2, 0):
            rows = np.flatnonzero(tags != NO_CELL)
            words[free[rows]], words[free[rows] + 1] = field_hash(source, name) | tags[rows], values[rows]
            free[rows] += 2
    return words, starts


def _fields(table: Table, others: list[str], needed: Collection[str]) -> dict[str, str]:
    """The column of each field. One that no feature needs may be of a type that records cannot hold."""
    fields = {name: table.require(name) for name in needed}
    taken = {*map(table.find, others), *fields.values()}
    for column in table.data.schema:
        is_plain = not any(test(column.type) for test in _OTHER_TYPES)
        if (
            column.name not in taken
            and is_plain
            and not column.name.startswith(("unnamed ", "__index_level_"))
        ):
            fields[column.name] = column.name
    return fields


_OTHER_TYPES = (pa.types.is_nested, pa.types.is_temporal, pa.types.is_binary, pa.types.is_large_binary)
