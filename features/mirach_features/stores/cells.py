"""A field's value as cells. There is no schema: a feature says whether it reads a number or a category.

So that JSON, CSV and Parquet agree, 17, 17.0 and "17" are one value, and so are 1, True and "true".
"""

import functools
import hashlib
import math
import re
import struct
from decimal import Decimal

import numpy as np

from mirach_features.kernel.rows import NUMBER, SPELLING, TAG, TEXT, WHOLE
from mirach_features.kernel.words import MISSING, SIGN, hashed_category
from mirach_protocol.errors import InvalidInput
from mirach_protocol.jit import entry
from mirach_protocol.limits import MAX_ID

Cells = tuple[tuple[int, int], ...]  # tags and words

_WHOLE = re.compile(r"(0|[1-9]\d{0,18})(\.0)?", re.ASCII)
_NUMBER = re.compile(r"[+-]?(\d{1,15}(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)  # more digits make an id
_TRUTHS = {"true": 1, "false": 0}


def to_cells(value: object) -> Cells:
    """None, NaN and blank text have no cells. Errors do not quote the value, which is a user's."""
    if isinstance(value, str):
        return _text_cells(value) if len(value) > 64 else _short_text_cells(value)
    if isinstance(value, int):
        if 0 <= value <= MAX_ID:
            return ((WHOLE, int(value)),)
        if value.bit_length() <= 256:
            return _text_cells(str(value))
        raise InvalidInput("the number is too large")
    if isinstance(value, float):
        if value.is_integer() and 0 <= value <= MAX_ID:
            return ((WHOLE, int(value)),)
        if math.isinf(value):
            raise InvalidInput("expected a finite number")
        return () if math.isnan(value) else ((NUMBER, number_word(value)),)
    if value is None:
        return ()
    if isinstance(value, Decimal) and value.is_finite() and value.adjusted() < 77 and value == int(value):
        return to_cells(int(value))  # warehouses export ids as decimals, and a float would round them
    if isinstance(value, np.floating | Decimal):
        return to_cells(float(value))
    if isinstance(value, np.integer | np.bool_):
        return to_cells(int(value))
    raise InvalidInput(f"expected one number, text or boolean, got {type(value).__name__}")


def category_of(value: object) -> int:
    """The integer that a category feature gives for `value`: a whole number itself, or a negative hash."""
    cells = to_cells(value)
    if not cells:
        return MISSING
    tag, word = cells[-1]
    return _number_category(word) if tag == NUMBER else word


def number_word(number: float) -> int:
    return struct.unpack("<q", struct.pack("<d", number + 0.0))[0]


@functools.lru_cache(maxsize=1 << 16)
def field_hash(source: str, name: str) -> int:
    return _digest(f"{source}.{name}") & ~TAG


def _text_cells(text: str) -> Cells:
    text = text.strip()  # as a CSV file's cells are
    if text in ("", "NaN", "nan"):
        return ()
    if (whole := _WHOLE.fullmatch(text)) and int(whole[1]) <= MAX_ID:
        return ((WHOLE, int(whole[1])),)
    if (truth := _TRUTHS.get(text.lower())) is not None:
        return ((WHOLE, truth),)
    category = (_digest(text) | SIGN) & ~2
    if not _NUMBER.fullmatch(text) or math.isinf(number := float(text)):
        return ((TEXT, category),)
    is_plain = repr(number) in (text, text + ".0")
    return to_cells(number) if is_plain else (*to_cells(number), (SPELLING, category))


_short_text_cells = functools.lru_cache(maxsize=1 << 14)(_text_cells)


def _digest(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@entry
def _number_category(word: int) -> int:
    return hashed_category(word)
