"""The steps from events to one value or a sequence. A is the window, B the condition and C the column.

The plan puts steps with one condition side by side, and within them those with one column, shortest window
first. So a condition's events are listed once, and a longer window carries on from a shorter one's totals.
Sums always run from the newest event back, so sharing never changes a bit of any result.
"""

import math

import numpy as np

from mirach_features.kernel.sources import FAILED_CODE, MISSING_CODE
from mirach_features.kernel.steps import (
    EACH_B,
    FLAGS,
    OP,
    OUT,
    RANKS,
    SEEN,
    SELECTED,
    SIZE,
    STEP,
    A,
    B,
    C,
    Op,
    marks,
)
from mirach_features.kernel.words import (
    Pointer,
    count_ones,
    floats,
    halves,
    ints,
    lowest_one,
    without_lowest_one,
)
from mirach_protocol.jit import inner


@inner
def run_aggregates(step: Pointer, buffer: Pointer, events: int) -> Pointer:
    selected, ranks, seen = ints(buffer, SELECTED), ints(buffer, RANKS), ints(buffer, SEEN)
    for code in range(events + FAILED_CODE + 1):
        seen[code] = 0
    condition = column = -1
    listed = listed_words = done = present = series = 0
    total, lowest, highest = 0.0, np.inf, -np.inf
    while Op.COUNT <= step[OP] < Op.END:
        op, out, window = step[OP], ints(buffer, step[OUT]), buffer[step[A]]
        bits, stride = ints(buffer, step[B] + 1), 1 if step[FLAGS] & EACH_B else 0
        missing, failed = marks(step[FLAGS])
        if step[B] != condition:
            condition, column, listed, listed_words = step[B], -1, 0, 0
            ranks[0] = 0
            for word in range(events >> 6):
                ranks[word + 1] = ranks[word] + count_ones(bits[word * stride])
        if window < 0 or bits[-1]:
            for at in range(step[SIZE]):
                out[at] = failed
            step = halves(step, STEP)
            continue
        count = ranks[window >> 6] + count_ones(bits[(window >> 6) * stride] & ~(-1 << (window & 63)))
        if op == Op.COUNT:
            floats(out, 0)[0] = count
            step = halves(step, STEP)
            continue

        if op == Op.LAST and count > step[SIZE]:
            count = step[SIZE]
        while listed < count:
            remaining = bits[listed_words * stride]
            while remaining:
                selected[listed] = 64 * listed_words + lowest_one(remaining)
                remaining = without_lowest_one(remaining)
                listed += 1
            listed_words += 1
        values = ints(buffer, step[C])
        if op == Op.LAST:
            for at in range(step[SIZE]):
                out[at] = values[selected[at]] if at < count else missing
            step = halves(step, STEP)
            continue

        if step[C] != column or count < done:
            column, done, present, series = step[C], 0, 0, series + 1
            total, lowest, highest = 0.0, np.inf, -np.inf
        if op == Op.DISTINCT:
            for at in range(done, count):
                code = values[selected[at]]
                present += seen[code] != series
                seen[code] = series
            result = np.inf if seen[FAILED_CODE] == series else present - (seen[MISSING_CODE] == series)
        else:
            for at in range(done, count):
                value = floats(values, 0)[selected[at]]
                present += value == value
                total += value if value == value else 0.0
                lowest = value if value < lowest else lowest
                highest = value if value > highest else highest
            if op <= Op.MEAN:
                result = total if op == Op.SUM else total / present + 0.0
                result = result if math.isfinite(result) else np.inf
            else:
                result = highest if op == Op.MAX or highest == np.inf else lowest
            result = np.nan if present == 0 and op != Op.SUM else result
        floats(out, 0)[0], done = result, count
        step = halves(step, STEP)
    return step
