"""Dicts to typed structs, with errors in the user's terms."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np

from mirach_protocol.errors import InvalidInput, unknown

Shape = TypeVar("Shape")
_DEEPEST = 8
# msgspec takes anything with `__getitem__` for a mapping, so a NumPy value can fail in these other ways too.
MISFITS = (msgspec.ValidationError, UnicodeError, IndexError, TypeError)


def to_shape(data: object, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(data, shape)
    except MISFITS:
        pass
    try:
        return msgspec.convert(plain(data), shape)
    except msgspec.ValidationError as error:
        raise InvalidInput(_reworded(str(error), shape)) from None
    except UnicodeError:
        raise InvalidInput("a name is not valid Unicode") from None


def plain(data: Any, depth: int = 0) -> Any:
    """The same data in built-in types and without nulls, for input that holds NumPy values."""
    if isinstance(data, np.ndarray | np.generic):
        return data.tolist()
    if depth < _DEEPEST and isinstance(data, Mapping):
        return {
            plain(key, _DEEPEST): plain(value, depth + 1) for key, value in data.items() if value is not None
        }
    if depth < _DEEPEST and isinstance(data, list | tuple | set | frozenset):
        return [plain(item, depth + 1) for item in data]
    return data


def _reworded(message: str, shape: type) -> str:
    cause, _, path = message.partition(" - at `$")
    place = path.strip("`.")
    if match := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        cause = unknown("field", match[1], _field_names(msgspec.inspect.type_info(shape), place))
    elif match := re.fullmatch(r"Object missing required field `(.*)`", cause):
        cause = f"{match[1]} is required"
    else:
        cause = cause[0].lower() + cause[1:].replace(" | null", "").replace("`", "")
    return f"{place}: {cause}" if place else cause


def _field_names(info: Any, place: str) -> list[str]:
    for step in re.findall(r"\w+", re.sub(r"\[.*?\]", "", place)):
        info = next(field.type for field in _struct_in(info).fields if field.encode_name == step)
    return [field.encode_name for field in _struct_in(info).fields]


def _struct_in(info: Any) -> Any:
    while not isinstance(info, msgspec.inspect.StructType):
        inside = next(name for name in ("types", "type", "item_type", "value_type") if hasattr(info, name))
        info = info.types[0] if inside == "types" else getattr(info, inside)
    return info
