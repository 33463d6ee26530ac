"""The part of MessagePack that programs and facts use, for compiled code. Python uses msgspec."""

import numpy as np
from numba import int8, int64

from mirach_protocol.jit import inner
from mirach_protocol.memory import move

NIL, BOOLEAN, INTEGER, FLOAT, STRING, ARRAY, MAP = range(7)
PACKED_FALSE, PACKED_TRUE = 0xC2, 0xC3


@inner
def read_token(data: np.ndarray, at: int) -> tuple[int, int, int]:
    """(kind, value, end). The value is a size for a string, array or map, and the bits of a float.

    A string's bytes come just before its end; an array's or map's items come after it.
    """
    tag = int64(data[at])
    if 0xA0 <= tag < 0xC0:
        return STRING, tag - 0xA0, at + 1 + tag - 0xA0
    if tag < 0x80 or tag >= 0xE0:
        return INTEGER, int64(int8(tag)), at + 1
    if tag < 0xA0:
        return (MAP if tag < 0x90 else ARRAY), tag & 15, at + 1
    if tag <= PACKED_TRUE:
        return (NIL if tag == 0xC0 else BOOLEAN), tag & 1, at + 1
    if tag == 0xCB:
        kind, size = FLOAT, 8
    elif tag <= 0xD3:
        kind, size = INTEGER, 1 << (tag & 3)
    elif tag <= 0xDB:
        kind, size = STRING, 1 << (tag - 0xD9)
    else:
        kind, size = (ARRAY if tag <= 0xDD else MAP), 2 << (tag & 1)
    value = -1 if 0xD0 <= tag <= 0xD3 and data[at + 1] >= 0x80 else 0
    for offset in range(size):
        value = value << 8 | int64(data[at + 1 + offset])
    return kind, value, at + 1 + size + (value if kind == STRING else 0)


@inner
def write_integer(out: np.ndarray, at: int, value: int) -> int:
    if -32 <= value < 128:
        return _write(out, at, value & 0xFF, 0, 0)
    if -(2**15) <= value < 2**15:
        return _write(out, at, 0xD1, value, 2)
    return _write(out, at, 0xD2, value, 4) if -(2**31) <= value < 2**31 else _write(out, at, 0xD3, value, 8)


@inner
def write_float(out: np.ndarray, at: int, value: float) -> int:
    return _write(out, at, 0xCB, int64(np.float64(value).view(np.int64)), 8)


@inner
def write_array(out: np.ndarray, at: int, size: int) -> int:
    return _write(out, at, 0x90 + size, 0, 0) if size < 16 else _write(out, at, 0xDD, size, 4)


@inner
def write_string(out: np.ndarray, at: int, text: np.ndarray, start: int, size: int) -> int:
    at = _write(out, at, 0xA0 + size, 0, 0) if size < 32 else _write(out, at, 0xDB, size, 4)
    move(out, at, text, start, size)
    return at + size


@inner
def _write(out: np.ndarray, at: int, tag: int, value: int, size: int) -> int:
    out[at] = tag
    for offset in range(size):
        out[at + size - offset] = value >> 8 * offset & 0xFF
    return at + 1 + size
