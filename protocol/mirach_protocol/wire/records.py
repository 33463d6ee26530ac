"""Records to JSON text and back.

An embedding travels as `embedding_base64`, which is far quicker to write and read than decimal numbers.

A record that cannot travel is replaced by a stub that is sure to be rejected, yet keeps its type, id, version
and wish to stop. The server then fails safe, as it does for any invalid record.
"""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np

from mirach_protocol.errors import InvalidInput
from mirach_protocol.limits import MAX_DIM
from mirach_protocol.records import MAX_DEPTH, is_too_deep
from mirach_protocol.vectors import vector_bytes
from mirach_protocol.wire.documents import from_json, record_json
from mirach_protocol.wire.schema import MAX_ITEM_BYTES, MAX_MESSAGE_BYTES

_PACKED = "embedding_base64"
_TOO_DEEP = f"it is nested over {MAX_DEPTH} levels deep"
_KEPT_FIELDS = ("type", "id", "version", "paused", "deleted")
_LONGEST_KEPT = 256
_UNWRITABLE = (TypeError, ValueError, RecursionError)


class _Received(dict[str, Any]):
    """A record with the text that it came as, which a router passes on."""

    __slots__ = ("text",)
    text: str


def encode_record(record: Any) -> tuple[str, str | None]:
    """The text, and why it is only a stub."""
    if type(record) is _Received:
        return record.text, None
    try:
        rest, packed = _split(record)
        head = record_json(rest)
        text = f'{head[:-1]},"{_PACKED}":{packed}}}' if packed else head
        if len(text) > MAX_ITEM_BYTES // 4 and (size := len(text.encode())) > MAX_ITEM_BYTES:
            cause = f"it has {size:,} bytes; the limit is {MAX_MESSAGE_BYTES >> 20} MiB"
        elif _has_many_brackets(head) and is_too_deep(from_json(head)):
            cause = _TOO_DEEP
        elif isinstance(record, Mapping) and Decimal in (type(record.get("start")), type(record.get("end"))):
            cause = "start and end cannot be a Decimal"  # an Index refuses them, but would take the float
        else:
            return text, None
    except _UNWRITABLE as error:
        cause = _TOO_DEEP if isinstance(error, RecursionError | InvalidInput) else str(error)
    return record_json(_stub(record, "the record could not be sent")), f"the record cannot be sent: {cause}"


def decode_record(text: str) -> Any:
    """An InvalidInput stands for text that is not JSON."""
    try:
        record = from_json(text)
    except InvalidInput as error:
        return error
    if _has_many_brackets(text) and is_too_deep(record):
        return _stub(record, _TOO_DEEP)
    if type(record) is not dict:
        return record
    received = _Received(record)
    received.text = text
    if _PACKED in record and "embedding" not in record:
        try:
            received["embedding"] = np.frombuffer(msgspec.convert(received.pop(_PACKED), bytes), "<f4")
        except (msgspec.ValidationError, ValueError):
            return _stub(record, f"{_PACKED} is not base64 of float32 numbers")
    return received


def _split(record: Any) -> tuple[Any, str]:
    """Its other fields, and its embedding as a JSON string. An invalid one stays, for the server to name."""
    embedding = record.get("embedding") if type(record) is dict and len(record) > 1 else None
    if embedding is None or _PACKED in record:
        return record, ""
    try:
        numbers = vector_bytes(embedding, min(len(embedding), MAX_DIM), "embedding")
    except (InvalidInput, TypeError):
        return record, ""
    rest = record.copy()
    del rest["embedding"]
    return rest, msgspec.json.encode(numbers).decode()


def _has_many_brackets(text: str) -> bool:
    """Finding the last one is far quicker than counting through an embedding."""
    end = max(text.rfind("["), text.rfind("{")) + 1
    return text.count("[", 0, end) + text.count("{", 0, end) > MAX_DEPTH


def _stub(record: Any, note: str) -> dict[str, Any]:
    """The note is an unknown field, which the server's reason quotes."""
    fields = record.items() if isinstance(record, Mapping) else ()
    kept = {
        key: _small(value) for key, value in fields if isinstance(key, str) and key.lower() in _KEPT_FIELDS
    }
    return {note: True} | kept


def _small(value: Any) -> Any:
    with suppress(*_UNWRITABLE):
        if len(text := record_json(value)) <= _LONGEST_KEPT:
            return from_json(text)
    return value.strip()[:_LONGEST_KEPT] if isinstance(value, str) else {}
