"""Scores eligible ads for one user, in stages that each cost more and see fewer ads:

the best expert's value, the gated value in float32, the exact score, and each path's selection.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from mirach_kernels.batch import Batch
from mirach_kernels.cpu.atomics import exchange, lock
from mirach_kernels.cpu.codegen import inlined, kernel
from mirach_kernels.cpu.eligibility import Queue
from mirach_kernels.cpu.gathers import prefetch
from mirach_kernels.cpu.lanes import LANES
from mirach_kernels.cpu.score import GROUPS, Ads, Experts, exact_scores, group_count, paced_price
from mirach_kernels.cpu.selection import FIRST, LOCK, STATE_COLUMNS, Selections, offer
from mirach_kernels.cpu.sift import ENOUGH, LIMIT, NEXT, Sieve, fetch_ahead, pass_on, sift

_LEAD = 64  # more would push ads out of the first-level cache before their turn
_TRIAL, _WORTHWHILE = 256, 0.55  # the first stage is left out if more than this share of the ads pass it


class Stages(NamedTuple):
    promising: Queue  # by their best expert
    close: Queue  # by their gated value
    relevance: np.ndarray  # float64 [QUEUE_ROOM]
    ecpm: np.ndarray  # float64 [QUEUE_ROOM]
    offered: np.ndarray  # CANDIDATE [QUEUE_ROOM]
    bars: np.ndarray  # these five as in a `Sieve`
    tie: np.ndarray
    fetching: np.ndarray
    fields: np.ndarray
    places: np.ndarray
    columns: np.ndarray  # float64, for `exact_scores`
    stack: np.ndarray  # int32, for sorting


@kernel
def scan(
    ads: Ads,
    batch: Batch,
    number: int,
    experts: Experts,
    eligible: Queue,
    count: int,
    controlled: bool,
    stages: Stages,
    selections: Selections,
) -> None:
    user, slots = batch.users[number], eligible.slots
    groups, bars = (
        experts.groups[number * GROUPS :][: group_count(user)],
        stages.bars[: user.end_path - user.first_path],
    )
    scratch = stages.fetching, experts.products, stages.fields, stages.places
    sieve = Sieve(ads, groups, experts.weights, bars, stages.tie, controlled, slots, *scratch)
    sieve.fetching[NEXT], sieve.fetching[LIMIT] = 0, min(_LEAD, count)
    while sieve.fetching[NEXT] < sieve.fetching[LIMIT]:
        fetch_ahead(sieve)
    for at in range(count, count + LANES):
        slots[uint64(at)] = slots[0]

    has_bars = _read_bars(batch, user, selections, sieve)
    first = promising = sifted = close = tried = passed = 0
    while first < count or sifted < promising:
        was_close = close
        if sifted < promising:
            sifted, close = sift(sieve, True, stages.promising, sifted, promising, 0, stages.close, close)
        elif not has_bars:
            first, close = pass_on(sieve, eligible, first, count, _LEAD, stages.close, close)
        elif user.experts == 1:  # the best value is the only one
            first, close = sift(sieve, False, eligible, first, count, _LEAD, stages.close, close)
        elif tried >= _TRIAL and passed > _WORTHWHILE * tried:
            first, close = sift(sieve, True, eligible, first, count, _LEAD, stages.close, close)
        else:
            tried, sifted = tried - first, 0
            first, promising = sift(sieve, False, eligible, first, count, _LEAD, stages.promising, 0)
            tried, passed = tried + first, passed + promising
        for at in range(was_close, close):
            prefetch(ads.ids, stages.close.slots[uint64(at)])
        if close >= ENOUGH or (close and first == count and sifted == promising):
            _settle(ads, batch, user, groups, experts, controlled, stages, close, selections)
            has_bars, close = _read_bars(batch, user, selections, sieve), 0


@inlined
def _read_bars(batch: Batch, user: np.record, selections: Selections, sieve: Sieve) -> bool:
    """Whether they can rule anything out. A bar only rises, so an old one is safe."""
    sieve.tie[0] = sieve.tie[1] = np.inf
    has_bars = False
    for number in range(user.first_path, user.end_path):
        path, bars = batch.paths[number], sieve.bars[number - user.first_path]
        bar = selections.candidates[selections.state[number, FIRST] - 1]
        lock(selections.state, number * STATE_COLUMNS + LOCK)
        score, relevance = bar.score, bar.relevance
        exchange(selections.state, number * STATE_COLUMNS + LOCK, 0)
        bars[0] = score if path.by_relevance else -np.inf
        bars[1] = path.floor if path.by_relevance or score < path.floor else score
        sieve.tie[0], sieve.tie[1] = min(sieve.tie[0], score), min(sieve.tie[1], relevance)
        has_bars |= score > -np.inf or path.floor > 0
    return has_bars


@kernel
def _settle(
    ads: Ads,
    batch: Batch,
    user: np.record,
    groups: np.ndarray,
    experts: Experts,
    controlled: bool,
    stages: Stages,
    count: int,
    selections: Selections,
) -> None:
    """Scores the close ads exactly, and offers them to their paths."""
    slots, columns, relevance, ecpm = stages.close.slots, stages.columns, stages.relevance, stages.ecpm
    for first in range(0, count, LANES):
        exact_scores(ads, groups, experts, slots, first, columns)
        for lane in range(LANES):
            at = uint64(first + lane)
            price = paced_price(ads, slots[at])
            p = 1.0 if math.copysign(1.0, price) < 0 else columns[LANES + lane]
            relevance[at], ecpm[at] = columns[lane], abs(price) * p

    for number in range(user.first_path, user.end_path):
        path, bar = batch.paths[number], selections.candidates[selections.state[number, FIRST] - 1].score
        scores, offering = relevance if path.by_relevance else ecpm, 0
        for at in range(uint64(count)):
            ad = stages.offered[uint64(offering)]
            ad.score, ad.relevance, ad.id = scores[at], relevance[at], ads.ids[slots[at]]
            ad.advertiser = ads.controls[slots[at]].advertiser if ads.has_controls else 0
            on_path = stages.close.paths[at] >> number - user.first_path & 1 if controlled else 1
            offering += on_path & (ecpm[at] >= path.floor) & (scores[at] >= bar)
        if offering and (path.k or path.counts):
            lock(selections.state, number * STATE_COLUMNS + LOCK)
            offer(selections, number, path, stages.offered[:offering], stages.stack)
            exchange(selections.state, number * STATE_COLUMNS + LOCK, 0)
