"""The order of candidates, and two sorts that allocate nothing."""

from typing import Any

import numpy as np
from numba import float64, int64, uint64

from mirach_kernels.cpu.codegen import inlined, kernel

STACK_ROOM = 128
BUCKETS = 65_536
_BUCKETS_PER_AD = 4  # most scores crowd at the low end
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
            low, high = int64(stack[depth]), int64(stack[depth + 1])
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
def bucket_sort(ads: np.ndarray, k: int, spare: np.ndarray, stack: np.ndarray) -> None:
    """The best k come first, in order. Ads are spread by score, so that few share a bucket.

    `stack` has BUCKETS more places.
    """
    ends = stack[STACK_ROOM:][: min(_BUCKETS_PER_AD * len(ads), BUCKETS)]
    best = worst = _height(ads[0].score)
    for at in range(len(ads)):
        best, worst = max(best, _height(ads[at].score)), min(worst, _height(ads[at].score))
    scale = (len(ends) - 1) / (float64(best) - float64(worst) + 1)
    for bucket in range(len(ends)):
        ends[bucket] = 0
    for at in range(len(ads)):
        ends[uint64((float64(best) - _height(ads[at].score)) * scale)] += 1
    start = 0
    for bucket in range(len(ends)):
        ends[bucket], start = start, start + ends[bucket]
    for at in range(len(ads)):
        place = uint64((float64(best) - _height(ads[at].score)) * scale)
        write(spare[uint64(ends[place])], fields_of(ads[at]))
        ends[place] += 1
    end = 0
    for bucket in range(len(ends)):
        start, end = end, int64(ends[bucket])
        if end - start > _FEW:
            partial_sort(spare[start:end], k - start, True, stack)
            end = min(end, k)
        if end >= k:
            break
    for first in range(end):
        ad, to = fields_of(spare[first]), first
        while to and beats(ad, fields_of(ads[uint64(to - 1)])):
            write(ads[uint64(to)], fields_of(ads[uint64(to - 1)]))
            to -= 1
        write(ads[uint64(to)], ad)


@inlined
def _height(score: float) -> int:
    """Rises with the score, about as its logarithm does."""
    bits = int64(np.float64(score).view(np.int64))
    return bits if bits >= 0 else -(bits & 0x7FFFFFFFFFFFFFFF)
