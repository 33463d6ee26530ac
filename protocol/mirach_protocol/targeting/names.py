"""Declared names, in a form that compiled code can search."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numba import int64

from mirach_protocol.jit import inner
from mirach_protocol.memory import compare
from mirach_protocol.spec import ValueType

NAME = np.dtype([("start", "i4"), ("length", "i4"), ("number", "i4"), ("type", "i4")])


class Names(NamedTuple):
    data: np.ndarray  # uint8
    entries: np.ndarray  # NAME, by length and then bytes; numbers follow the order of declaration

    @staticmethod
    def of(types: Mapping[str, ValueType]) -> "Names":
        data, entries = bytearray(), []
        numbered = [(name.encode(), number, kind) for number, (name, kind) in enumerate(types.items())]
        for name, number, kind in sorted(numbered, key=lambda entry: (len(entry[0]), entry[0])):
            entries.append((len(data), len(name), number, kind))
            data += name
        return Names(np.frombuffer(data, np.uint8), np.array(entries, NAME))


@inner
def find_name(names: Names, text: np.ndarray, start: int, length: int) -> tuple[int, int]:
    """(number, type), or (-1, -1)."""
    low, high = 0, len(names.entries)
    while low < high:
        middle = (low + high) >> 1
        name = names.entries[middle]
        order = length - name.length
        if order == 0:
            order = compare(text, start, names.data, name.start, length)
        if order == 0:
            return int64(name.number), int64(name.type)
        if order < 0:
            high = middle
        else:
            low = middle + 1
    return -1, -1
