"""Passes on the ads whose upper bound reaches the bar of one of their paths."""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from mirach_kernels.cpu.bounds import best_value, gated_sums, gated_value, merged_sums, relevance_and_ecpm
from mirach_kernels.cpu.codegen import inlined, kernel
from mirach_kernels.cpu.dots import TILE, value_and_key_dots, value_dots
from mirach_kernels.cpu.eligibility import Queue
from mirach_kernels.cpu.gathers import append_slots, prefetch, scoring_fields
from mirach_kernels.cpu.lanes import ALL_LANES, LANES, below, load, maximum, store
from mirach_kernels.cpu.score import GROUPS, Ads, paced_price

FETCH_ADS = 8
NEXT, LIMIT = range(2)
STRETCH = 64  # ads at a time, a bit each in one word
ENOUGH = 64
QUEUE_ROOM = ENOUGH + 2 * STRETCH
PRODUCTS = GROUPS * STRETCH // LANES * TILE
FIELDS = 7 * STRETCH
_BIAS, _PRICE, _VALUE, _TOP, _TOTAL, _WEIGHT, _SIZE = range(0, FIELDS, STRETCH)


class Sieve(NamedTuple):
    ads: Ads
    groups: np.ndarray  # the user's
    weights: np.ndarray
    bars: np.ndarray  # float32 [the user's paths, 2]: the least relevance and eCPM that could still win
    tie: np.ndarray  # float64 [2]: the lowest score and the lowest relevance among the paths' exact bars
    controlled: bool  # if not, a queue has only slots, and every ad is eligible on every path
    eligible: np.ndarray  # the slots that `fetch_ahead` goes through
    fetching: np.ndarray  # int64: its NEXT place there, and its LIMIT
    products: np.ndarray  # int32 [PRODUCTS]
    fields: np.ndarray  # float32 [FIELDS]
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
        _multiply(sieve, gated, source.slots, first, count)
        for index in range(len(sieve.groups)):
            _bound_values(sieve, gated, index, source.slots, first, count)
        used, first = _keep_reaching(sieve, source, first, count, out, used), first + count
    return first, used


@inlined
def pass_on(
    sieve: Sieve, source: Queue, first: int, end: int, lead: int, out: Queue, used: int
) -> tuple[int, int]:
    """Like `sift`, for when there is no bar to sift by."""
    count = min(STRETCH, end - first)
    sieve.fetching[LIMIT] = min(first + STRETCH + lead, end)
    for at in range(count):
        if at % FETCH_ADS == 0:
            fetch_ahead(sieve)
        _copy(source, uint64(first + at), out, uint64(used + at))
    return first + count, used + count


@inlined
def _copy(source: Queue, at: int, out: Queue, to: int) -> None:
    out.slots[to], out.paths[to], out.pacing[to] = source.slots[at], source.paths[at], source.pacing[at]


@inlined
def _tile(index: int, at: int) -> int:
    """Where the products of a group's experts with the 16 ads from `at` lie."""
    return (index * STRETCH + at) * (TILE // LANES)


@inlined
def _multiply(sieve: Sieve, gated: bool, slots: np.ndarray, first: int, count: int) -> None:
    """Each step of a sift is a short loop of its own, whose rounds the processor can overlap."""
    vectors, weights, out, groups = sieve.ads.vectors, sieve.weights, sieve.products, len(sieve.groups)
    for at in range(0, count, LANES):
        for index in range(groups):
            fetch_ahead(sieve)
            start, tile = sieve.groups[index].first_weight, _tile(index, at)
            if gated:
                fetch_ahead(sieve)
                value_and_key_dots(vectors, slots, first + at, weights, start, out, tile, (index, groups))
            else:
                value_dots(vectors, slots, first + at, weights, start, out, tile, (index, groups))


@inlined
def _bound_values(sieve: Sieve, gated: bool, index: int, slots: np.ndarray, first: int, count: int) -> None:
    group, fields, products = sieve.groups[index], sieve.fields, sieve.products
    for at in range(0, count, LANES):
        fetch_ahead(sieve)
        tile = _tile(index, at)
        peak, bias, price = scoring_fields(sieve.ads.scoring, slots, first + at)
        if gated:
            sums = gated_sums(products, tile, group, peak)
            if len(sieve.groups) > 1:
                sums = _with_earlier_groups(fields, at, index, sums)
            store(fields, _VALUE + at, gated_value(sums, group, peak))
        else:
            value = best_value(products, tile, group, peak)
            store(fields, _VALUE + at, maximum(load(fields, _VALUE + at), value) if index else value)
        store(fields, _BIAS + at, bias)
        store(fields, _PRICE + at, price)


@inlined
def _with_earlier_groups(fields: np.ndarray, at: int, index: int, sums: Any) -> Any:
    places = _TOP + at, _TOTAL + at, _WEIGHT + at, _SIZE + at
    if index:
        top, total, weight, size = places
        earlier = load(fields, top), load(fields, total), load(fields, weight), load(fields, size)
        return merged_sums(earlier, sums)
    for part in range(4):
        store(fields, places[part], sums[part])
    return sums


@inlined
def _keep_reaching(sieve: Sieve, source: Queue, first: int, count: int, out: Queue, used: int) -> int:
    fields, places, bars, slack = sieve.fields, sieve.places, sieve.bars, sieve.groups[0].slack
    per_mille = 0
    for at in range(0, count, LANES):
        value, bias, price = load(fields, _VALUE + at), load(fields, _BIAS + at), load(fields, _PRICE + at)
        relevance, ecpm = relevance_and_ecpm(value, bias, price, slack)
        per_mille |= below(price, 0.0) << at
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
    alive = alive if count == STRETCH else alive & (1 << count) - 1
    if alive & per_mille:
        alive &= ~_losing_ties(sieve, source.slots, first, alive & per_mille)
    kept = append_slots(places, 0, first, uint64(alive))
    for index in range(uint64(kept)):
        _copy(source, uint64(places[index]), out, uint64(used) + index)
    return used + kept


@inlined
def _losing_ties(sieve: Sieve, slots: np.ndarray, first: int, per_mille: int) -> int:
    """Many CPM bids are equal, which float32 cannot confirm. Relevance decides among them."""
    losing, score, relevance = 0, sieve.tie[0], sieve.tie[1]
    for index in range(uint64(append_slots(sieve.places, 0, 0, uint64(per_mille)))):
        at = int64(sieve.places[index])
        ecpm = -paced_price(sieve.ads, slots[uint64(first + at)])
        losing |= int64((ecpm <= score) & (sieve.fields[uint64(_VALUE + at)] < relevance)) << at
    return losing


@inlined
def fetch_ahead(sieve: Sieve) -> None:
    """Begins to load a few more eligible ads. Every loop does this, so that memory is never idle.

    The middle of a long vector is left to `dots`: so many loads at once would stall the arithmetic.
    """
    at, slots, dim = sieve.fetching[NEXT], sieve.eligible, sieve.ads.vectors.shape[1]
    if at >= sieve.fetching[LIMIT]:
        return
    sieve.fetching[NEXT] = at + FETCH_ADS
    for ad in range(FETCH_ADS):
        slot = slots[uint64(at + ad)]
        prefetch(sieve.ads.scoring, slot)
        prefetch(sieve.ads.vectors, slot * dim)
        prefetch(sieve.ads.vectors, slot * dim + dim - 1)
    if 64 < dim < 128:  # it may lie across three lines
        for ad in range(FETCH_ADS):
            prefetch(sieve.ads.vectors, slots[uint64(at + ad)] * dim + 64)
