"""A user's experts as the kernel wants them, and exact scores in float64 for 16 ads at a time.

Experts come in groups of eight, padded by repeating the first. A group's columns are values, then keys.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import float64, int32, int64, uint64

from mirach_kernels.batch import Batch
from mirach_kernels.cpu.codegen import inlined, kernel
from mirach_kernels.cpu.dots import GROUP_PRODUCTS, STEP_WEIGHTS, by_column, value_and_key_dots
from mirach_kernels.cpu.isa import COLUMNS, STEP_DIMS
from mirach_kernels.cpu.lanes import (
    LANES,
    convert,
    load,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    splat,
    store,
)
from mirach_kernels.tables import Tables

GROUPS = 2
GROUP = np.dtype(
    [
        ("scales", "f8", 2 * COLUMNS),
        ("biases", "f8", COLUMNS),  # minus infinity for padding
        ("corrections", "i4", 2 * COLUMNS),  # for VECTOR_OFFSET
        ("bound_scales", "f4", 2 * COLUMNS),  # the keys' and their biases are for powers of two
        ("bound_biases", "f4", COLUMNS),
        ("key_reach", "f4"),  # no key's product, up to this group, passes this times the ad's peak
        ("bias_reach", "f4"),
        ("slack", "f4"),  # added to every bound
        ("first_weight", "i8"),
    ]
)
_EXP_TERMS = tuple(1 / math.factorial(power) for power in range(10, -1, -1))
_LN2, _ROUNDER = math.log(2), 1.5 * 2**52


class Ads(NamedTuple):
    """The part of `Tables` that scoring reads. Each call copies a description of every array in it."""

    vectors: np.ndarray
    scoring: np.ndarray
    ids: np.ndarray
    controls: np.ndarray
    campaigns: np.ndarray
    has_controls: bool


@inlined
def ads_of(tables: Tables) -> Ads:
    return Ads(
        tables.vectors, tables.scoring, tables.ids, tables.controls, tables.campaigns, tables.has_controls
    )


class Experts(NamedTuple):
    groups: np.ndarray  # GROUP [users * GROUPS]
    weights: np.ndarray  # for each group, as `dots` lays them out
    products: np.ndarray  # int32, for `dots` to fill


@inlined
def group_count(user: np.record) -> int:
    return (user.experts + COLUMNS - 1) // COLUMNS


@kernel
def pack_experts(batch: Batch, number: int, offset: int, experts: Experts) -> None:
    user, dim = batch.users[number], batch.experts.shape[1]
    steps, groups = (dim + STEP_DIMS - 1) // STEP_DIMS, experts.groups[number * GROUPS :][: group_count(user)]
    key_reach = bias_reach = 0.0
    for index in range(len(groups)):
        group = groups[index]
        group.first_weight, group.slack = (number * GROUPS + index) * steps * STEP_WEIGHTS, 1e-6
        for column in range(2 * COLUMNS):
            is_padding = index * COLUMNS + column % COLUMNS >= user.experts
            expert = index * COLUMNS + (0 if is_padding else column % COLUMNS)
            row = 2 * user.first_expert + column // COLUMNS * user.experts + expert
            total, size = _pack(
                batch.experts[row], experts.weights[group.first_weight + column * STEP_DIMS :]
            )
            scale, bias = (
                batch.peaks[row] / (127.0 * 127.0),
                float64(batch.biases[user.first_expert + expert]),
            )
            group.corrections[column], group.scales[column] = -offset * total, scale
            if column < COLUMNS:
                group.bound_scales[column], bias_reach = scale, max(bias_reach, 2 * abs(bias))
                group.biases[column] = -np.inf if is_padding else bias
                group.bound_biases[column] = group.biases[column] / _LN2
            else:
                group.bound_scales[column], key_reach = scale / _LN2, max(key_reach, 254 * size * scale)
            if not (scale == 0 or 1e-30 < scale < 1e30):
                groups[0].slack = np.inf  # float32 cannot hold the bounds, so every ad is scored exactly
        group.key_reach, group.bias_reach = key_reach, bias_reach


@inlined
def _pack(vector: np.ndarray, weights: np.ndarray) -> tuple[int, int]:
    """Returns the sums of its numbers and of their magnitudes."""
    dims, whole = uint64(STEP_DIMS), uint64(len(vector) // STEP_DIMS)
    for step in range(whole):
        for at in range(dims):
            weights[step * uint64(STEP_WEIGHTS) + at] = vector[step * dims + at]
    for at in range(uint64(len(vector) % STEP_DIMS)):
        weights[whole * uint64(STEP_WEIGHTS) + at] = vector[whole * dims + at]
    total = size = int32(0)
    for at in range(len(vector)):
        total, size = int32(total + vector[at]), int32(size + abs(int32(vector[at])))
    return int64(total), int64(size)


@kernel
def exact_scores(
    ads: Ads, groups: np.ndarray, experts: Experts, slots: np.ndarray, at: int, out: np.ndarray
) -> None:
    """Leaves the relevance in `out[:16]` and p in `out[16:32]`. `out` has a row of 16 for every column."""
    for lane in range(LANES):
        ad = ads.scoring[slots[uint64(at + lane)]]
        out[lane], out[LANES + lane] = ad.peak, ad.bias
    peak, bias, top = load(out, 0), load(out, LANES), splat(-np.inf)
    for index in range(len(groups)):
        group = groups[index]
        value_and_key_dots(
            ads.vectors,
            slots,
            at,
            experts.weights,
            group.first_weight,
            experts.products,
            0,
            (index, len(groups)),
        )
        values, keys = by_column(experts.products, 0), by_column(experts.products, GROUP_PRODUCTS)
        for column in range(COLUMNS):
            if group.biases[column] == -np.inf:
                break
            logit = _exact(keys[column], group, COLUMNS + column) * peak + group.biases[column]
            top, row = maximum(top, logit), 2 * LANES * (index * COLUMNS + column)
            store(out, row, _exact(values[column], group, column) * peak)
            store(out, row + LANES, logit)
    total = weight = splat(0.0)
    for expert in range(len(groups) * COLUMNS):
        if groups[expert // COLUMNS].biases[expert % COLUMNS] > -np.inf:
            gate = _exp(load(out, 2 * LANES * expert + LANES) - top)
            total, weight = multiply_add(gate, load(out, 2 * LANES * expert), total), weight + gate
    relevance = total / weight + bias
    store(out, 0, relevance)
    store(out, LANES, splat(1.0) / (_exp(relevance * -1.0) + 1.0))


@inlined
def paced_price(ads: Ads, slot: int) -> float:
    """Signed, like the price."""
    pacing = ads.campaigns[ads.controls[slot].campaign].pacing if ads.has_controls else 1.0
    return pacing * ads.scoring[slot].price


@inlined
def _exact(dot: Any, group: np.record, column: int) -> Any:
    return convert(dot + group.corrections[column], np.float64) * group.scales[column]


@inlined
def _exp(x: Any) -> Any:
    x = minimum(maximum(x, -700.0), 700.0)
    shifted = multiply_add(x, 1 / _LN2, _ROUNDER)  # its low bits are the nearest power of two
    rest = multiply_add(shifted - _ROUNDER, -_LN2, x)
    series = splat(0.0)
    for term in _EXP_TERMS:
        series = multiply_add(series, rest, term)
    return reinterpret(reinterpret(series, np.int64) + (reinterpret(shifted, np.int64) << 52), np.float64)
