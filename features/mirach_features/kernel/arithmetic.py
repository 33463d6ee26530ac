"""The steps from numbers to numbers. A step with one input has it as both A and B."""

import math

import numpy as np

from mirach_features.kernel.steps import EACH_A, EACH_B, EACH_OUT, FLAGS, OP, OUT, STEP, A, B, Op
from mirach_features.kernel.words import Pointer, floats, halves
from mirach_protocol.jit import inner


@inner
def run_arithmetic(step: Pointer, buffer: Pointer, events: int) -> Pointer:
    while Op.ADD <= step[OP] < Op.BUCKET:
        op, flags = step[OP], step[FLAGS]
        out, left, right = floats(buffer, step[OUT]), floats(buffer, step[A]), floats(buffer, step[B])
        for at in range(events if flags & EACH_OUT else 1):
            x, y = left[at if flags & EACH_A else 0], right[at if flags & EACH_B else 0]
            is_missing = math.isnan(x) | math.isnan(y)
            if op == Op.ADD:
                result = x + y
            elif op == Op.SUBTRACT:
                result = x - y
            elif op == Op.MULTIPLY:
                result = x * y
            elif op == Op.DIVIDE:
                result, is_missing = x / y, is_missing | (y == 0)
            elif op == Op.MODULO:
                result, is_missing = x % y, is_missing | (y == 0)
            elif op == Op.LEAST:
                result = x if x < y else y
            elif op == Op.GREATEST:
                result = x if x > y else y
            elif op == Op.DECAY:
                result = np.exp2(-x / y)
            elif op == Op.LOG:
                result = math.log(x)
            elif op == Op.LOG1P:
                result = math.log1p(x)
            else:
                result = math.sqrt(x)
            result = result + 0.0 if math.isfinite(result) else np.inf  # the sum turns -0.0 into 0.0
            result = np.nan if is_missing else result
            out[at] = np.inf if (x == np.inf) | (y == np.inf) else result
        step = halves(step, STEP)
    return step
