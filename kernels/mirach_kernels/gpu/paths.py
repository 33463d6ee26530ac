"""Paths as the kernels read them. Each has its own copy of its user's experts, padded to 8 or 16.

rules    int64 [paths, RULES]: programs are given by the first word of their result, or NO_PROGRAM
limits   float64 [paths, LIMITS]
weights  int8 [paths, values and keys, experts, width]
scales   float64 [paths, values and keys and biases, experts]: logits are in base 2; padding's bias is -inf
tallies  int64 [paths, TALLIES], zero at first: what the kernels count; a row fills a cache line
"""

import math
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from mirach_kernels.batch import NO_PROGRAM, Batch

TARGETING, FILTER, EXCLUDED_ADS, EXCLUDED_CAMPAIGNS, EXCLUDED_ADVERTISERS = map(tl.constexpr, range(5))
NOW_US, CHECK_FLIGHTS, K, CAP, BY_RELEVANCE, COUNTS, BAR_ID, RULES = map(tl.constexpr, range(5, 13))
# ROUNDED_FLOOR is the next float32 up. The reaches are the most that a value, a key or a bias can amount to,
# the first two for an ad whose peak is 1.
FLOOR, BAR_SCORE, BAR_RELEVANCE, ROUNDED_FLOOR = map(tl.constexpr, range(4))
VALUE_REACH, KEY_REACH, BIAS_REACH, LIMITS = map(tl.constexpr, range(4, 8))
# SURE: ads that were counted from their bounds alone.
ELIGIBLE, SURE, CANDIDATES, FINALISTS, THRESHOLD = map(tl.constexpr, range(5))
TALLIES = tl.constexpr(16)

_PROGRAMS = ("filter", "excluded_ads", "excluded_campaigns", "excluded_advertisers")
_SAFE_SCALES = (1e-25, 1e25)  # beyond these, float32 bounds nothing, and every ad is scored exactly


class Paths(NamedTuple):
    rules: np.ndarray
    limits: np.ndarray
    weights: np.ndarray
    scales: np.ndarray


def users_of_paths(batch: Batch) -> np.ndarray:
    return batch.users.repeat(batch.users["end_path"] - batch.users["first_path"])


def pack_paths(batch: Batch, paths: np.ndarray, users: np.ndarray, experts: int, width: int) -> Paths:
    first_words = np.append(batch.programs["first_word"], NO_PROGRAM)
    rules = np.array(
        [
            *first_words[np.array([users["program"], *(paths[name] for name in _PROGRAMS)])],
            *(users[name] for name in ("now_us", "check_flights")),
            *(paths[name] for name in ("k", "cap", "by_relevance", "counts", "bar_id")),
        ]
    )
    expert, first, count = np.arange(experts), users["first_expert"][:, None], users["experts"][:, None]
    exists = expert < count
    expert = expert * exists
    rows = (2 * first + expert)[:, None] + count[:, None] * np.arange(2)[:, None]
    weights = np.zeros((len(paths), 2, experts, width), np.int8)
    weights[..., : batch.experts.shape[1]] = batch.experts[rows]
    scales, biases = np.empty((len(paths), 3, experts)), batch.biases[first + expert]
    scales[:, :2], scales[:, 2] = batch.peaks[rows].astype(float) / 127**2, np.where(exists, biases, -np.inf)
    scales[:, 1:] /= math.log(2)

    sizes = scales[:, :2]
    is_safe = (sizes == 0) | (sizes > _SAFE_SCALES[0]) & (sizes < _SAFE_SCALES[1])
    reaches = np.where(is_safe, np.abs(weights).sum(axis=3) * sizes * 128, np.inf).max(axis=2)
    with np.errstate(over="ignore"):
        floor = paths["floor"].astype(np.float32)
        floor = np.where(floor < paths["floor"], np.nextafter(floor, np.float32(np.inf)), floor)
    bar = np.where(paths["counts"], paths["bar_score"], -np.inf), paths["bar_relevance"]
    limits = np.array([paths["floor"], *bar, floor, *reaches.T, np.abs(biases).max(axis=1) / np.log(2)])
    return Paths(rules.T.copy(), limits.T.copy(), weights, scales)


@triton.jit
def take_places(tally: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """Counts what is wanted, and gives each a number of its own."""
    # Not `broadcast_to`: the interpreter's atomics read past the end of a broadcast array.
    tally += tl.full(wanted.shape, 0, tl.int32)
    return tl.atomic_add(tally, wanted.to(tl.int64), wanted, sem="relaxed")
