"""An ad's `features` or a delivery's `context`: a flat object, checked and packed for whichever model."""

import math
from typing import Any

import msgspec

from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.shapes import MISFITS, plain

MAX_BYTES = 1 << 20
_Scalar = bool | int | float | str
_Value = _Scalar | list[_Scalar | None]
_encode = msgspec.msgpack.Encoder(order="sorted").encode
unpack = msgspec.msgpack.Decoder().decode


def pack(given: object, place: str) -> bytes:
    """Equal objects give equal bytes."""
    try:
        fields = msgspec.convert(given, dict[str, _Value])
    except MISFITS:
        fields = _converted(plain(given), place)
    for name, value in fields.items():
        if not _is_finite(value):
            raise InvalidInput(f"{_field(place, name)}: holds NaN or infinity")
    try:
        packed = _encode(fields)
    except (OverflowError, UnicodeError):
        raise InvalidInput(f"{place}: holds an integer beyond 64 bits, or invalid Unicode") from None
    if len(packed) > MAX_BYTES:
        raise InvalidInput(f"{place}: too long; the limit is {MAX_BYTES >> 20} MiB")
    return packed


def _converted(given: object, place: str) -> dict[str, Any]:
    if not (isinstance(given, dict) and all(isinstance(name, str) for name in given)):
        raise InvalidInput(f"{place}: expected an object with named fields, got {shown(given)}")
    fields = {}
    for name, value in given.items():
        try:
            fields[name] = msgspec.convert(value, _Value)
        except MISFITS:
            wanted = "a number, text, a boolean or a list of those"
            raise InvalidInput(f"{_field(place, name)}: expected {wanted}, got {shown(value)}") from None
    return fields


def _field(place: str, name: str) -> str:
    """A reason is stored, sent and printed, and a name may be any text."""
    return f"{place}.{name}" if len(name) <= 60 and name.isprintable() else f"{place}[{shown(name)}]"


def _is_finite(value: object) -> bool:
    if type(value) is list:
        return all(map(_is_finite, value))
    return type(value) is not float or math.isfinite(value)
