"""The steps that change a value's type, or choose between values."""

from mirach_features.kernel.steps import (
    AT,
    EACH_A,
    EACH_B,
    EACH_OUT,
    FLAGS,
    OP,
    OUT,
    SIZE,
    STEP,
    A,
    B,
    Op,
    marks,
)
from mirach_features.kernel.words import (
    FAILED,
    MISSING,
    SIGN,
    Pointer,
    floats,
    halves,
    hashed_category,
    ints,
    mix,
)
from mirach_protocol.jit import inner


@inner
def run_conversions(step: Pointer, constants: Pointer, buffer: Pointer, events: int) -> Pointer:
    while Op.BUCKET <= step[OP] < Op.EVERY:
        op, flags = step[OP], step[FLAGS]
        out, left, right = ints(buffer, step[OUT]), ints(buffer, step[A]), ints(buffer, step[B])
        missing, failed = marks(flags)
        for at in range(events if flags & EACH_OUT else 1):
            left_at, right_at = at if flags & EACH_A else 0, at if flags & EACH_B else 0
            if op >= Op.WHEN:
                holds = (right[1 + (right_at >> 6)] >> (right_at & 63)) & 1
                if op == Op.WHEN:
                    out[at] = left[left_at] if holds else missing
                else:
                    floats(out, 0)[at] = holds
                out[at] = failed if right[0] else out[at]
                continue
            x, y = left[left_at], right[right_at]
            if op == Op.OTHERWISE:
                out[at] = y if x == missing else x
                continue
            if op == Op.BUCKET:
                edges, number = floats(constants, step[AT]), floats(left, 0)[left_at]
                result, span = 0, step[SIZE] + 1
                while span > 1:
                    half = span >> 1
                    result += half * (edges[result + half - 1] <= number)
                    span -= half
            elif op == Op.HASH:
                result = (mix(x) & ~SIGN) % constants[step[AT]]
            else:
                result = hashed_category(mix(x ^ SIGN) ^ y)
            result = MISSING if (x == missing) | (y == missing) else result
            out[at] = FAILED if (x == failed) | (y == failed) else result
        step = halves(step, STEP)
    return step
