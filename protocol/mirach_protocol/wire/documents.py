"""Free-form parts of messages, such as attributes and records: JSON text, or protobuf's Struct."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np

from mirach_protocol.errors import InvalidInput


def _stand_in(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic) and value.dtype != np.longdouble:
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return list(value)
    # No field takes this, so the server refuses it and names the place. Text could pass for a valid value.
    return {"python": type(value).__name__}


def _record_stand_in(value: object) -> object:
    if isinstance(value, Decimal):
        return float(value)
    return str(value) if isinstance(value, datetime) else _stand_in(value)


# The standard encoder keeps NaN, which must be refused; msgspec's would write null, which means absent.
attributes_json = json.JSONEncoder(separators=(",", ":"), default=_stand_in, check_circular=False).encode
_record_json = json.JSONEncoder(separators=(",", ":"), default=_record_stand_in, check_circular=False).encode


def record_json(record: Any) -> str:
    """msgspec is four times as fast, but would spell bytes or a UUID as text, so its work is checked."""
    with suppress(msgspec.MsgspecError, TypeError, ValueError, RecursionError):
        text = msgspec.json.encode(record)
        if msgspec.json.decode(text) == record:
            return text.decode()
    return _record_json(record)


def from_json(text: str) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"not JSON: {error}") from None


def from_struct(struct: Any) -> dict[str, Any]:
    fields = struct.fields
    return {name: _from_value(fields[name]) for name in fields}


def from_list(values: Any) -> list:
    return [value.string_value or _from_value(value) for value in values.values]


def _from_value(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    if kind == "list_value":
        return from_list(value.list_value)
    if kind == "number_value":
        number = value.number_value  # beyond 2^53 it may have been rounded, so it is no integer
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    if kind == "struct_value":
        return from_struct(value.struct_value)
    return None if kind in (None, "null_value") else getattr(value, kind)
