"""Upper bounds in float32, for 16 ads at a time. They spare nearly all ads an exact score.

Each bound includes a margin for its own rounding. Overflow makes it NaN or infinity, which rule nothing out.
"""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from mirach_kernels.cpu.codegen import inlined
from mirach_kernels.cpu.dots import GROUP_PRODUCTS, by_column
from mirach_kernels.cpu.isa import COLUMNS
from mirach_kernels.cpu.lanes import (
    convert,
    if_signed,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    splat,
)

_EXP2_TERMS = (0.0551716, 0.2426111, 0.693261, 0.9999281)  # within 0.01% of 2^x for |x| <= 1/2
_ROUNDER = 1.5 * 2**23


@inlined
def best_value(products: np.ndarray, tile: int, group: np.record, peak: Any) -> Any:
    """A mixture never exceeds its best expert. This needs half the dot products, and no gate."""
    values = _scaled(products, tile, group, 0)
    return _largest(values) * peak


@inlined
def gated_sums(products: np.ndarray, tile: int, group: np.record, peak: Any) -> Any:
    """One group's softmax, undivided: its top logit, weighted values, weights, and largest |value|."""
    logits = _scaled(products, tile + GROUP_PRODUCTS, group, COLUMNS)
    for column in range(COLUMNS):
        logit = multiply_add(logits[column], peak, group.bound_biases[column])
        logits = tuple_setitem(logits, column, logit)
    top, values = _largest(logits), _scaled(products, tile, group, 0)
    total = weight = size = splat(np.float32(0))
    for column in range(COLUMNS):
        gate = _exp2(logits[column] - top)
        total, weight = multiply_add(gate, values[column], total), weight + gate
        size = maximum(size, magnitude(values[column]))
    return top, total, weight, size


@inlined
def merged_sums(left: Any, right: Any) -> Any:
    top = maximum(left[0], right[0])
    left_share, right_share = _exp2(left[0] - top), _exp2(right[0] - top)
    total = multiply_add(left_share, left[1], right_share * right[1])
    return top, total, multiply_add(left_share, left[2], right_share * right[2]), maximum(left[3], right[3])


@inlined
def gated_value(sums: Any, group: np.record, peak: Any) -> Any:
    """The mixture of all groups up to this one."""
    _, total, weight, size = sums
    gate_error = multiply_add(multiply_add(peak, group.key_reach, group.bias_reach), 2e-6, 5e-4)
    return minimum(multiply_add(gate_error, size, total / weight) * peak, np.inf)  # NaN becomes infinity


@inlined
def relevance_and_ecpm(value: Any, bias: Any, price: Any, slack: float) -> Any:
    """From a bound on the mixture. The eCPM is before pacing."""
    relevance = multiply_add(magnitude(value) + magnitude(bias), 1e-5, value + bias + slack)
    exponent = minimum(maximum(relevance * -(1 / math.log(2)), -100.0), 100.0)
    worth = (magnitude(price) + 1e-30) * 1.0003
    return relevance, if_signed(price, worth, worth / (_exp2(exponent) + 1.0))


@inlined
def _scaled(products: np.ndarray, first: int, group: np.record, first_column: int) -> Any:
    dots, zero = by_column(products, first), splat(np.float32(0))
    scaled = zero, zero, zero, zero, zero, zero, zero, zero
    for index in range(COLUMNS):
        dot = convert(dots[index] + group.corrections[first_column + index], np.float32)
        scaled = tuple_setitem(scaled, index, dot * group.bound_scales[first_column + index])
    return scaled


@inlined
def _largest(x: Any) -> Any:
    low, high = (
        maximum(maximum(x[0], x[1]), maximum(x[2], x[3])),
        maximum(maximum(x[4], x[5]), maximum(x[6], x[7])),
    )
    return maximum(low, high)


@inlined
def _exp2(x: Any) -> Any:
    x = maximum(x, -60.0)
    shifted = x + _ROUNDER  # its low bits are the nearest whole number
    rest = x - (shifted - _ROUNDER)
    series = multiply_add(rest, _EXP2_TERMS[0], _EXP2_TERMS[1])
    series = multiply_add(multiply_add(series, rest, _EXP2_TERMS[2]), rest, _EXP2_TERMS[3])
    return reinterpret(reinterpret(series, np.int32) + (reinterpret(shifted, np.int32) << 23), np.float32)
