"""Which ad is in which slot.

A segment's pages are full, but for its last: when an ad leaves, the segment's last ad takes its place. So
churn leaves no holes for a search to step over. Pages that empty are used again.

    buckets   int32: an open-addressing table of slot + 1, keyed by `ids[slot]`
    segments  SEGMENT [segments]
    counts    int64: see the constants
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from mirach_kernels.tables import PAGE_SLOTS, SEGMENT_ITEMS
from mirach_node.store.hashing import scramble
from mirach_protocol.jit import entry, inner, long_entry
from mirach_protocol.memory import move, prefetch

ADS, PAGES, FREE_PAGES, FIRST_FREE, SEED = range(5)


class Slots(NamedTuple):
    ids: np.ndarray
    expressions: np.ndarray
    pages: np.ndarray
    segments: np.ndarray
    buckets: np.ndarray
    counts: np.ndarray


@inner
def _home(slots: Slots, ad_id: int) -> int:
    return (scramble(ad_id + slots.counts[SEED]) & 0x7FFFFFFF) * len(slots.buckets) >> 31


@inner
def _bucket(slots: Slots, ad_id: int) -> int:
    """The one that holds this id, or the empty one where it would go."""
    at = _home(slots, ad_id)
    while slots.buckets[at] and slots.ids[slots.buckets[at] - 1] != ad_id:
        at = at + 1 if at + 1 < len(slots.buckets) else 0
    return at


@entry
def find(slots: Slots, ids: np.ndarray, found: np.ndarray) -> None:
    for index in range(len(ids)):
        if index + 16 < len(ids):
            prefetch(slots.buckets, _home(slots, ids[index + 16]))
            prefetch(slots.ids, slots.buckets[_home(slots, ids[index + 8])] - 1)
        found[index] = slots.buckets[_bucket(slots, ids[index])] - 1


@entry
def place(
    slots: Slots, ids: np.ndarray, expressions: np.ndarray, serving: np.ndarray, placed: np.ndarray
) -> None:
    """For ids that have no slot."""
    counts = slots.counts
    for index in range(len(ids)):
        segment = slots.segments[expressions[index] // SEGMENT_ITEMS]
        if segment.ads % PAGE_SLOTS == 0:
            if counts[FREE_PAGES]:
                page, counts[FIRST_FREE] = counts[FIRST_FREE], slots.pages[counts[FIRST_FREE]].previous
                counts[FREE_PAGES] -= 1
            else:
                page, counts[PAGES] = counts[PAGES], counts[PAGES] + 1
            slots.pages[page].segment = expressions[index] // SEGMENT_ITEMS
            slots.pages[page].previous, segment.last_page = segment.last_page, page
        slot = placed[index] = segment.last_page * PAGE_SLOTS + segment.ads % PAGE_SLOTS
        segment.ads += 1
        counts[ADS] += 1
        slots.buckets[_bucket(slots, ids[index])] = slot + 1
        slots.ids[slot], slots.expressions[slot] = ids[index], expressions[index] % SEGMENT_ITEMS
        _set_serving(slots, slot, serving[index])


@entry
def vacate(slots: Slots, ids: np.ndarray, moves: np.ndarray) -> None:
    """For ids that have a slot. Notes in `moves` (from, to) what the other columns must do, in this order."""
    for index in range(len(ids)):
        bucket = _bucket(slots, ids[index])
        hole = slots.buckets[bucket] - 1
        _erase(slots, bucket)
        segment = slots.segments[slots.pages[hole // PAGE_SLOTS].segment]
        segment.ads -= 1
        slots.counts[ADS] -= 1
        page = segment.last_page
        last = page * PAGE_SLOTS + segment.ads % PAGE_SLOTS
        moves[index, 0], moves[index, 1] = last, hole
        if last != hole:
            slots.buckets[_bucket(slots, slots.ids[last])] = hole + 1
            slots.ids[hole], slots.expressions[hole] = slots.ids[last], slots.expressions[last]
            _set_serving(slots, hole, slots.pages[page].serving >> uint64(last % PAGE_SLOTS) & uint64(1) != 0)
        _set_serving(slots, last, False)
        if segment.ads % PAGE_SLOTS == 0:
            segment.last_page, slots.pages[page].previous = (
                slots.pages[page].previous,
                slots.counts[FIRST_FREE],
            )
            slots.counts[FIRST_FREE] = page
            slots.counts[FREE_PAGES] += 1


@inner
def _set_serving(slots: Slots, slot: int, serving: bool) -> None:
    page, bit = slots.pages[slot // PAGE_SLOTS], uint64(1) << uint64(slot % PAGE_SLOTS)
    page.serving = page.serving | bit if serving else page.serving & ~bit


@inner
def _erase(slots: Slots, hole: int) -> None:
    size = len(slots.buckets)
    at = (hole + 1) % size
    while slots.buckets[at]:
        if (at - _home(slots, slots.ids[slots.buckets[at] - 1])) % size >= (at - hole) % size:
            slots.buckets[hole], hole = slots.buckets[at], at
        at = (at + 1) % size
    slots.buckets[hole] = 0


@entry
def move_rows(column: np.ndarray, row_bytes: int, moves: np.ndarray) -> None:
    for index in range(len(moves)):
        move(column, moves[index, 1] * row_bytes, column, moves[index, 0] * row_bytes, row_bytes)


@long_entry
def rehash(slots: Slots) -> None:
    """Fills empty buckets from the pages."""
    for number in range(len(slots.segments)):
        left, page = slots.segments[number].ads, slots.segments[number].last_page
        while left > 0:
            held = (left - 1) % PAGE_SLOTS + 1
            for slot in range(page * PAGE_SLOTS, page * PAGE_SLOTS + held):
                prefetch(slots.buckets, _home(slots, slots.ids[slot]))
            for slot in range(page * PAGE_SLOTS, page * PAGE_SLOTS + held):
                at = _home(slots, slots.ids[slot])
                while slots.buckets[at]:
                    at = at + 1 if at + 1 < len(slots.buckets) else 0
                slots.buckets[at] = slot + 1
            left, page = left - held, slots.pages[page].previous
