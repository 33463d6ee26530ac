"""The records that feed a store: an event, a change to a profile, or the deletion of a user."""

from array import array
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from mirach_features import limits
from mirach_features.kernel.rows import TEXT
from mirach_features.kernel.words import FAILED, MISSING, NEVER
from mirach_features.stores.cells import category_of, field_hash, to_cells
from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.scalars import to_choice, to_time_us
from mirach_protocol.shapes import to_shape
from mirach_protocol.users import to_user

Row = list[int]  # as kernel/rows.py lays it out, before it is sealed


class Record(msgspec.Struct, gc=False):
    """It holds no list. A batch of those would make Python's collector walk the process's whole heap."""

    type: str
    user: str
    time_us: int
    rows: tuple[bytes, ...]


class _Record(msgspec.Struct, forbid_unknown_fields=True):
    user: Any
    type: str | None = None
    time: Any = None
    id: Any = None
    fields: dict[str, Any] | None = None
    clear: list[str] | None = None


def parse_record(data: object, sent_us: int) -> Record:
    """A deletion without a time happens at `sent_us`. Others need one, or a repeat would look new."""
    given = to_shape(data, _Record)
    kind = to_choice(given.type or "event", "type", ("event", "profile", "delete"))
    user, fields = to_user(given.user), given.fields or {}
    if given.time is None and kind != "delete":
        raise InvalidInput("time is required")
    time_us = sent_us if given.time is None else to_time_us(given.time, "time")
    for name, kinds in (("id", ["event"]), ("clear", ["profile"]), ("fields", ["event", "profile"])):
        if kind not in kinds and getattr(given, name) is not None:
            raise InvalidInput(f"{name}: a record of type {kind} has none")
    most = limits.MAX_EVENT_FIELDS if kind == "event" else limits.MAX_PROFILE_FIELDS
    if (count := len(fields) + len(given.clear or ())) > most:
        raise InvalidInput(f"{count:,} fields; the limit is {most:,}")
    if kind == "event":
        try:
            event_id = category_of(given.id)
        except InvalidInput as error:
            raise InvalidInput(f"id: {error}") from None
        return Record(kind, user, time_us, (_packed(_row(kind, fields.items(), time_us, event_id)),))
    rows = [_row(kind, [item], time_us, field_hash(kind, item[0])) for item in fields.items()]
    rows = [row for row in rows if row[2]]
    cleared = {field_hash(kind, name) for name in given.clear or ()} - {row[1] for row in rows}
    rows += [[time_us, row_id, 0] for row_id in cleared]
    return Record(kind, user, time_us, tuple(map(_packed, rows)))


def request_row(fields: Mapping[str, Any], wanted: Iterable[str]) -> Row:
    """A value that no field can hold fails only its readers, or one new feature could fail every request."""
    return _row("request", [(name, fields[name]) for name in wanted if name in fields], NEVER, MISSING)


def _row(source: str, fields: Iterable[tuple[str, Any]], time_us: int, row_id: int) -> Row:
    row = [time_us, row_id, 0]
    for name, value in fields:
        try:
            for tag, word in to_cells(value):
                row += (field_hash(source, name) | tag, word)
        except InvalidInput as error:
            if source != "request":
                raise InvalidInput(f"field {shown(name)}: {error}") from None
            row += (field_hash(source, name) | TEXT, FAILED)
    row[2] = (len(row) - 3) // 2
    return row


def _packed(row: Row) -> bytes:
    return array("q", row).tobytes()
