"""The order of candidates, and two sorts that allocate nothing."""

from typing import Any

import numpy as np
from numba import float64, int64, uint64

from mirach_kernels.cpu.codegen import inlined, kernel

STACK_ROOM = 128
BUCKETS = 16_384
_FEW = 12  # as many are left to the last pass, which inserts


@inlined
def fields_of(candidate: np.record) -> Any:
    return candidate.score, candidate.relevance, candidate.id, candidate.advertiser


@inlined
def beats(left: Any, right: Any) -> bool:
    if left[0] != right[0]:
        return left[0] > right[0]
    return left[1] > right[1] if left[1] != right[1] else left[2] < right[2]


@inlined
def write(candidate: np.record, fields: Any) -> None:
    candidate.score, candidate.relevance, candidate.id, candidate.advertiser = fields


@kernel
def partial_sort(ads: np.ndarray, k: int, in_order: bool, stack: np.ndarray) -> None:
    """Quicksort of only what matters: the best k come first, the k-th in its place, all in order if asked."""
    low, high, depth, random = 0, len(ads), 0, len(ads)
    while True:
        if high - low < 2 or low >= k or (high < k and not in_order):
            if depth == 0:
                return
            depth -= 2
            low, high = stack[depth], stack[depth + 1]
            continue
        random = random * 6364136223846793005 + 1442695040888963407
        chosen = uint64(low + ((random >> 33 & 0x7FFFFFFF) * (high - low) >> 31))
        pivot, last, split = fields_of(ads[chosen]), uint64(high - 1), uint64(low)
        write(ads[chosen], fields_of(ads[last]))
        for at in range(uint64(low), last):  # swaps always, so that there is no branch to mispredict
            ad = fields_of(ads[at])
            write(ads[at], fields_of(ads[split]))
            write(ads[split], ad)
            split += uint64(beats(ad, pivot))
        write(ads[last], fields_of(ads[split]))
        write(ads[split], pivot)
        middle = int64(split)
        # The longer side waits, which keeps the stack within log2(n) ranges.
        if middle - low < high - middle:
            stack[depth], stack[depth + 1], high = middle + 1, high, middle
        else:
            stack[depth], stack[depth + 1], low = low, middle, middle + 1
        depth += 2


@kernel
def bucket_sort(ads: np.ndarray, spare: np.ndarray, stack: np.ndarray) -> None:
    """Spreads the ads by score, so that few share a bucket. `stack` has BUCKETS more places."""
    buckets, ends = min(len(ads), BUCKETS), stack[STACK_ROOM:]
    best = worst = _height(ads[0].score)
    for at in range(uint64(len(ads))):
        write(spare[at], fields_of(ads[at]))
        best, worst = max(best, _height(ads[at].score)), min(worst, _height(ads[at].score))
    scale = (buckets - 1) / (best - worst + 1)
    for bucket in range(buckets):
        ends[bucket] = 0
    for at in range(uint64(len(ads))):
        ends[uint64((best - _height(spare[at].score)) * scale)] += 1
    start = 0
    for bucket in range(buckets):
        ends[bucket], start = start, start + ends[bucket]
    for at in range(uint64(len(ads))):
        place = uint64((best - _height(spare[at].score)) * scale)
        write(ads[uint64(ends[place])], fields_of(spare[at]))
        ends[place] += 1
    start = 0
    for bucket in range(buckets):
        if ends[bucket] - start > _FEW:
            partial_sort(ads[start : ends[bucket]], len(ads), True, stack)
        start = ends[bucket]
    for first in range(1, len(ads)):
        ad, to = fields_of(ads[first]), first
        while to and beats(ad, fields_of(ads[uint64(to - 1)])):
            write(ads[uint64(to)], fields_of(ads[uint64(to - 1)]))
            to -= 1
        write(ads[uint64(to)], ad)


@inlined
def _height(score: float) -> float:
    """Rises with the score, about as its logarithm does, and is finite."""
    bits = np.float64(score).view(np.int64)
    return float64(bits if bits >= 0 else -(bits & 0x7FFFFFFFFFFFFFFF))
