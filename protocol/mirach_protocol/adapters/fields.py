"""Reads a JSON object whose sender was loose about types, and notices the fields that nobody read."""

import json
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from mirach_protocol.errors import InvalidInput, shown, unknown

_INTEGER = re.compile(r"([+-]?\d{1,18})(\.0*)?", re.ASCII)
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_FLAGS = {"0": False, "1": True, "false": False, "true": True}


class Fields:
    """Names ignore case. Null and blank text mean absent, and one value stands for a list of one."""

    def __init__(self, data: object, place: str = "", ignored: Collection[str] = ()) -> None:
        self.place, self._ignored = place, ignored
        if isinstance(data, str | bytes):
            try:
                data = json.loads(data, object_pairs_hook=unique_keys)
            except (ValueError, RecursionError) as error:
                raise self.error("", f"expected a JSON object: {error}") from None
        if not isinstance(data, Mapping):
            raise self.error("", f"expected an object, got {shown(data)}")
        self._given = data
        self._data: dict[str, Any] = {}
        for key, value in data.items():
            if (name := str(key).strip().lower()) in self._data:
                raise self.error(name, "is given twice")
            if not _is_blank(value):
                self._data[name] = value
        self._asked: set[str] = set()
        self._children: dict[str, Fields] = {}

    def __contains__(self, name: str) -> bool:
        return self._data.get(name) not in (None, [], {})

    def error(self, name: str, cause: str) -> InvalidInput:
        place = self._place_of(name)
        return InvalidInput(f"{place}: {cause}" if place else cause)

    def text(self, name: str) -> str | None:
        value = self._one(name)
        return None if value is None else self._text(name, value)

    def required(self, name: str) -> str:
        if (text := self.text(name)) is None:
            raise self.error(name, "is required")
        return text

    def integer(self, name: str) -> int | None:
        text = self.text(name)
        return None if text is None else self._integer(name, text)

    def number(self, name: str) -> float | None:
        value = self._one(name)
        if value is None:
            return None
        text = repr(float(value)) if isinstance(value, float) else self._text(name, value)
        if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
            raise self.error(name, f"expected a number, got {shown(value)}")
        return float(text)

    def amount(self, name: str) -> float | None:
        if (number := self.number(name)) is not None and number < 0:
            raise self.error(name, f"expected a number that is not negative, got {number:g}")
        return number

    def flag(self, name: str) -> bool | None:
        value = self._one(name)
        if value is None or isinstance(value, bool):
            return value
        if (flag := _FLAGS.get(self._text(name, value).lower())) is None:
            raise self.error(name, f"expected 0 or 1, got {shown(value)}")
        return flag

    def texts(self, name: str) -> list[str]:
        """Also splits at commas, as some senders join a list into one string."""
        parts = (part.strip() for value in self._many(name) for part in self._text(name, value).split(","))
        return [part for part in parts if part]

    def lowered(self, name: str) -> list[str]:
        return [text.lower() for text in self.texts(name)]

    def integers(self, name: str) -> list[int]:
        return [self._integer(name, text) for text in self.texts(name)]

    def child(self, name: str) -> "Fields":
        """An absent object reads as an empty one."""
        if name not in self._children:
            value = self._one(name)
            self._children[name] = Fields({} if value is None else value, self._place_of(name), self._ignored)
        return self._children[name]

    def children(self, name: str, key: str | None = None) -> list["Fields"]:
        """With `key`, a bare value stands for an object that has only that field."""
        children = []
        for at, value in enumerate(self._many(name)):
            place = f"{self._place_of(name)}[{at}]"
            if key and not isinstance(value, Mapping):
                children += [
                    Fields({key: bare}, place) for bare in Fields({name: value}, self.place).texts(name)
                ]
            else:
                children.append(Fields(value, place, self._ignored))
        return children

    def is_number(self, name: str) -> bool:
        return isinstance(self._one(name), int | float)

    def refuse_blanks(self) -> None:
        """Where blank text in a field, or a list of only blanks at any depth, is more likely a lost value."""
        pending = [(str(name), value) for name, value in self._given.items() if value is not None]
        while pending:
            name, value = pending.pop()
            if isinstance(value, Mapping):
                pending += [(f"{name}.{key}", part) for key, part in value.items() if not _is_blank(part)]
            elif _is_blank(value) or (
                isinstance(value, list | tuple) and value and all(map(_is_blank, value))
            ):
                raise self.error(name, "is blank; leave it out if it restricts nothing")
            elif isinstance(value, list | tuple):
                pending += [(f"{name}[{at}]", part) for at, part in enumerate(value) if not _is_blank(part)]

    def has_object(self, name: str) -> bool:
        """Unlike `in`, this is true of an empty one."""
        return self._one(name) is not None

    def mentions(self, name: str) -> bool:
        """This is also true of an empty list."""
        self._asked.add(name)
        return name in self._data

    def refuse_unread(self, harmless: str = "") -> None:
        """A field that was neither read nor listed as harmless may be a restriction."""
        known = self._asked.union(harmless.split())
        for name in self._data:
            if name not in known and name in self and name not in self._ignored:
                raise self.error("", f"cannot honour the {unknown('field', name, known)}")

    def _place_of(self, name: str) -> str:
        return ".".join(filter(None, (self.place, name)))

    def _many(self, name: str) -> list[Any]:
        self._asked.add(name)
        value = self._data.get(name)
        if value is None:
            return []
        return [one for one in value if not _is_blank(one)] if isinstance(value, list | tuple) else [value]

    def _one(self, name: str) -> Any:
        values = self._many(name)
        if len(values) > 1:
            raise self.error(name, f"expected one value, got {len(values)}")
        return values[0] if values else None

    def _text(self, name: str, value: object) -> str:
        if isinstance(value, str):
            return value.strip()
        if isinstance(value, int) and not isinstance(value, bool) and abs(value) < 10**100:
            return str(value)
        if isinstance(value, float) and abs(value) < 2**53:  # a larger one has lost digits of its id
            return str(int(value) if value.is_integer() else value)
        raise self.error(name, f"expected text or a number, got {shown(value)}")

    def _integer(self, name: str, text: str) -> int:
        if not (match := _INTEGER.fullmatch(text)):
            raise self.error(name, f"expected a whole number, got {shown(text)}")
        return int(match[1])


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """For `json`, which would otherwise drop all but the last of a repeated field."""
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise InvalidInput(f"{shown(key)} is given twice")
        data[key] = value
    return data


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())
