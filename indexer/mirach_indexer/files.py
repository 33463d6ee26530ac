"""Files of records or requests: JSON objects, one a line or laid out freely, bare or in an array."""

import json
import re
from collections.abc import Callable, Generator, Iterator
from typing import IO

import msgspec

from mirach_protocol.errors import InvalidInput, shown

MAX_CHARACTERS = 1 << 24  # in one object
MAX_DEPTH = 500
_TOO_DEEP = f"nested too deeply; the limit is {MAX_DEPTH} levels"
_TOO_LONG = f"too long; the limit is {MAX_CHARACTERS:,} characters an object"
# UTF-16, and compressed files and spreadsheets, show in their first bytes.
_NOT_TEXT = re.compile(r"[\udc80-\udcff]|.{0,3}[\x00-\x08\x0e-\x1f]")
_GAP = re.compile(r"[\s,\ufeff]*")
_NEXT_BRACKET = re.compile(r'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}])')
Decode = Callable[[str], object]
Found = tuple[int, object]  # a line number, and a value or an InvalidInput
_decode_quickly: Decode = msgspec.json.Decoder().decode


def read_objects(text: IO[str], decode: Decode | None = None) -> Iterator[Found]:
    """An InvalidInput stands in for what could not be read. Memory does not grow with a line's length."""
    # The standard decoder reads NaN, so that such a record is rejected by field, and can still pause its ad.
    splitter, quick = _Splitter(decode or json.loads), decode or _decode_quickly
    for number, line in enumerate(iter(lambda: text.readline(MAX_CHARACTERS), ""), 1):
        if number == 1 and _NOT_TEXT.match(line):
            yield 1, InvalidInput("not UTF-8 text; save the file as UTF-8, uncompressed")
            return
        if line[0] == "{" and not splitter.pieces and not _is_cut(line):
            try:
                value = quick(line)
            except (ValueError, msgspec.DecodeError, RecursionError):
                pass
            else:
                yield number, value
                continue
        offset = 0
        while used := (yield from splitter.take(number, line, offset)):
            line, offset = line[used:] + text.readline(used), offset + used
        while _is_cut(line):
            line = text.readline(MAX_CHARACTERS)
    yield from splitter.finish()


def _is_cut(line: str) -> bool:
    return len(line) == MAX_CHARACTERS and not line.endswith("\n")


class _Splitter:
    """Finds where each object ends by its brackets, so that a broken one costs no other."""

    def __init__(self, decode: Decode) -> None:
        self.pieces: list[str] = []  # of the object that is open
        self._decode, self._array_line = decode, 0
        self._line = self._column = self._depth = self._size = 0
        self._is_refused = False  # past a limit, so that all is skipped until the next object begins

    def take(self, number: int, line: str, offset: int) -> Generator[Found, None, int]:
        """`line` starts at column `offset`. If it is cut, returns where to go on, or 0 to skip the rest."""
        if self.pieces and line.lstrip().startswith("{") and line.index("{") <= self._column:
            yield from self._close()  # the next object has begun
        at, is_cut = 0, _is_cut(line)
        while at < len(line) and not self._is_refused:
            if not self.pieces:
                at = _GAP.match(line, at).end()  # type: ignore[union-attr]
                if at == len(line):
                    break
                if line[at] == ("]" if self._array_line else "["):
                    self._array_line, at = 0 if self._array_line else number, at + 1
                    continue
                if line[at] not in "{[":
                    found = shown(line[at : at + 30].strip())
                    yield number, InvalidInput(f"not valid JSON: expected an object, found {found}")
                    if (at := line.find("{", at)) < 0 or not self._array_line:
                        return 0
                self._line, self._column, self._depth, self._size = number, offset + at, 0, 0
            end = self._end_of_object(line, at)
            if is_cut and at and 0 < self._depth <= MAX_DEPTH:
                return at  # the object is read again, with more of its line
            self._size += end - at
            self.pieces.append(line[at:end])
            if self._depth > MAX_DEPTH or self._size > MAX_CHARACTERS or (is_cut and self._depth):
                self._is_refused = True
                cause = _TOO_DEEP if self._depth > MAX_DEPTH else _TOO_LONG
                yield (
                    self._line,
                    InvalidInput(cause + "; the rest of its line is skipped" * bool(self._column)),
                )
            elif self._depth == 0:
                yield from self._close()
            at = end
        return at if is_cut and not self._is_refused else 0

    def finish(self) -> Iterator[Found]:
        if self.pieces:
            yield from self._close()
        elif self._array_line:
            yield self._array_line, InvalidInput("this array is never closed, so the file may be cut short")

    def _end_of_object(self, line: str, at: int) -> int:
        while bracket := _NEXT_BRACKET.match(line, at):
            at, self._depth = bracket.end(), self._depth + (1 if bracket[1] in "[{" else -1)
            if not 0 < self._depth <= MAX_DEPTH:
                return at
        return len(line)

    def _close(self) -> Iterator[Found]:
        pieces, was_refused, self.pieces, self._is_refused = self.pieces, self._is_refused, [], False
        if not was_refused:
            yield self._decoded("".join(pieces).rstrip())

    def _decoded(self, text: str) -> Found:
        try:
            return self._line, self._decode(text)
        except json.JSONDecodeError as error:
            column = error.colno + (self._column if error.lineno == 1 else 0)
            cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at")
            return self._line + error.lineno - 1, InvalidInput(f"not valid JSON: column {column}: {cause}")
        except InvalidInput as error:
            return self._line, error
        except (RecursionError, ValueError):
            return self._line, InvalidInput("not valid JSON: nested too deeply, or a number is too long")
