"""A record as a message of the campaign topic, which an indexer reads as an `Index` would the record."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from mirach_indexer.heads import rejected_head
from mirach_indexer.messages import read_message, stand_in
from mirach_protocol.errors import InvalidInput
from mirach_protocol.log.things import key_of
from mirach_protocol.log.topics import MAX_RECORD_BYTES, TOO_LONG
from mirach_protocol.records import record_type
from mirach_protocol.rows import STOP
from mirach_protocol.scalars import time_text, to_time_us


class Outgoing(NamedTuple):
    kind: str = ""
    head: tuple | None = None  # as `rejected_head` gives it
    value: bytes = b""
    fault: str = ""  # why it cannot be sent, even if it is valid

    @property
    def key(self) -> bytes:
        assert self.head
        return key_of((self.kind, self.head[0]))

    def stop(self, reason: str) -> bytes | None:
        """What to send for a rejected record. Its own JSON might be too long, or read as valid."""
        return stand_in(self.kind, self.head, reason) if self.head and self.head[2] == STOP else None


def to_outgoing(record: Any) -> Outgoing:
    try:
        kind = record_type(record)
    except InvalidInput as error:
        return Outgoing(fault=str(error))
    fields = dict(record)
    for name in ("id", "version"):
        if isinstance(number := fields.get(name), Decimal) and number.is_finite():
            fields[name] = float(number)  # as validation reads it
        elif isinstance(number, int) and not isinstance(number, bool):
            fields[name] = int(number)
    if (head := rejected_head(fields)) is None:
        return Outgoing(fault="its id cannot be read")
    try:
        for name in ("start", "end"):
            if isinstance(time := fields.get(name), datetime) and time.tzinfo:
                fields[name] = time_text(to_time_us(time, name))  # JSON has no offsets with seconds
        value = _encode(fields)
    except (InvalidInput, TypeError, ValueError, RecursionError) as error:
        return Outgoing(kind, head, fault=f"cannot be written as JSON: {error}")
    if len(value) > MAX_RECORD_BYTES:
        return Outgoing(kind, head, fault=TOO_LONG)
    is_free_form = kind == "delivery" or head[2] == STOP  # validation leaves some of their fields unread
    return Outgoing(kind, head, value, read_message(None, value).fault if is_free_form else "")


def _builtin(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(f"it holds a {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_builtin, decimal_format="number").encode
