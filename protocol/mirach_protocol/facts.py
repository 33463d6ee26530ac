"""A user's attributes or an ad's labels, checked against their declared types.

Packed facts are a MessagePack map from a name to nil, a value or an array of values.
A value is a string, an int64, or the map {"lat": float, "lon": float}.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypedDict

import msgspec

from mirach_protocol.errors import InvalidInput, shown, unknown
from mirach_protocol.limits import MAX_VALUES, MAX_VALUES_BYTES
from mirach_protocol.shapes import MISFITS, plain, to_shape
from mirach_protocol.spec import ValueType

NO_FACTS = msgspec.msgpack.encode({})
_INT64 = range(-(2**63), 2**63)
_DIGITS = re.compile(r"[+-]?\d{1,30}", re.ASCII)


class _Point(msgspec.Struct, forbid_unknown_fields=True):
    lat: Annotated[float, msgspec.Meta(ge=-90, le=90)]
    lon: Annotated[float, msgspec.Meta(ge=-180, le=180)]


_Int64 = Annotated[int, msgspec.Meta(ge=_INT64[0], le=_INT64[-1])]
_SHAPES: dict[ValueType, Any] = {
    ValueType.STRING: str | list[str] | None,
    ValueType.INTEGER: _Int64 | list[_Int64] | None,
    ValueType.GEO: _Point | list[_Point] | None,
}


class FactPacker:
    def __init__(self, types: Mapping[str, ValueType], noun: str) -> None:
        self._types, self._noun = types, noun
        shapes = {name: _SHAPES[kind] for name, kind in types.items()}
        self._shape = TypedDict("_shape", shapes, total=False)  # type: ignore[misc]
        self._encode = msgspec.msgpack.Encoder(enc_hook=str.__str__).encode  # for subclasses, such as NumPy's
        msgspec.msgpack.Decoder(self._shape)  # makes msgspec analyse the shape once, rather than per call

    def pack(self, facts: Mapping[str, Any], ignore_undeclared: bool = False) -> bytes:
        try:
            typed: dict[str, Any] = msgspec.convert(facts, self._shape)
            if len(typed) != len(facts) and not ignore_undeclared:
                typed = self._coerced(facts, ignore_undeclared)
        except MISFITS:
            typed = self._coerced(facts, ignore_undeclared)
        try:
            packed = self._encode(typed)
        except UnicodeError:
            raise InvalidInput(f"{self._noun}s: a value is not valid Unicode") from None
        if len(packed) > MAX_VALUES:
            self._check_count(typed)
            if len(packed) > MAX_VALUES_BYTES:
                raise InvalidInput(f"{self._noun}s: too long; the limit is {MAX_VALUES_BYTES >> 20} MiB")
        return packed

    def _check_count(self, facts: dict[str, Any]) -> None:
        count = sum(len(held) if isinstance(held, list) else held is not None for held in facts.values())
        if count > MAX_VALUES:
            raise InvalidInput(f"{self._noun}s: {count:,} values; the limit is {MAX_VALUES:,}")

    def _coerced(self, facts: Mapping[str, Any], ignore_undeclared: bool) -> dict[str, Any]:
        self._check_count(dict(facts))
        typed = {}
        for name, held in facts.items():
            if name not in self._types:
                if held is None or ignore_undeclared:
                    continue
                raise InvalidInput(f"{self._noun}s: {unknown(self._noun, name, self._types)}")
            if (held := plain(held)) is not None:
                kind, place = self._types[name], f"{self._noun}s.{name}"
                typed[name] = [_value(one, kind, place) for one in (held if type(held) is list else [held])]
        return typed


def unpack_facts(packed: bytes) -> dict[str, list]:
    facts = msgspec.msgpack.decode(packed)
    return {name: held if type(held) is list else [held] for name, held in facts.items() if held is not None}


def _value(value: Any, kind: ValueType, place: str) -> object:
    is_integer = isinstance(value, int) and not isinstance(value, bool)
    if kind is ValueType.STRING:
        if isinstance(value, str):
            return str.__str__(value)
        if is_integer and abs(value) < 10**100:
            return str(int(value))
        raise InvalidInput(f"{place}: expected a string or a list of strings, got {shown(value)}")
    if kind is ValueType.INTEGER:
        if (is_integer or (isinstance(value, str) and _DIGITS.fullmatch(value))) and int(value) in _INT64:
            return int(value)
        raise InvalidInput(f"{place}: expected a 64-bit integer or a list of them, got {shown(value)}")
    try:
        return to_shape(value, _Point)
    except InvalidInput as error:
        raise InvalidInput(f'{place}: expected {{"lat": .., "lon": ..}}; {error}') from None
