"""The steps that bring values in: fields, constants, the time and windows.

Here and in the other families, a function runs steps until it meets another family's, and returns that one.
"""

from mirach_features.kernel.steps import (
    AT,
    CODE_SLOTS,
    CODES,
    FLAGS,
    NUMERIC,
    OP,
    OUT,
    SIZE,
    STEP,
    TIMES,
    A,
    Op,
    marks,
)
from mirach_features.kernel.words import FAILED, MISSING, Pointer, floats, halves, ints, mix, probe
from mirach_protocol.jit import inner

MISSING_CODE, FAILED_CODE = 1, 2


@inner
def run_sources(
    step: Pointer, constants: Pointer, buffer: Pointer, events: int, now_us: int, is_answered: bool
) -> Pointer:
    times = ints(buffer, TIMES)
    while step[OP] < Op.ADD:
        op, out, parameter = step[OP], ints(buffer, step[OUT]), constants[step[AT]]
        if op == Op.CONSTANT:
            out[0] = parameter
        elif op == Op.SINGLE_FIELD:
            field = ints(buffer, step[A])
            missing, _ = marks(step[FLAGS])
            has_lapsed = step[SIZE] != 0 and is_answered and field[2] < now_us - parameter
            out[0] = missing if has_lapsed else field[1 if step[FLAGS] & NUMERIC else 0]
        elif op == Op.WINDOW:
            low, high = 0, events
            while low < high and step[SIZE] != 0:
                middle = (low + high) >> 1
                if times[middle] >= now_us - parameter:
                    low = middle + 1
                else:
                    high = middle
            out[0] = high if is_answered else -1
        elif op == Op.NOW:
            floats(out, 0)[0] = now_us / 1e6
        elif op == Op.AGE:
            for event in range(events):
                floats(out, 0)[event] = (now_us - times[event]) / 1e6
        elif op == Op.CODES:
            _number_categories(ints(buffer, step[A]), events, ints(buffer, CODES), out)
        step = halves(step, STEP)
    return step


@inner
def _number_categories(categories: Pointer, events: int, table: Pointer, codes: Pointer) -> None:
    """Small codes in place of categories, so that every distinct count over them is an array look-up."""
    slots = 16
    while slots < 2 * events and slots < CODE_SLOTS:
        slots *= 2
    for word in range(2 * slots):
        table[word] = 0
    for event in range(events):
        key = mix(categories[event])
        slot = probe(table, slots - 1, key)
        code = table[slot + 1] if table[slot + 1] else FAILED_CODE + 1 + event
        table[slot], table[slot + 1] = key, code
        if categories[event] == MISSING:
            code = MISSING_CODE
        codes[event] = FAILED_CODE if categories[event] == FAILED else code
