"""Passes on the ads whose upper bound reaches the bar of one of their paths."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from mirach_kernels.cpu.bounds import best_value, gated_value, relevance_and_ecpm
from mirach_kernels.cpu.codegen import inlined, kernel
from mirach_kernels.cpu.dots import TILE, value_and_key_dots, value_dots
from mirach_kernels.cpu.eligibility import Queue
from mirach_kernels.cpu.gathers import append_slots, prefetch, scoring_fields
from mirach_kernels.cpu.lanes import ALL_LANES, LANES, below, load, maximum, store

FETCH_ADS = 8
NEXT, LIMIT = range(2)
STRETCH = 64  # ads at a time, a bit each in one word
ENOUGH = 64
QUEUE_ROOM = ENOUGH + 2 * STRETCH
_BIAS, _PRICE, _VALUE = range(0, 3 * STRETCH, STRETCH)


class Sieve(NamedTuple):
    vectors: np.ndarray
    scoring: np.ndarray
    groups: np.ndarray  # the user's
    weights: np.ndarray
    bars: np.ndarray  # float32 [the user's paths, 2]: the least relevance and eCPM that could still win
    controlled: bool  # if not, a queue has only slots, and every ad is eligible on every path
    eligible: np.ndarray  # the slots that `fetch_ahead` goes through
    fetching: np.ndarray  # int64: its NEXT place there, and its LIMIT
    products: np.ndarray  # int32 [STRETCH / LANES * TILE]
    fields: np.ndarray  # float32 [3 * STRETCH]
    places: np.ndarray  # uint32 [2 * STRETCH]


@kernel
def sift(
    sieve: Sieve, gated: bool, source: Queue, first: int, end: int, lead: int, out: Queue, used: int
) -> tuple[int, int]:
    """Goes on until `out` has enough for the next stage. Returns how far it came, and the length of `out`.

    If the source is the eligible ads, fetching may run `lead` ads ahead.
    """
    while first < end and used < ENOUGH:
        count = min(STRETCH, end - first)
        if lead:
            sieve.fetching[LIMIT] = min(first + STRETCH + lead, end)
        for index in range(uint64(len(sieve.groups))):
            _bound_values(sieve, gated, index, source.slots, first, count)
        used, first = _keep_reaching(sieve, source, first, count, out, used), first + count
    return first, used


@inlined
def _bound_values(sieve: Sieve, gated: bool, index: int, slots: np.ndarray, first: int, count: int) -> None:
    """Each step is a short loop of its own, whose rounds the processor can overlap."""
    group, fields, products = sieve.groups[index], sieve.fields, sieve.products
    for at in range(0, count, LANES):
        fetch_ahead(sieve)
        tile = at * (TILE // LANES)
        if gated:
            fetch_ahead(sieve)
            value_and_key_dots(
                sieve.vectors, slots, first + at, sieve.weights, group.first_weight, products, tile
            )
        else:
            value_dots(sieve.vectors, slots, first + at, sieve.weights, group.first_weight, products, tile)
    for at in range(0, count, LANES):
        fetch_ahead(sieve)
        tile, (peak, bias, price) = at * (TILE // LANES), scoring_fields(sieve.scoring, slots, first + at)
        value = gated_value(products, tile, group, peak) if gated else best_value(products, tile, group, peak)
        store(fields, _VALUE + at, maximum(load(fields, _VALUE + at), value) if index else value)
        store(fields, _BIAS + at, bias)
        store(fields, _PRICE + at, price)


@inlined
def _keep_reaching(sieve: Sieve, source: Queue, first: int, count: int, out: Queue, used: int) -> int:
    fields, places, bars, slack = sieve.fields, sieve.places, sieve.bars, sieve.groups[0].slack
    for at in range(0, count, LANES):
        value, bias, price = load(fields, _VALUE + at), load(fields, _BIAS + at), load(fields, _PRICE + at)
        relevance, ecpm = relevance_and_ecpm(value, bias, price, slack)
        store(fields, _VALUE + at, relevance)
        store(
            fields,
            _PRICE + at,
            (ecpm * load(source.pacing, first + at) if sieve.controlled else ecpm) + 1e-30,
        )
    alive = 0
    for path in range(uint64(len(bars))):
        for at in range(0, STRETCH, LANES):
            lost = below(load(fields, _VALUE + at), bars[path, 0]) | below(
                load(fields, _PRICE + at), bars[path, 1]
            )
            on_path = (
                below(load(source.paths, first + at) << 31 - int64(path), 0)
                if sieve.controlled
                else ALL_LANES
            )
            alive |= (on_path & ~lost) << at
    kept = append_slots(places, 0, first, uint64(alive if count == STRETCH else alive & (1 << count) - 1))
    for index in range(uint64(kept)):
        place, to = places[index], uint64(used) + index
        out.slots[to], out.paths[to], out.pacing[to] = (
            source.slots[place],
            source.paths[place],
            source.pacing[place],
        )
    return used + kept


@inlined
def fetch_ahead(sieve: Sieve) -> None:
    """Begins to load a few more eligible ads. Every loop does this, so that memory is never idle."""
    at, slots, dim = sieve.fetching[NEXT], sieve.eligible, sieve.vectors.shape[1]
    if at >= sieve.fetching[LIMIT]:
        return
    sieve.fetching[NEXT] = at + FETCH_ADS
    for ad in range(FETCH_ADS):
        slot = slots[uint64(at + ad)]
        prefetch(sieve.scoring, slot)
        prefetch(sieve.vectors, slot * dim)
        prefetch(sieve.vectors, slot * dim + dim - 1)
    for offset in range(64, dim - 1 if dim & 63 else dim - 64, 64):
        for ad in range(FETCH_ADS):
            prefetch(sieve.vectors, slots[uint64(at + ad)] * dim + offset)
