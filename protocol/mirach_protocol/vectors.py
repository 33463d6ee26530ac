"""Users' numbers to float32. Whoever quantises them finds NaN and infinity."""

import struct
from typing import Any

import numpy as np

from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.limits import MAX_DIM, MAX_EXPERTS
from mirach_protocol.shapes import to_shape

_FLOAT32 = np.dtype(np.float32)


def vector_bytes(numbers: Any, length: int, place: str) -> bytes:
    is_array = isinstance(numbers, np.ndarray)
    if not (numbers.ndim == 1 if is_array else isinstance(numbers, list | tuple)):
        raise InvalidInput(f"{place}: expected a list of {length} numbers, got {shown(numbers)}")
    if len(numbers) != length:
        raise InvalidInput(f"{place}: expected {length} numbers, got {len(numbers)}")
    if is_array and numbers.dtype == _FLOAT32:
        return numbers.tobytes()
    try:
        return struct.pack(f"={length}f", *to_shape(numbers.tolist() if is_array else numbers, list[float]))
    except InvalidInput as error:
        raise InvalidInput(f"{place}{error}") from None
    except OverflowError:
        raise InvalidInput(not_finite(place)) from None


def expert_matrix(rows: Any, place: str) -> np.ndarray:
    """[experts, dim] float32."""
    is_array = isinstance(rows, np.ndarray)
    if not (rows.ndim == 2 if is_array else _is_list(rows) and all(map(_is_list, rows[:1]))):
        raise InvalidInput(f"{place}: expected a list of vectors, one for each expert")
    if not 1 <= len(rows) <= MAX_EXPERTS:
        raise InvalidInput(f"{place}: expected 1 to {MAX_EXPERTS} experts, got {len(rows)}")
    dim = len(rows[0])
    if not 1 <= dim <= MAX_DIM:
        raise InvalidInput(f"{place}: expected vectors of 1 to {MAX_DIM} numbers, got {dim}")
    if is_array and rows.dtype == _FLOAT32:
        return rows
    packed = b"".join([vector_bytes(row, dim, f"{place}[{expert}]") for expert, row in enumerate(rows)])
    return np.frombuffer(packed, _FLOAT32).reshape(len(rows), dim)


def not_finite(place: str) -> str:
    return f"{place}: holds NaN, infinity or a number beyond float32"


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
