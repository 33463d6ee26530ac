"""Records to JSON text and back.

One that cannot travel is replaced by a stub that is sure to be rejected, yet keeps its type, id, version and
wish to stop. The server then fails safe, as it does for any invalid record.
"""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from mirach_protocol.errors import InvalidInput
from mirach_protocol.records import MAX_DEPTH, is_too_deep
from mirach_protocol.wire.documents import from_json, record_json
from mirach_protocol.wire.schema import MAX_ITEM_BYTES, MAX_MESSAGE_BYTES

_TOO_DEEP = f"it is nested over {MAX_DEPTH} levels deep"
_KEPT_FIELDS = ("type", "id", "version", "paused", "deleted")
_LONGEST_KEPT = 256
_UNWRITABLE = (TypeError, ValueError, RecursionError)


def encode_record(record: Any) -> tuple[str, str | None]:
    """The text, and why it is only a stub."""
    try:
        text = record_json(record)
        if len(text) > MAX_ITEM_BYTES:
            cause = f"it has {len(text):,} bytes; the limit is {MAX_MESSAGE_BYTES >> 20} MiB"
        elif _has_many_brackets(text) and is_too_deep(from_json(text)):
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
    return _stub(record, _TOO_DEEP) if _has_many_brackets(text) and is_too_deep(record) else record


def _has_many_brackets(text: str) -> bool:
    return text.count("[") + text.count("{") > MAX_DEPTH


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
