"""Files of records or requests: JSON Lines, or JSON objects laid out in any other way, or one JSON array."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

import msgspec

from mirach_protocol.errors import InvalidInput

MAX_LINE_CHARACTERS = 1 << 24
_BETWEEN = re.compile(r"[\s,\ufeff]*")
_decode_line = msgspec.json.Decoder().decode
_lenient = json.JSONDecoder()  # reads NaN, so that such a record is rejected by field and can still be paused


def open_text(file: Any) -> TextIO:
    """Bytes that are not UTF-8 become lone surrogates, which reject their own line and no other."""
    return open(file, encoding="utf-8-sig", errors="surrogateescape", closefd=not isinstance(file, int))


def read_objects(text: TextIO) -> Iterator[tuple[int, object]]:
    """(line number, value). An InvalidInput stands in for what could not be read."""
    lines = _lines(text)
    first = next(lines, None)
    if first is None:
        return
    number, line = first
    if isinstance(line, str) and (line.lstrip().startswith("[") or line.strip() == "{" or _continues(line)):
        yield from _read_document(number, line + text.read())
        return
    for number, line in chain([first], lines):
        yield number, _read_line(line) if isinstance(line, str) else line


def _lines(text: TextIO) -> Iterator[tuple[int, str | InvalidInput]]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), 1):
        if (
            len(line) == MAX_LINE_CHARACTERS
            and not line.endswith("\n")
            and not (number == 1 and line[0] == "[")
        ):
            while line and not line.endswith("\n"):
                line = text.readline(MAX_LINE_CHARACTERS)
            yield number, InvalidInput(f"too long; the limit is {MAX_LINE_CHARACTERS:,} characters a line")
        elif _skip(line, 0) < len(line):
            yield number, line


def _continues(line: str) -> bool:
    """Whether an object goes on past its first line, as when a person has wrapped it."""
    return line.rstrip().endswith(",") and line.count("{") > line.count("}")


def _read_line(line: str) -> object:
    try:
        return _decode_line(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        value, end = _read_value(line, _skip(line, 0))
        if _skip(line, end) < len(line) and not isinstance(value, InvalidInput):
            return InvalidInput(
                f"not valid JSON: column {_skip(line, end) + 1}: more follows the first object"
            )
        return value


def _read_document(number: int, document: str) -> Iterator[tuple[int, object]]:
    at = counted = _skip(document, 0)
    in_array = document.startswith("[", at)
    at = _skip(document, at + in_array)
    while at < len(document):
        if in_array and document[at] == "]":
            in_array, at = False, _skip(document, at + 1)
            continue
        number, counted = number + document.count("\n", counted, at), at
        value, end = _read_value(document, at)
        if isinstance(value, InvalidInput):
            # Go on at the next line that begins an object with the same indentation.
            indent = document[document.rfind("\n", 0, at) + 1 : at]
            end = document.find(f"\n{indent if indent.isspace() else ''}{{", at)
            if end < 0:
                number += getattr(value, "lines_down", 0)
                yield number, InvalidInput(f"{value}; nothing after this was read")
                return
        yield number + getattr(value, "lines_down", 0), value
        at = _skip(document, end)
    if in_array:
        yield number, InvalidInput("not valid JSON: the array is never closed, so the file may be cut short")


def _skip(text: str, at: int) -> int:
    return _BETWEEN.match(text, at).end()  # type: ignore[union-attr]


class _Unreadable(InvalidInput):
    lines_down = 0  # from the start of the value


def _read_value(text: str, at: int) -> tuple[object, int]:
    try:
        return _lenient.raw_decode(text, at)
    except json.JSONDecodeError as error:
        place = min(error.pos, len(text.rstrip()))
        column = place - text.rfind("\n", 0, place)
        problem = _Unreadable(
            f"not valid JSON: column {column}: {error.msg[0].lower()}{error.msg[1:].removesuffix(' at')}"
        )
        problem.lines_down = text.count("\n", at, place)
        if "\0" in text[at : at + 8]:
            problem.args = ("not UTF-8 text; save the file as UTF-8",)
    except (RecursionError, ValueError):
        problem = _Unreadable("not valid JSON: nested too deeply, or a number is too long")
    return problem, at
