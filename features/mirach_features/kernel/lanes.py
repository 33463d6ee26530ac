"""Comparisons of 64 values at once, to a bit each. LLVM fits them to the CPU's vectors, whatever it has.

The first operand points to 64 words. The second does too, or is one word that stands for all 64.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mirach_features.kernel.words import Pointer
from mirach_protocol.jit import inner

LANES = 64
_FEW_VALUES = 128  # up to here, a vector pass for each value beats a binary search for each word
_WORDS, _NUMBERS = ir.VectorType(ir.IntType(64), LANES), ir.VectorType(ir.DoubleType(), LANES)


def _vector(builder: Any, operand: Any) -> Any:
    if isinstance(operand.type, ir.PointerType):
        return builder.load(builder.bitcast(operand, _WORDS.as_pointer()), align=8)
    first = builder.insert_element(_WORDS(None), operand, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _comparison(relation: str) -> Any:
    def emit(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        vectors = [_vector(builder, operand) for operand in operands]
        if relation == "==":
            bits = builder.icmp_signed(relation, *vectors)
        else:
            bits = builder.fcmp_ordered(relation, *(builder.bitcast(each, _NUMBERS) for each in vectors))
        return builder.bitcast(bits, ir.IntType(64))

    def typed(_: Any, left: Any, right: Any) -> Any:
        return types.int64(left, right if isinstance(right, types.CPointer) else types.int64), emit

    return intrinsic(typed)


same_words, less_numbers, at_most_numbers = map(_comparison, ("==", "<", "<="))


@inner
def listed_words(words: Pointer, listed: Pointer, count: int) -> int:
    """Which of the 64 words are among the `count` rising ones in `listed`."""
    bits = 0
    if count <= _FEW_VALUES:
        for at in range(count):
            bits |= same_words(words, listed[at])
        return bits
    for lane in range(LANES):
        at, span = 0, count + 0
        while span > 1:
            half = span >> 1
            at += half * (listed[at + half] <= words[lane])
            span -= half
        bits |= (listed[at] == words[lane]) << lane
    return bits
