"""A user's history, or profile, as one stored value, so that reading it takes one look-up and no parsing.

Little-endian: "MRFU", the format (uint32), the value's length in bytes (int64), the time in µs up to which
the user was deleted (int64), then the rows of kernel/rows.py.
"""

import struct

import numpy as np

from mirach_features import limits
from mirach_features.kernel import rows
from mirach_features.kernel.words import NEVER
from mirach_protocol.errors import InvalidInput

FORMAT = 1
_MAGIC = b"MRFU"
_HEADER = struct.Struct("<4sIqq")
HEADER_WORDS = _HEADER.size // 8


class Unreadable(InvalidInput):
    """A stored value that this release cannot read."""


class Damaged(Unreadable):
    """One that no release can."""


def deleted_until_us(blob: bytes) -> int:
    """Checks the header on the way."""
    if len(blob) >= _HEADER.size and len(blob) % 8 == 0:
        magic, version, length, until_us = _HEADER.unpack_from(blob)
        if magic == _MAGIC and version != FORMAT:
            raise Unreadable(
                f"the stored data is in format {version}, and this release reads format {FORMAT}"
            )
        if magic == _MAGIC and length == len(blob):
            return until_us
    raise Damaged("the stored data is damaged; delete the user to clear it")


def newest_us(blob: bytes, until_us: int) -> int:
    """The time of the newest row up to `until_us`, or of the last deletion if that is later."""
    deleted_us, words, at = deleted_until_us(blob), memoryview(blob).cast("q"), HEADER_WORDS
    while at + rows.HEADER <= len(words):
        if words[at + rows.TIME] <= until_us:
            return max(deleted_us, words[at + rows.TIME])
        at += rows.HEADER + 2 * (words[at + rows.CELLS] & rows.CELL_COUNT)
    return deleted_us


def packed(words: bytes | memoryview, until_us: int) -> bytes:
    return _HEADER.pack(_MAGIC, FORMAT, _HEADER.size + len(words), until_us) + words


def merged(blob: bytes | None, new: np.ndarray, until_us: int, is_profile: bool) -> bytes:
    blob = blob or packed(b"", NEVER)
    until_us = max(until_us, deleted_until_us(blob))
    old = np.frombuffer(blob, np.int64, offset=_HEADER.size)
    out = np.empty(len(old) + len(new), np.int64)
    most = limits.KEPT_PROFILE_VALUES if is_profile else limits.KEPT_EVENTS
    slots = 2 << min(most, len(out) // rows.HEADER).bit_length() if is_profile else 0
    length = rows.merge(old, new, until_us, most, np.zeros(2 * slots, np.int64), out)
    return packed(out.data.cast("B")[: 8 * length], until_us)
