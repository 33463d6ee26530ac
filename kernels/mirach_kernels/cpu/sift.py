"""Passes on the ads whose upper bound reaches the bar of one of their paths."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint16, uint64

from mirach_kernels.cpu.bounds import best_value, gated_value, relevance_and_ecpm
from mirach_kernels.cpu.codegen import inlined, kernel
from mirach_kernels.cpu.dots import TILE, value_and_key_dots, value_dots
from mirach_kernels.cpu.eligibility import Queue
from mirach_kernels.cpu.gathers import append_slots, prefetch, scoring_fields
from mirach_kernels.cpu.lanes import ALL_LANES, LANES, below, load, maximum, splat, store

SIFT_ROOM = 256  # ads at a time
_PEAK, _BIAS, _PRICE, _VALUE = range(0, 4 * SIFT_ROOM, SIFT_ROOM)


class Sieve(NamedTuple):
    vectors: np.ndarray
    scoring: np.ndarray
    groups: np.ndarray  # the user's
    weights: np.ndarray
    bars: np.ndarray  # float32 [the user's paths, 2]: the least relevance and eCPM that could still win
    controlled: bool  # if not, a queue has only slots, and every ad is eligible on every path
    products: np.ndarray  # int32 [SIFT_ROOM / LANES * TILE]
    fields: np.ndarray  # float32 [4 * SIFT_ROOM]
    places: np.ndarray  # uint32 [SIFT_ROOM + LANES]


@kernel
def sift(
    sieve: Sieve, gated: bool, source: Queue, first: int, count: int, ahead: int, out: Queue, used: int
) -> int:
    """Returns the new length of `out`. Meanwhile fetches the ads that are `ahead` places further on.

    Each step is a short loop of its own, whose rounds the processor can overlap.
    """
    slots, fields, places, bars = source.slots, sieve.fields, sieve.places, sieve.bars
    for at in range(0, count, LANES):
        peak, bias, price = scoring_fields(sieve.scoring, slots, first + at)
        store(fields, _PEAK + at, peak)
        store(fields, _BIAS + at, bias)
        store(fields, _PRICE + at, price)
        store(fields, _VALUE + at, splat(np.float32(-np.inf)))
    for index in range(uint64(len(sieve.groups))):
        group = sieve.groups[index]
        _multiply(sieve, gated, group.first_weight, slots, first, count, ahead)
        for at in range(0, count, LANES):
            if gated:
                value = gated_value(sieve.products, at * (TILE // LANES), group, load(fields, _PEAK + at))
            else:
                value = best_value(sieve.products, at * (TILE // LANES), group, load(fields, _PEAK + at))
            store(fields, _VALUE + at, maximum(load(fields, _VALUE + at), value))

    kept = 0
    for at in range(0, count, LANES):
        value, bias, price = load(fields, _VALUE + at), load(fields, _BIAS + at), load(fields, _PRICE + at)
        relevance, ecpm = relevance_and_ecpm(value, bias, price, sieve.groups[0].slack)
        if sieve.controlled:
            ecpm = ecpm * load(source.pacing, first + at)
        ecpm, alive = ecpm + 1e-30, 0
        for path in range(uint64(len(bars))):
            on_path = (
                below(load(source.paths, first + at) << 31 - int64(path), 0)
                if sieve.controlled
                else ALL_LANES
            )
            alive |= on_path & ~(below(relevance, bars[path, 0]) | below(ecpm, bars[path, 1]))
        kept = append_slots(places, kept, first + at, uint16(alive & (1 << min(count - at, LANES)) - 1))
    for index in range(uint64(kept)):
        place, to = places[index], uint64(used) + index
        out.slots[to], out.paths[to], out.pacing[to] = slots[place], source.paths[place], source.pacing[place]
    return used + kept


@inlined
def _multiply(
    sieve: Sieve, gated: bool, weight: int, slots: np.ndarray, first: int, count: int, ahead: int
) -> None:
    vectors, dim = sieve.vectors, sieve.vectors.shape[1]
    for at in range(first, first + count, LANES):
        for lane in range(LANES):
            prefetch(sieve.scoring, slots[uint64(at + 2 * ahead + lane)])
        if dim & 63 and ahead:  # the lines that `dots` leaves out
            for lane in range(LANES):
                start = slots[uint64(at + ahead + lane)] * dim
                prefetch(vectors, start + (dim & -64))
                prefetch(vectors, start + dim - 1)
        tile = (at - first) * (TILE // LANES)
        if gated:
            value_and_key_dots(vectors, slots, at, at + ahead, sieve.weights, weight, sieve.products, tile)
        else:
            value_dots(vectors, slots, at, at + ahead, sieve.weights, weight, sieve.products, tile)
