"""What stands between a condition's brackets. Values are packed into `out` as they are read.

Each function starts after the '[' and returns (the position after the ']' or a fault, the end of `out`).
"""

import numpy as np

from mirach_protocol import packing
from mirach_protocol.jit import inner
from mirach_protocol.targeting import faults
from mirach_protocol.targeting.faults import fault
from mirach_protocol.targeting.scanner import (
    keyword,
    peek,
    read_decimal,
    read_integer,
    read_keyword,
    read_string,
    skip_space,
    word_end,
)

_COMMA, _CLOSE, _DOT = b",]."
_M, _KM, _MI = keyword("m"), keyword("km"), keyword("mi")
_LOWEST, _HIGHEST = -(2**63), 2**63 - 1


@inner
def read_list(text: np.ndarray, at: int, of_integers: bool, out: np.ndarray, used: int, room: int) -> tuple:
    """Also returns the number of values, which may not pass `room`."""
    at, count = skip_space(text, at), 0
    if peek(text, at) == _CLOSE:
        return at + 1, used, count
    while True:
        if count == room:
            return fault(faults.TOO_MANY, at), used, count
        first, count = at, count + 1
        if of_integers:
            at, used = _read_range(text, at, out, used)
        else:
            start, length, at = read_string(text, at, faults.NO_VALUE)
            if _at_dots(text, first) or (at >= 0 and _at_dots(text, at)):
                at = fault(faults.STRING_RANGE, first)
            used = packing.write_string(out, used, text, start, length)
        if at < 0:
            return at, used, count
        if peek(text, at) != _COMMA:
            return (at + 1 if peek(text, at) == _CLOSE else fault(faults.NO_COMMA, at)), used, count
        at = skip_space(text, at + 1)


@inner
def _read_range(text: np.ndarray, at: int, out: np.ndarray, used: int) -> tuple[int, int]:
    first, low, high = at, _LOWEST, _HIGHEST
    if not _at_dots(text, at):
        low, at = _read_bound(text, at)
        if at < 0:
            return at, used
        if not _at_dots(text, at):
            if peek(text, at) != _COMMA and peek(text, at) != _CLOSE and word_end(text, at + 1) > at + 1:
                return fault(faults.NO_INTEGER, first), used  # such as 18-24 or 1.5
            return at, packing.write_integer(out, used, low)
    at = skip_space(text, at + 2)
    if peek(text, at) != _COMMA and peek(text, at) != _CLOSE:
        high, at = _read_bound(text, at)
    if at >= 0 and low > high:
        return fault(faults.EMPTY_RANGE, first), used
    used = packing.write_integer(out, packing.write_array(out, used, 2), low)
    return at, packing.write_integer(out, used, high)


@inner
def _read_bound(text: np.ndarray, at: int) -> tuple[int, int]:
    quote = peek(text, at)
    is_quoted = quote == 39 or quote == 34
    value, end = read_integer(text, at + is_quoted)
    if end >= 0 and is_quoted:
        end = end + 1 if peek(text, end) == quote else fault(faults.NO_INTEGER, at)
    return value, (skip_space(text, end) if end >= 0 else end)


@inner
def _at_dots(text: np.ndarray, at: int) -> bool:
    return peek(text, at) == _DOT and peek(text, at + 1) == _DOT


@inner
def read_circle(text: np.ndarray, at: int, out: np.ndarray, used: int) -> tuple[int, int]:
    used = packing.write_array(out, used, 3)
    for part in range(3):
        first = skip_space(text, at)
        value, at = read_decimal(text, first)
        if at < 0:
            return at, used
        if part == 2:
            unit, after = read_keyword(text, at)
            if unit != _M and unit != _KM and unit != _MI:
                return fault(faults.NO_UNIT, at), used
            value, at = value * (1.0 if unit == _M else 1000.0 if unit == _KM else 1609.344), after
        if not (0 <= value < np.inf if part == 2 else abs(value) <= 90 * (part + 1)):
            return fault(faults.OFF_EARTH, first), used
        if peek(text, at) != (_CLOSE if part == 2 else _COMMA):
            return fault(faults.NO_CIRCLE, at), used
        at, used = at + 1, packing.write_float(out, used, value)
    return at, used
