"""Every value is one 8-byte word: a float64 number, or an int64 category.

            missing   failed
number      NaN       +infinity
category    -1        -2

A failure travels through the steps as a value, so it reaches exactly the features that depend on it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mirach_protocol.jit import inner

MISSING, FAILED = -1, -2
MISSING_NUMBER, FAILED_NUMBER = (int(word) for word in np.array([np.nan, np.inf]).view(np.int64))
NEVER = -(2**62)  # a time before all others
SIGN = -(2**63)
_FIRST_FACTOR, _SECOND_FACTOR = 0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64

Pointer = Any  # indexed without the wrap-around test that arrays pay for


def _pointer_to(element: Any) -> Any:
    def typed(_: Any, memory: Any, offset: Any) -> Any:
        pointer = types.CPointer(element)

        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            start = arguments[0]
            if isinstance(memory, types.Array):
                start = context.make_array(memory)(context, builder, start).data
            start = builder.bitcast(start, context.get_value_type(pointer))
            return builder.gep(start, [arguments[1]])

        return pointer(memory, types.int64), emit

    return intrinsic(typed)


# `ints(memory, offset)` points `offset` elements into an array, or past another pointer.
ints, floats, halves = (_pointer_to(element) for element in (types.int64, types.float64, types.int32))


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, given: builder.ctpop(given[0])


@intrinsic
def lowest_one(_: Any, word: Any) -> Any:
    is_never_zero = ir.IntType(1)(1)
    return types.int64(types.int64), lambda context, builder, _, given: builder.cttz(given[0], is_never_zero)


@intrinsic
def without_lowest_one(_: Any, word: Any) -> Any:
    """Not `word & (word - 1)`: Numba lets LLVM assume that a sum or difference never overflows."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.and_(given[0], builder.sub(given[0], given[0].type(1)))

    return types.int64(types.int64), emit


@inner
def mix(word: int) -> int:
    """SplitMix64's finaliser. Trained models depend on its results, so it never changes."""
    word = (word ^ ((word >> 30) & (2**34 - 1))) * _FIRST_FACTOR
    word = (word ^ ((word >> 27) & (2**37 - 1))) * _SECOND_FACTOR
    return word ^ ((word >> 31) & (2**33 - 1))


@inner
def hashed_category(word: int) -> int:
    """Negative, and so no whole number's category, but neither MISSING nor FAILED."""
    return (mix(word) | SIGN) & ~2


@inner
def probe(table: Pointer, mask: int, key: int) -> int:
    """In a table of (key, value) pairs, free where the value is 0: the place of `key`, or a free one."""
    at = (key >> 2) & mask
    while table[2 * at + 1] != 0 and table[2 * at] != key:
        at = (at + 1) & mask
    return 2 * at
