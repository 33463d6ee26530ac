"""The steps that test values, 64 events to a word. A test of a missing value is false."""

from mirach_features.kernel.lanes import LANES, at_most_numbers, less_numbers, listed_words, same_words
from mirach_features.kernel.steps import (
    AT,
    EACH_A,
    EACH_B,
    EACH_OUT,
    FLAGS,
    OP,
    OUT,
    REPEATED,
    SIZE,
    STEP,
    A,
    B,
    Op,
    marks,
)
from mirach_features.kernel.words import Pointer, halves, ints
from mirach_protocol.jit import inner


@inner
def run_conditions(step: Pointer, constants: Pointer, buffer: Pointer, events: int) -> Pointer:
    repeated = ints(buffer, REPEATED)
    while Op.EVERY <= step[OP] < Op.COUNT:
        op, flags = step[OP], step[FLAGS]
        out, left, right = ints(buffer, step[OUT]), ints(buffer, step[A]), ints(buffer, step[B])
        words = (events + LANES - 1) // LANES if flags & EACH_OUT else 1
        if op == Op.EVERY:
            out[0], out[1] = 0, -1
        elif op <= Op.NOT:
            out[0] = left[0] | right[0]
            for word in range(1, words + 1):
                x, y = left[word if flags & EACH_A else 1], right[word if flags & EACH_B else 1]
                out[word] = x & y if op == Op.AND else x | y if op == Op.OR else ~x
        else:
            missing, failed = marks(flags)
            out[0] = (flags & EACH_A == 0 and left[0] == failed) or (
                flags & EACH_B == 0 and right[0] == failed
            )
            for lane in range(LANES):
                repeated[lane] = (right if flags & EACH_A else left)[0]
            for word in range(words):
                xs = ints(left, LANES * word) if flags & EACH_A else repeated
                ys = ints(right, LANES * word) if flags & EACH_B else repeated if flags & EACH_OUT else right
                if op == Op.IS_IN:
                    bits = listed_words(xs, ints(constants, step[AT]), step[SIZE])
                elif op <= Op.EQUAL:  # a value exists if it equals itself
                    bits = same_words(xs, ys) & ~same_words(xs, missing) & ~same_words(xs, failed)
                else:
                    bits = less_numbers(xs, ys) if op == Op.LESS else at_most_numbers(xs, ys)
                    bits &= ~same_words(ys, failed)
                out[1 + word] = bits if flags & EACH_OUT else -(bits & 1)
        step = halves(step, STEP)
    return step
