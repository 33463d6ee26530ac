"""The mixture of experts, for a tile of ads. The scan runs it in float32, and the finalists in float64.

A tile's columns run over experts, and within those over paths. That leaves each sum over experts to one
thread when eight paths share the tile.
"""

import triton
import triton.language as tl


@triton.jit
def load_experts(
    paths: tl.tuple,
    first_path: tl.tensor,
    path_count: tl.tensor,
    REAL: tl.constexpr,
    PATHS: tl.constexpr,
    EXPERTS: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> tuple:
    """The weights of the first STEP dimensions, where the rest lie, and the scales and biases."""
    column, dim = tl.arange(0, EXPERTS * PATHS)[None, :], tl.arange(0, STEP)[:, None]
    path, expert = tl.minimum(first_path + column % PATHS, path_count - 1), column // PATHS
    weights = paths.weights + (path * 2 * EXPERTS + expert) * WIDTH + dim
    values, keys = tl.load(weights, dim < WIDTH, 0), tl.load(weights + EXPERTS * WIDTH, dim < WIDTH, 0)
    scales = paths.scales + path * 3 * EXPERTS + expert
    value_scales, key_scales = tl.load(scales).to(REAL), tl.load(scales + EXPERTS).to(REAL)
    return values, keys, weights, value_scales, key_scales, tl.load(scales + 2 * EXPERTS).to(REAL)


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
    value_weights, key_weights, weights, value_scales, key_scales, biases = experts
    dim = tl.arange(0, STEP)
    vectors = ads.vectors + slot * WIDTH + dim[None, :]
    tile = tl.load(vectors, wanted & (dim[None, :] < WIDTH), 0)
    halves, price = tl.load(ads.scoring + slot * 2, wanted, 0), tl.load(ads.scoring + slot * 2 + 1, wanted, 0)
    controls, controlled = ads.controls + slot * 4, wanted & (has_controls != 0)
    campaign, advertiser = tl.load(controls, controlled, 0), tl.load(controls + 1, controlled, 0)
    values, keys = tl.dot(tile, value_weights), tl.dot(tile, key_weights)
    for first in range(STEP, WIDTH, STEP):
        inside = dim < WIDTH - first
        tile = tl.load(vectors + first, wanted & inside[None, :], 0)
        more = tl.load(weights + first, inside[:, None], 0)
        values = tl.dot(tile, more, values, out_dtype=tl.int32)
        more = tl.load(weights + first + EXPERTS * WIDTH, inside[:, None], 0)
        keys = tl.dot(tile, more, keys, out_dtype=tl.int32)

    peak = halves.to(tl.int32).to(tl.float32, bitcast=True).to(REAL)
    bias = (halves >> 32).to(tl.int32).to(tl.float32, bitcast=True).to(REAL)
    logits = tl.reshape(keys.to(REAL) * key_scales * peak + biases, (ROWS, EXPERTS, PATHS))
    gates = tl.exp(logits - tl.max(logits, 1)[:, None, :])
    total = tl.sum(gates * tl.reshape(values.to(REAL) * value_scales, (ROWS, EXPERTS, PATHS)), 1)
    relevance = total / tl.sum(gates, 1) * peak + bias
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
    least_p = tl.where(is_flat, 1.0, tl.where(low < -80.0, 0.0, 1.0 / (1.0 + tl.exp(-low))))
    most_p = tl.where(is_flat, 1.0, 1.0 / (1.0 + tl.exp(-tl.maximum(high, -80.0))))
    least = tl.maximum(tl.minimum(worth, 3e38) * least_p * 0.99995 - 1e-30, 0.0)
    return low, high, least, worth * most_p * 1.00005 + 1e-30
