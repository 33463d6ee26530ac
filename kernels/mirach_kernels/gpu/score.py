"""The mixture of experts, for a tile of ads. The scan runs it in float32, and the finalists in float64.

A tile's columns are values and then keys; within those, experts; within those, paths. When eight paths share
the tile, that leaves each sum over experts to one thread.
"""

import math

import triton
import triton.language as tl

_LOG2_E = tl.constexpr(1 / math.log(2))


@triton.jit
def load_experts(
    paths: tl.tuple,
    first_path: tl.tensor,
    REAL: tl.constexpr,
    PATHS: tl.constexpr,
    EXPERTS: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> tuple:
    """The weights of the first STEP dimensions, where the rest lie, and the scales and biases."""
    column, dim = tl.arange(0, 2 * EXPERTS * PATHS)[None, :], tl.arange(0, STEP)[:, None]
    path = first_path + column % PATHS
    weights = paths.weights + (path * 2 * EXPERTS + column // PATHS) * WIDTH + dim
    path = first_path + tl.arange(0, PATHS)[None, None, :]
    scales = paths.scales + path * 3 * EXPERTS + tl.arange(0, EXPERTS)[None, :, None]
    value_scales, key_scales = tl.load(scales).to(REAL), tl.load(scales + EXPERTS).to(REAL)
    biases = tl.load(scales + 2 * EXPERTS).to(REAL)
    return tl.load(weights, dim < WIDTH, 0), weights, value_scales, key_scales, biases


@triton.jit
def mix(
    ads: tl.tuple,
    slot: tl.tensor,
    wanted: tl.tensor,
    has_controls: tl.tensor,
    experts: tl.tuple,
    REAL: tl.constexpr,
    ROWS: tl.constexpr,
    PATHS: tl.constexpr,
    EXPERTS: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> tuple:
    """For slots as [ROWS, 1]: the relevance as [ROWS, PATHS], and then what else scoring knows of each ad."""
    first_weights, weights, value_scales, key_scales, biases = experts
    dim = tl.arange(0, STEP)
    vectors = ads.vectors + slot * WIDTH + dim[None, :]
    tile = tl.load(vectors, wanted & (dim[None, :] < WIDTH), 0)
    halves, price = tl.load(ads.scoring + slot * 2, wanted, 0), tl.load(ads.scoring + slot * 2 + 1, wanted, 0)
    controls, controlled = ads.controls + slot * 4, wanted & (has_controls != 0)
    campaign, advertiser = tl.load(controls, controlled, 0), tl.load(controls + 1, controlled, 0)
    dots = tl.dot(tile, first_weights)
    for first in range(STEP, WIDTH, STEP):
        inside = dim < WIDTH - first
        tile = tl.load(vectors + first, wanted & inside[None, :], 0)
        dots = tl.dot(tile, tl.load(weights + first, inside[:, None], 0), dots, out_dtype=dots.dtype)
    values, keys = tl.split(tl.permute(tl.reshape(dots.to(REAL), (ROWS, 2, EXPERTS, PATHS)), (0, 2, 3, 1)))

    peak = halves.to(tl.int32).to(tl.float32, bitcast=True).to(REAL)
    bias = (halves >> 32).to(tl.int32).to(tl.float32, bitcast=True).to(REAL)
    logits = keys * key_scales * peak[:, :, None] + biases
    gates = tl.exp2(logits - tl.max(logits, 1)[:, None, :])
    relevance = tl.sum(gates * (values * value_scales), 1) / tl.sum(gates, 1) * peak + bias
    pacing = tl.load(ads.campaigns + campaign.to(tl.int64) * 4).to(tl.float64, bitcast=True)
    worth = pacing * tl.abs(price.to(tl.float64, bitcast=True))
    return relevance, peak, bias, worth.to(REAL), price < 0, advertiser


@triton.jit
def bounds(
    relevance: tl.tensor,
    peak: tl.tensor,
    bias: tl.tensor,
    worth: tl.tensor,
    is_flat: tl.tensor,
    reaches: tl.tuple,
) -> tuple:
    """From float32 results: the least and the most that the relevance can be, and then the eCPM.

    Rounding moves each logit by less than 1e-6 of the most that it can reach. That moves the mixture by the
    covariance of those errors with the values, which is at most their two largest sizes multiplied.
    """
    value_reach, key_reach, bias_reach = reaches
    error = value_reach * peak * ((key_reach * peak + bias_reach) * 1e-6 + 4e-6) + tl.abs(bias) * 1e-6 + 1e-30
    is_known = tl.abs(relevance) + error < 3e38  # and not NaN
    low = tl.where(is_known, relevance - error, -float("inf"))
    high = tl.where(is_known, relevance + error, float("inf"))
    # The root's square, since a root is one instruction and a division is many.
    least_p = tl.rsqrt(1.0 + tl.exp2(low * -_LOG2_E))
    most_p = tl.rsqrt(1.0 + tl.exp2(tl.maximum(high, -80.0) * -_LOG2_E))
    least_p, most_p = tl.where(is_flat, 1.0, least_p * least_p), tl.where(is_flat, 1.0, most_p * most_p)
    least = tl.maximum(tl.minimum(worth, 3e38) * least_p * 0.99995 - 1e-30, 0.0)
    return low, high, least, worth * most_p * 1.00005 + 1e-30
