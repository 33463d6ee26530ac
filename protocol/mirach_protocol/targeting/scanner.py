"""Words, quoted strings and numbers. Each function takes a position and returns a later one, or a fault."""

import numpy as np
from numba import int64, uint64

from mirach_protocol.jit import inner
from mirach_protocol.targeting import faults
from mirach_protocol.targeting.faults import fault

# `escapes` rewrites text with these two bytes, which UTF-8 never uses.
RAW_QUOTE = 0xFF  # encloses a string that has no escapes left
PREPARED = 0xFE  # ends the text, and vouches for its non-ASCII letters


def keyword(word: str) -> int:
    return int.from_bytes(word.encode(), "big")


@inner
def peek(text: np.ndarray, at: int) -> int:
    return int64(text[uint64(at)]) if at < len(text) else PREPARED


@inner
def skip_space(text: np.ndarray, at: int) -> int:
    while peek(text, at) == 32 or 9 <= peek(text, at) <= 13:
        at += 1
    return at


@inner
def word_end(text: np.ndarray, at: int) -> int:
    while True:
        byte = peek(text, at)
        if not (97 <= byte | 32 <= 122 or 48 <= byte <= 57 or byte == 95 or 128 <= byte < PREPARED):
            return at
        at += 1


@inner
def read_keyword(text: np.ndarray, at: int) -> tuple[int, int]:
    """(the word here in lower case, as `keyword` spells it; the next token's position)."""
    end, word = word_end(text, at), 0
    if end - at < 8:
        for position in range(at, end):
            word = word << 8 | int64(text[position]) | 32
    return word, skip_space(text, end)


@inner
def read_string(text: np.ndarray, at: int, missing: int) -> tuple[int, int, int]:
    """A bare or quoted string: (start, length, the next token's position)."""
    quote = peek(text, at)
    if quote == 39 or quote == 34 or quote == RAW_QUOTE:
        for end in range(at + 1, len(text)):
            if text[end] == quote:
                return at + 1, end - at - 1, skip_space(text, end + 1)
            if text[end] == 92 and quote != RAW_QUOTE:
                return 0, 0, fault(faults.UNPREPARED if text[-1] != PREPARED else faults.OPEN_QUOTE, at)
        return 0, 0, fault(faults.OPEN_QUOTE, at)
    end, high_bits = word_end(text, at), 0
    if end == at:
        return 0, 0, fault(missing, at)
    for position in range(at, end):
        high_bits |= text[position] & 128
    if high_bits and text[-1] != PREPARED:
        return 0, 0, fault(faults.UNPREPARED, at)
    return at, end - at, skip_space(text, end)


@inner
def read_integer(text: np.ndarray, at: int) -> tuple[int, int]:
    """(value, end)."""
    negative = peek(text, at) == 45
    first = at + 1 if negative or peek(text, at) == 43 else at
    end, value = first, 0  # counted downwards, since int64 reaches further that way
    while 48 <= peek(text, end) <= 57:
        digit = peek(text, end) - 48
        if value < -922337203685477580 or (value == -922337203685477580 and digit > 7 + negative):
            return 0, fault(faults.HUGE_INTEGER, at)
        value, end = value * 10 - digit, end + 1
    if end == first or word_end(text, end) != end:
        return 0, fault(faults.NO_INTEGER, at)
    return (value if negative else -value), end


@inner
def read_decimal(text: np.ndarray, at: int) -> tuple[float, int]:
    """(value, the next token's position)."""
    sign = -1.0 if peek(text, at) == 45 else 1.0
    end = at + 1 if sign < 0 or peek(text, at) == 43 else at
    value, digits, exponent, in_fraction = 0.0, 0, 0, False
    while 48 <= peek(text, end) <= 57 or (peek(text, end) == 46 and not in_fraction):
        if peek(text, end) == 46:
            in_fraction = True
        elif value < 1e18:
            value, digits, exponent = value * 10 + (peek(text, end) - 48), 1, exponent - in_fraction
        else:
            exponent += not in_fraction
        end += 1
    if digits == 0:
        return 0.0, fault(faults.NO_CIRCLE, at)
    if peek(text, end) | 32 == 101:
        direction = -1 if peek(text, end + 1) == 45 else 1
        end += 2 if direction < 0 or peek(text, end + 1) == 43 else 1
        power, first = 0, end
        while 48 <= peek(text, end) <= 57 and power < 1000:
            power, end = power * 10 + peek(text, end) - 48, end + 1
        if end == first:
            return 0.0, fault(faults.NO_CIRCLE, at)
        exponent += direction * power
    scale = 10.0 ** np.float64(abs(exponent))
    return sign * (value / scale if exponent < 0 else value * scale), skip_space(text, end)
