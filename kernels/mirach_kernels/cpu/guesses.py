"""A sample guesses a bar that somewhat more than K ads beat, so that the full scan begins with it.

The answer is exact if K ads do beat it. In the rare case that fewer do, that path runs again with no guess.
"""

import math

import numpy as np
from numba import uint64

from mirach_kernels.batch import Ranking
from mirach_kernels.cpu.codegen import inlined

_ONE_IN = 32
_DEVIATIONS = 4.5  # about one guess in 50,000 is too high
_LEAST_K, _LEAST_ELIGIBLE, _LEAST_ELIGIBLE_PER_K = (
    1000,
    30_000,
    3,
)  # below these, a guess costs more than it saves


@inlined
def sampled_slots(page: int) -> int:
    """Two of every page, since the ads of one campaign lie together and score alike."""
    mixed = uint64(page) * uint64(0x9E3779B97F4A7C15)
    return uint64(1 << _ONE_IN | 1) << (
        (mixed ^ mixed >> uint64(29)) * uint64(0xBF58476D1CE4E5B9) >> uint64(59)
    )


def sample_paths(paths: np.ndarray, eligible: int) -> np.ndarray | None:
    """The paths to run over the sample, if any is worth it. A cap bites less there, and would mislead."""
    if eligible < _LEAST_ELIGIBLE:
        return None
    most = eligible // _LEAST_ELIGIBLE_PER_K
    ranks = [
        _safe_rank(k) if _LEAST_K <= k <= most and not cap else 0 for k, cap in paths[["k", "cap"]].tolist()
    ]
    if not any(ranks):
        return None
    sample = paths.copy()
    sample["k"], sample["counts"] = ranks, 0
    return sample


def _safe_rank(k: int) -> int:
    return int(k / _ONE_IN + _DEVIATIONS * math.sqrt(k / _ONE_IN)) + 4


def guessed_bars(sample: np.ndarray, rankings: list[Ranking]) -> dict[int, np.void]:
    """By path."""
    pairs = enumerate(zip(sample["k"].tolist(), rankings, strict=True))
    return {number: ranking.best[-1] for number, (rank, ranking) in pairs if 0 < rank == len(ranking.best)}


def only(paths: np.ndarray, numbers: list[int]) -> np.ndarray:
    """The other paths score nothing."""
    chosen = paths.copy()
    chosen["k"] = chosen["counts"] = 0
    chosen[numbers] = paths[numbers]
    return chosen
