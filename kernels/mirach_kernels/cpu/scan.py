"""Scores a listing of eligible ads for one user, and offers the promising ones to each of its paths."""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64
from numba.cpython.unsafe.numbers import trailing_zeros

from mirach_kernels.batch import Batch
from mirach_kernels.cpu.atomics import exchange, lock
from mirach_kernels.cpu.codegen import inlined, kernel
from mirach_kernels.cpu.eligibility import Listing
from mirach_kernels.cpu.gathers import prefetch
from mirach_kernels.cpu.lanes import ALL_LANES, LANES, below, load
from mirach_kernels.cpu.score import Experts, exact_scores, upper_bounds
from mirach_kernels.cpu.selection import FIRST, LOCK, STATE_COLUMNS, Selections, offer
from mirach_kernels.tables import Tables

SURVIVORS = 64
SURVIVOR_ROOM = SURVIVORS + 2 * LANES
_AHEAD = 32


class Survivors(NamedTuple):
    """Ads whose bound reached a bar. The first five arrays have SURVIVOR_ROOM elements."""

    slots: np.ndarray  # uint32
    paths: np.ndarray  # int32, as in a listing
    relevance: np.ndarray  # float64
    ecpm: np.ndarray  # float64
    offered: np.ndarray  # CANDIDATE
    bars: np.ndarray  # float32 [paths of a user, 2]: the least relevance and eCPM that could still win
    columns: np.ndarray  # float64, for `exact_scores`
    stack: np.ndarray  # int64, for sorting


@kernel
def scan(
    tables: Tables,
    batch: Batch,
    number: int,
    experts: Experts,
    listing: Listing,
    count: int,
    controlled: bool,
    survivors: Survivors,
    selections: Selections,
) -> None:
    """Unless `controlled`, the listing has only slots, and every ad is eligible on every path."""
    user, mixture, slots, bars = batch.users[number], experts.mixtures[number], listing.slots, survivors.bars
    paths, surviving = user.end_path - user.first_path, 0
    for at in range(count, count + _AHEAD + 2 * LANES):
        slots[at] = slots[count - 1]
    for at in range(0, _AHEAD, LANES):
        _prefetch_ads(tables, slots, at)
    _read_bars(batch, user, selections, bars)
    for at in range(0, count, LANES):
        _prefetch_ads(tables, slots, at + _AHEAD)
        relevance, ecpm = upper_bounds(tables, mixture, experts.weights, slots, at)
        if controlled:
            ecpm = ecpm * load(listing.pacing, at)
        ecpm, alive = ecpm + 1e-30, 0
        for path in range(paths):
            eligible = below(load(listing.paths, at) << 31 - path, 0) if controlled else ALL_LANES
            alive |= eligible & ~(below(relevance, bars[path, 0]) | below(ecpm, bars[path, 1]))
        if count - at < LANES:
            alive &= (1 << count - at) - 1
        while alive:
            place = at + trailing_zeros(alive)
            survivors.slots[surviving] = slots[place]
            survivors.paths[surviving] = listing.paths[place] if controlled else -1
            prefetch(tables.ids, slots[place])
            surviving, alive = surviving + 1, alive & alive - 1
        if surviving >= SURVIVORS or (surviving and at + LANES >= count):
            _settle(tables, batch, user, mixture, experts.weights, survivors, surviving, selections)
            _read_bars(batch, user, selections, bars)
            surviving = 0


@inlined
def _prefetch_ads(tables: Tables, slots: np.ndarray, first: int) -> None:
    dim = tables.vectors.shape[1]
    for at in range(first, first + LANES):
        slot = int64(slots[uint64(at)])
        prefetch(tables.scoring, slot)
        prefetch(tables.vectors, slot * dim + dim - 1)
        for line in range(0, dim - 1 if dim & 63 else dim - 64, 64):
            prefetch(tables.vectors, slot * dim + line)


@inlined
def _read_bars(batch: Batch, user: np.record, selections: Selections, bars: np.ndarray) -> None:
    """Without the lock: a bar only rises, so an old one is safe."""
    for number in range(user.first_path, user.end_path):
        path, bar = batch.paths[number], selections.candidates[selections.state[number, FIRST] - 1].score
        bars[number - user.first_path, 0] = bar if path.by_relevance else -np.inf
        bars[number - user.first_path, 1] = path.floor if path.by_relevance or bar < path.floor else bar


@kernel
def _settle(
    tables: Tables,
    batch: Batch,
    user: np.record,
    mixture: np.record,
    weights: np.ndarray,
    survivors: Survivors,
    count: int,
    selections: Selections,
) -> None:
    slots, columns = survivors.slots, survivors.columns
    for first in range(0, count, LANES):
        exact_scores(tables, mixture, weights, slots, first, columns)
        for lane in range(LANES):
            slot = slots[first + lane]
            price = tables.scoring[slot].price
            pacing = tables.campaigns[tables.controls[slot].campaign].pacing if tables.has_controls else 1.0
            p = 1.0 if math.copysign(1.0, price) < 0 else columns[LANES + lane]
            survivors.relevance[first + lane], survivors.ecpm[first + lane] = (
                columns[lane],
                pacing * abs(price) * p,
            )

    for number in range(user.first_path, user.end_path):
        path, bar = batch.paths[number], selections.candidates[selections.state[number, FIRST] - 1].score
        scores, offering = survivors.relevance if path.by_relevance else survivors.ecpm, 0
        for at in range(count):
            ad, slot = survivors.offered[offering], slots[at]
            ad.score, ad.relevance, ad.id = scores[at], survivors.relevance[at], tables.ids[slot]
            ad.advertiser = tables.controls[slot].advertiser if tables.has_controls else 0
            eligible = survivors.paths[at] >> number - user.first_path & 1
            offering += eligible & (survivors.ecpm[at] >= path.floor) & (scores[at] >= bar)
        if offering and (path.k or path.counts):
            lock(selections.state, number * STATE_COLUMNS + LOCK)
            offer(selections, number, path, survivors.offered[:offering], survivors.stack)
            exchange(selections.state, number * STATE_COLUMNS + LOCK, 0)
