"""Files of records or requests: JSON objects, one a line or laid out freely, bare or in an array."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import msgspec

from mirach_protocol.errors import InvalidInput, shown

MAX_CHARACTERS = 1 << 24  # in one object
_TOO_LONG = f"too long; the limit is {MAX_CHARACTERS:,} characters an object"
_GAP = re.compile(r"[\s,\ufeff]*")
_NEXT_BRACKET = re.compile(r'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}])')
Decode = Callable[[str], object]
_decode_quickly: Decode = msgspec.json.Decoder().decode


def open_text(file: Any) -> TextIO:
    """Bytes that are not UTF-8 become lone surrogates, which reject their own object and no other."""
    return open(file, encoding="utf-8-sig", errors="surrogateescape", closefd=not isinstance(file, int))


def read_objects(text: TextIO, decode: Decode | None = None) -> Iterator[tuple[int, object]]:
    """(line number, value). An InvalidInput stands in for what could not be read."""
    # The standard decoder reads NaN, so that such a record is rejected by field, and can still pause its ad.
    splitter, quick = _Splitter(decode or json.loads), decode or _decode_quickly
    for number, line in enumerate(iter(lambda: text.readline(MAX_CHARACTERS), ""), 1):
        if len(line) == MAX_CHARACTERS and not line.endswith("\n"):
            if not line.lstrip().startswith("["):
                while line and not line.endswith("\n"):
                    line = text.readline(MAX_CHARACTERS)
                yield number, InvalidInput(_TOO_LONG)
                continue
            line += text.readline()
        if line[0] == "{" and not splitter.pieces:
            try:
                value = quick(line)
            except (ValueError, msgspec.DecodeError, RecursionError):
                pass
            else:
                yield number, value
                continue
        yield from splitter.take(number, line)
    yield from splitter.finish()


class _Splitter:
    """Finds where each object ends by its brackets, so that a broken one costs no other."""

    def __init__(self, decode: Decode) -> None:
        self.pieces: list[str] = []  # of the object that is open
        self._decode, self._array_line = decode, 0
        self._line = self._column = self._depth = self._size = 0

    def take(self, number: int, line: str) -> Iterator[tuple[int, object]]:
        if self.pieces and line.lstrip().startswith("{") and line.index("{") <= self._column:
            yield self._close()  # the next object has begun
        at = 0
        while at < len(line):
            if not self.pieces:
                at = _GAP.match(line, at).end()  # type: ignore[union-attr]
                if at == len(line):
                    return
                if line[at] == ("]" if self._array_line else "["):
                    self._array_line, at = 0 if self._array_line else number, at + 1
                    continue
                if line[at] not in "{[":
                    yield number, _not_an_object(line[at : at + 30])
                    if (at := line.find("{", at)) < 0 or not self._array_line:
                        return
                self._line, self._column, self._depth, self._size = number, at, 0, 0
            end = self._end_of_object(line, at)
            self._size += end - at
            if self._size <= MAX_CHARACTERS or not self.pieces:
                self.pieces.append(line[at:end])
            if self._depth == 0:
                yield self._close()
            at = end

    def finish(self) -> Iterator[tuple[int, object]]:
        if self.pieces:
            yield self._close()
        elif self._array_line:
            yield self._array_line, InvalidInput("this array is never closed, so the file may be cut short")

    def _end_of_object(self, line: str, at: int) -> int:
        while bracket := _NEXT_BRACKET.match(line, at):
            at, self._depth = bracket.end(), self._depth + (1 if bracket[1] in "[{" else -1)
            if self._depth == 0:
                return at
        return len(line)

    def _close(self) -> tuple[int, object]:
        text, self.pieces = "".join(self.pieces).rstrip(), []
        try:
            return self._line, InvalidInput(_TOO_LONG) if self._size > MAX_CHARACTERS else self._decode(text)
        except json.JSONDecodeError as error:
            column = error.colno + (self._column if error.lineno == 1 else 0)
            cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at")
            if "\0" in text[:8]:
                return self._line, _not_an_object(text)
            return self._line + error.lineno - 1, InvalidInput(f"not valid JSON: column {column}: {cause}")
        except InvalidInput as error:
            return self._line, error
        except (RecursionError, ValueError):
            return self._line, InvalidInput("not valid JSON: nested too deeply, or a number is too long")


def _not_an_object(text: str) -> InvalidInput:
    if "\0" in text[:8]:
        return InvalidInput("not UTF-8 text; save the file as UTF-8")
    return InvalidInput(f"not valid JSON: expected an object, found {shown(text.strip())}")
