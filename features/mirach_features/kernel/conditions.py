"""The steps that test values, 64 events to a word. A test of a missing value is false."""

import numpy as np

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
from mirach_features.kernel.words import Pointer, floats, halves, ints
from mirach_protocol.jit import inner

_FEW_VALUES = 32  # up to here, a vector pass for each value beats a binary search for each event


@inner
def run_conditions(step: Pointer, constants: Pointer, buffer: Pointer, events: int) -> Pointer:
    repeated = ints(buffer, REPEATED)
    while Op.EVERY <= step[OP] < Op.COUNT:
        op, flags = step[OP], step[FLAGS]
        out, left, right = ints(buffer, step[OUT]), ints(buffer, step[A]), ints(buffer, step[B])
        words, lanes = ((events + 63) >> 6, 64) if flags & EACH_OUT else (1, 1)
        if op == Op.EVERY:
            out[0], out[1] = 0, -1
        elif op <= Op.NOT:
            out[0] = left[0] | right[0]
            for word in range(1, words + 1):
                x, y = left[word if flags & EACH_A else 1], right[word if flags & EACH_B else 1]
                out[word] = x & y if op == Op.AND else x | y if op == Op.OR else ~x
        else:
            single = (right if flags & EACH_A else left)[0]
            _, failed = marks(flags)
            out[0] = (flags & EACH_A == 0 and left[0] == failed) or (
                flags & EACH_B == 0 and right[0] == failed
            )
            for lane in range(lanes):
                repeated[lane] = single
            for word in range(words):
                xs = ints(left, 64 * word) if flags & EACH_A else repeated
                ys = ints(right, 64 * word) if flags & EACH_B else repeated if flags & EACH_OUT else right
                bits = _tested(step, constants, xs, ys, lanes)
                out[1 + word] = bits if flags & EACH_OUT else -bits
        step = halves(step, STEP)
    return step


@inner
def _tested(step: Pointer, constants: Pointer, xs: Pointer, ys: Pointer, lanes: int) -> int:
    op, bits = step[OP], 0
    missing, failed = marks(step[FLAGS])
    listed = ints(constants, step[AT])
    if op == Op.IS_IN and step[SIZE] <= _FEW_VALUES:
        for value in range(step[SIZE]):
            for lane in range(lanes):
                bits |= int(xs[lane] == listed[value]) << lane
    elif op == Op.IS_IN:
        for lane in range(lanes):
            at, span = 0, step[SIZE] + 0
            while span > 1:
                half = span >> 1
                at += half * (listed[at + half] <= xs[lane])
                span -= half
            bits |= int(listed[at] == xs[lane]) << lane
    elif op <= Op.EQUAL:  # a value exists if it equals itself
        for lane in range(lanes):
            bits |= int((xs[lane] == ys[lane]) & (xs[lane] != missing) & (xs[lane] != failed)) << lane
    else:
        or_equal = op == Op.AT_MOST
        for lane in range(lanes):
            x, y = floats(xs, 0)[lane], floats(ys, 0)[lane]
            bits |= int(((x < y) | (or_equal & (x == y))) & (y != np.inf)) << lane
    return bits
