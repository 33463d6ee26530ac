"""The mixture of experts, for 16 ads at a time: a cheap upper bound for all, and exact scores for the few.

A mixture never exceeds its best expert, so the bound needs the values' dot products and not the keys'.
A user's columns are its values and then its keys, each padded to 16 by repeating the first.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from mirach_kernels.batch import Batch
from mirach_kernels.cpu.codegen import inlined, kernel
from mirach_kernels.cpu.gathers import dots, scoring_fields
from mirach_kernels.cpu.isa import COLUMNS, STEP_DIMS
from mirach_kernels.cpu.lanes import (
    LANES,
    convert,
    if_signed,
    load,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    splat,
    store,
)
from mirach_kernels.tables import Tables

KEYS = 16  # the first key column
USER_COLUMNS = 32
MIXTURE = np.dtype(
    [
        ("scales", "f8", USER_COLUMNS),
        ("biases", "f8", KEYS),
        ("corrections", "i4", USER_COLUMNS),  # for VECTOR_OFFSET
        ("bound_scales", "f4", KEYS),
        ("slack", "f8"),  # added to every bound
        ("experts", "i8"),
        ("first_weight", "i8"),
        ("group_weights", "i8"),  # in each group of COLUMNS columns
    ]
)
_EXP_TERMS = tuple(1 / math.factorial(power) for power in range(10, -1, -1))
_LN2, _ROUNDER = math.log(2), 1.5 * 2**52


class Experts(NamedTuple):
    mixtures: np.ndarray  # MIXTURE [users]
    weights: np.ndarray  # [user, group, step, column, dim in step], flat


@kernel
def pack_experts(batch: Batch, number: int, offset: int, experts: Experts) -> None:
    user, mixture, dim = batch.users[number], experts.mixtures[number], batch.experts.shape[1]
    mixture.experts, mixture.slack = user.experts, 1e-6
    mixture.group_weights = (dim + STEP_DIMS - 1) // STEP_DIMS * STEP_DIMS * COLUMNS
    mixture.first_weight = number * (USER_COLUMNS // COLUMNS) * mixture.group_weights
    for column in range(USER_COLUMNS):
        if column % KEYS // COLUMNS * COLUMNS >= user.experts:
            continue
        expert = column % KEYS if column % KEYS < user.experts else 0
        row = 2 * user.first_expert + column // KEYS * user.experts + expert
        first = (
            mixture.first_weight + column // COLUMNS * mixture.group_weights + column % COLUMNS * STEP_DIMS
        )
        total = 0
        for at in range(uint64(dim)):
            weight, step = batch.experts[uint64(row), at], int64(at) // STEP_DIMS
            experts.weights[uint64(first + int64(at) + step * STEP_DIMS * (COLUMNS - 1))] = weight
            total += weight
        scale = batch.peaks[row] / (127.0 * 127.0)
        mixture.corrections[column], mixture.scales[column] = -offset * total, scale
        if column < KEYS:
            mixture.bound_scales[column], mixture.biases[column] = (
                scale,
                batch.biases[user.first_expert + expert],
            )
            if not (scale == 0 or 1e-30 < scale < 1e30):
                mixture.slack = np.inf  # float32 cannot hold this bound, so every ad is scored exactly


@inlined
def upper_bounds(tables: Tables, mixture: np.record, weights: np.ndarray, slots: np.ndarray, at: int) -> Any:
    """At least the relevance, and the eCPM before pacing. NaN means that nothing is known."""
    best = splat(np.float32(-np.inf))
    for first in range(0, mixture.experts, COLUMNS):
        columns = dots(
            tables.vectors,
            slots,
            at,
            weights,
            mixture.first_weight + first // COLUMNS * mixture.group_weights,
        )
        for column in range(COLUMNS):
            dot = convert(columns[column] + mixture.corrections[first + column], np.float32)
            best = maximum(best, dot * mixture.bound_scales[first + column])
    peak, bias, price = scoring_fields(tables.scoring, slots, at)
    best = best * peak
    relevance = multiply_add(magnitude(best) + magnitude(bias), 1e-5, best + bias + mixture.slack)

    # A float's bits are nearly its logarithm. With this offset they are 0 to 6% too low, never too high.
    exponent = minimum(maximum(relevance * -(1 / _LN2), -100.0), 100.0)
    rounded = reinterpret(multiply_add(exponent, 2.0**14, 2**23 + (127 - 0.0875) * 2**14), np.int32)
    odds_against = reinterpret(rounded << 9, np.float32)
    worth = (magnitude(price) + 1e-30) * 1.0001
    return relevance, if_signed(price, worth, worth / (odds_against + 1.0))


@kernel
def exact_scores(
    tables: Tables, mixture: np.record, weights: np.ndarray, slots: np.ndarray, at: int, out: np.ndarray
) -> None:
    """Leaves the relevance in `out[:16]` and p in `out[16:32]`. All of `out` serves as scratch."""
    for lane in range(LANES):
        ad = tables.scoring[slots[at + lane]]
        out[lane], out[LANES + lane] = ad.peak, ad.bias
    peak, bias = load(out, 0), load(out, LANES)
    for first in range(0, USER_COLUMNS, COLUMNS):
        if first % KEYS < mixture.experts:
            start = mixture.first_weight + first // COLUMNS * mixture.group_weights
            columns = dots(tables.vectors, slots, at, weights, start)
            for column in range(COLUMNS):
                dot = convert(columns[column] + mixture.corrections[first + column], np.float64)
                store(out, (first + column) * LANES, dot * mixture.scales[first + column] * peak)

    top = splat(-np.inf)
    for expert in range(mixture.experts):
        top = maximum(top, load(out, (KEYS + expert) * LANES) + mixture.biases[expert])
    total = weight = splat(0.0)
    for expert in range(mixture.experts):
        gate = _exp(load(out, (KEYS + expert) * LANES) + mixture.biases[expert] - top)
        total, weight = multiply_add(gate, load(out, expert * LANES), total), weight + gate
    relevance = total / weight + bias
    store(out, 0, relevance)
    store(out, LANES, splat(1.0) / (_exp(relevance * -1.0) + 1.0))


@inlined
def _exp(x: Any) -> Any:
    x = minimum(maximum(x, -700.0), 700.0)
    shifted = multiply_add(x, 1 / _LN2, _ROUNDER)  # its low bits are the nearest power of two
    rest = multiply_add(shifted - _ROUNDER, -_LN2, x)
    series = splat(0.0)
    for term in _EXP_TERMS:
        series = multiply_add(series, rest, term)
    return reinterpret(reinterpret(series, np.int64) + (reinterpret(shifted, np.int64) << 52), np.float64)
