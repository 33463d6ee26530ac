"""Exact scores for the candidates that still reach the threshold, and their final order.

A path's scores come from one compiled kernel, in which every row does the same sums in the same order. So
they do not depend on the slot or the batch.

finalists  CANDIDATE [paths, finalist_room], as words; the tally may pass the room
capped     CANDIDATE [capped_count], as words: the last ad of advertisers that have filled their cap, each at
           its number modulo `capped_count`. Only a rerun has them, and it has one path.
"""

import numpy as np
import triton
import triton.language as tl

from mirach_kernels.gpu.paths import (
    BAR_ID,
    BAR_RELEVANCE,
    BAR_SCORE,
    BY_RELEVANCE,
    CANDIDATES,
    FINALISTS,
    FLOOR,
    LIMITS,
    RULES,
    TALLIES,
    THRESHOLD,
    take_places,
)
from mirach_kernels.gpu.score import load_experts, mix
from mirach_kernels.gpu.threshold import KEY_BITS, KEYS


@triton.jit(do_not_specialize=["has_controls", "room", "finalist_room", "capped_count"])
def score_exactly(
    ads: tl.tuple,
    paths: tl.tuple,
    tallies: tl.tensor,
    candidates: tl.tensor,
    finalists: tl.tensor,
    capped: tl.tensor,
    has_controls: tl.tensor,
    room: tl.tensor,
    finalist_room: tl.tensor,
    capped_count: tl.tensor,
    ROWS: tl.constexpr,
    EXPERTS: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    path_count = tl.load(paths.counts)
    path, turn = (tl.program_id(0) % path_count).to(tl.int64), tl.program_id(0) // path_count
    tally, turns, first = tallies + path * TALLIES, tl.num_programs(0) // path_count, turn.to(tl.int64) * ROWS
    count = tl.where(turn < turns, tl.minimum(tl.load(tally + CANDIDATES), room), 0)
    while first < count:
        at = first + tl.arange(0, ROWS)[:, None]
        first += turns.to(tl.int64) * ROWS
        entry = tl.load(candidates + path * room + at, at < count, 0)
        slot = entry >> KEY_BITS
        alive = (at < count) & ((entry & (KEYS - 1)) >= tl.load(tally + THRESHOLD))
        experts = load_experts(paths, path, tl.float64, 1, EXPERTS, WIDTH, STEP)
        relevance, _, _, worth, is_flat, advertiser = mix(
            ads, slot, alive, has_controls, experts, tl.float64, ROWS, 1, EXPERTS, WIDTH, STEP
        )
        p = 1.0 / (1.0 + tl.exp(-tl.minimum(tl.maximum(relevance, -700.0), 700.0)))
        ecpm = tl.where(is_flat, worth, worth * p)
        rules, limits = paths.rules + path * RULES, paths.limits + path * LIMITS
        score = tl.where(tl.load(rules + BY_RELEVANCE) != 0, relevance, ecpm)
        ad = score, relevance, tl.load(ads.ids + slot, alive, 0)
        bar = tl.load(limits + BAR_SCORE), tl.load(limits + BAR_RELEVANCE), tl.load(rules + BAR_ID)
        alive &= (ecpm >= tl.load(limits + FLOOR)) & _beats(ad, bar)
        if capped_count > 0:
            last = capped + (advertiser % capped_count) * 4
            numbers = last.to(tl.pointer_type(tl.float64))
            is_capped = (advertiser != 0) & (tl.load(last + 3) == advertiser)
            alive &= ~is_capped | _beats(ad, (tl.load(numbers), tl.load(numbers + 1), tl.load(last + 2)))

        place = take_places(tally + FINALISTS, alive)
        finalist, fits = finalists + (path * finalist_room + place) * 4, alive & (place < finalist_room)
        tl.store(finalist, score.to(tl.int64, bitcast=True), fits)
        tl.store(finalist + 1, relevance.to(tl.int64, bitcast=True), fits)
        tl.store(finalist + 2, ad[2], fits)
        tl.store(finalist + 3, advertiser.to(tl.int64), fits)


@triton.jit
def _beats(left: tl.tuple, right: tl.tuple) -> tl.tensor:
    wins_tie = (left[1] > right[1]) | ((left[1] == right[1]) & (left[2] < right[2]))
    return (left[0] > right[0]) | ((left[0] == right[0]) & wins_tie)


def keep_best(ads: np.ndarray, k: int, cap: int) -> np.ndarray:
    order = np.argsort(-ads["score"])
    scores = ads["score"][order]
    if (scores[1:] == scores[:-1]).any():
        order = np.lexsort((ads["id"], -ads["relevance"], -ads["score"]))
    if cap:
        advertisers = ads["advertiser"][order]
        order = order[(advertisers == 0) | (places_within(advertisers) < cap)]
    return ads.take(order[:k])


def places_within(advertisers: np.ndarray) -> np.ndarray:
    """How many of its advertiser's ads come before each."""
    order, places = np.argsort(advertisers, kind="stable"), np.empty(len(advertisers), np.int64)
    places[order] = np.arange(len(order)) - np.searchsorted(advertisers[order], advertisers[order])
    return places
