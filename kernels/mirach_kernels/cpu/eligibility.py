"""From the programs' results to a short list of eligible slots, which is scored while it is cached."""

from typing import NamedTuple

import numpy as np
from numba import int32, int64, uint64

from mirach_kernels.batch import NO_PROGRAM, Batch
from mirach_kernels.cpu.codegen import inlined, kernel
from mirach_kernels.cpu.gathers import all_bits, append_slots, page_bits, prefetch
from mirach_kernels.cpu.guesses import sampled_slots
from mirach_kernels.tables import PAGE_SLOTS, SEGMENT_ITEMS, Tables

LIST_SLOTS = 8192
LIST_ROOM = LIST_SLOTS + 4 * PAGE_SLOTS  # for the last page, and for reading ahead
NARROW_PAGES = 16_384
_NARROW_SHARE = 16  # following a link to a page costs about as much as scanning this many
_AHEAD, _STREAM_AHEAD = 96, 512  # ads, in a thin list and in one of nearly all
_STRANDS = 64
_SMALLEST_PACING = 1e-30


class Queue(NamedTuple):
    slots: np.ndarray  # uint32
    paths: np.ndarray  # int32: a bit for each of the user's paths on which the ad is eligible
    pacing: np.ndarray  # float32


class Listing(NamedTuple):
    """Each array has LIST_ROOM elements."""

    ads: Queue
    labels: np.ndarray  # uint32
    campaigns: np.ndarray  # uint32
    advertisers: np.ndarray  # uint32
    with_flight: np.ndarray  # uint32: places in this listing


@inlined
def _fails(failing: np.ndarray, first_word: int, item: int) -> int:
    return int32(failing[uint64(first_word + (item >> 5))] >> (item & 31) & 1)


@kernel
def pace_campaigns(
    campaigns: np.ndarray,
    user: np.record,
    failing: np.ndarray,
    first_word: int,
    first: int,
    end: int,
    out: np.ndarray,
) -> None:
    """Folds each campaign's status, flight and targeting into one multiplier: 0 if it may not serve."""
    now_us, ignores_flights = user.now_us, user.check_flights == 0
    for number in range(uint64(first), uint64(end)):
        campaign = campaigns[number]
        serves = (campaign.start_us <= now_us) & (now_us < campaign.end_us) | ignores_flights
        serves &= (campaign.pacing > 0) & (_fails(failing, first_word, campaign.expression) == 0)
        out[number] = (campaign.pacing + _SMALLEST_PACING) * serves


@kernel
def list_narrow_pages(tables: Tables, batch: Batch, failing: np.ndarray, listed: np.ndarray) -> int:
    """Lists the pages of the segments where some user passes an expression. Returns -1 if they are many."""
    count, most = 0, min(len(listed), tables.page_count // _NARROW_SHARE)
    for number in range(len(tables.segments)):
        pages, all_fail = -(-tables.segments[number].ads // PAGE_SLOTS), True
        for user in range(len(batch.users) if pages else 0):
            first_word = batch.programs[batch.users[user].program].first_word
            all_fail &= all_bits(failing, first_word + number * (SEGMENT_ITEMS // 32))
        if not all_fail:
            if count + pages > most:
                return -1
            listed[count], count = number, count + pages
    end = 0
    while end < count:  # only now that it is sure to pay
        segment = tables.segments[listed[end]]
        first, end = end, end - (-segment.ads // PAGE_SLOTS)
        listed[end - 1] = segment.last_page
        for at in range(end - 1, first, -1):
            prefetch(tables.expressions, listed[at] * PAGE_SLOTS)
            listed[at - 1] = tables.pages[listed[at]].previous
    return count


@kernel
def list_targeted(
    tables: Tables,
    failing: np.ndarray,
    first_word: int,
    narrow: np.ndarray,
    at: int,
    end: int,
    enough: int,
    sampling: bool,
    slots: np.ndarray,
) -> tuple[int, int]:
    """Lists serving ads whose own targeting holds, until there are enough. Returns (count, next `at`).

    `at` counts the pages in `narrow`, or all pages if that is empty.
    """
    count, pages, expressions = 0, tables.pages, tables.expressions
    while at < end and count < enough and len(narrow):  # a choice within one loop costs a fifth more
        count = _list_page(
            pages, expressions, failing, first_word, narrow[uint64(at)], sampling, slots, count
        )
        at += 1
    while at < end and count < enough:
        count = _list_page(pages, expressions, failing, first_word, at, sampling, slots, count)
        at += 1
    return count, at


@inlined
def _list_page(
    pages: np.ndarray,
    expressions: np.ndarray,
    failing: np.ndarray,
    first_word: int,
    page: int,
    sampling: bool,
    slots: np.ndarray,
    count: int,
) -> int:
    header = pages[uint64(page)]
    segment_word = first_word + header.segment * (SEGMENT_ITEMS // 32)
    passing = header.serving & ~page_bits(failing, segment_word, expressions, page * PAGE_SLOTS)
    if sampling:
        passing &= sampled_slots(page)
    return append_slots(slots, count, page * PAGE_SLOTS, passing)


@kernel
def interleave(slots: np.ndarray, count: int, spare: np.ndarray) -> None:
    """Read in rising order, a thin list makes the processor fetch the vectors in between as well."""
    length = uint64(count // _STRANDS)
    if count < _STRANDS * 16 or 2 * count > slots[count - 1] - slots[0]:
        return
    for at in range(uint64(_STRANDS) * length):
        spare[at] = slots[at]
    for step in range(length):
        for strand in range(uint64(_STRANDS)):
            slots[step * uint64(_STRANDS) + strand] = spare[strand * length + step]


@kernel
def count_serving(tables: Tables, user: np.record, pacing: np.ndarray, slots: np.ndarray) -> int:
    """What `keep_eligible` would return for paths without programs, with less work."""
    count, now_us = 0, user.now_us
    for at in range(len(slots)):
        prefetch(tables.controls, slots[at] + _STREAM_AHEAD)  # also keeps LLVM from slow vector gathers
        ad = tables.controls[slots[at]]
        serves = pacing[uint64(ad.campaign)] > 0
        if user.check_flights:
            prefetch(tables.flights, slots[at] + _STREAM_AHEAD)
            flight = tables.flights[slots[at]]
            serves &= (ad.has_flight == 0) | (flight.start_us <= now_us) & (now_us < flight.end_us)
        count += serves
    return count


@kernel
def keep_eligible(
    tables: Tables,
    batch: Batch,
    user: np.record,
    failing: np.ndarray,
    pacing: np.ndarray,
    listing: Listing,
    count: int,
) -> int:
    """Applies campaigns, flights, filters and exclusions. Returns how many ads are left on some path."""
    slots, paths, controls = listing.ads.slots, listing.ads.paths, tables.controls
    every_path = int32((1 << user.end_path - user.first_path) - 1)
    timed = uint64(0)
    for at in range(_AHEAD):
        prefetch(controls, slots[at])
    for at in range(uint64(count)):
        prefetch(controls, slots[at + uint64(_AHEAD)])
        ad = controls[slots[at]]
        listing.labels[at], listing.campaigns[at], listing.advertisers[at] = (
            ad.labels,
            ad.campaign,
            ad.advertiser,
        )
        prefetch(pacing, ad.campaign)
        listing.with_flight[timed] = at
        timed += uint64(ad.has_flight != 0)
    for at in range(uint64(count)):
        listing.ads.pacing[at] = pacing[listing.campaigns[at]]
        paths[at] = every_path * (listing.ads.pacing[at] > 0)
    if user.check_flights:
        _check_flights(tables.flights, user.now_us, listing, timed)
    for column in range(4):
        items = (listing.labels, slots, listing.campaigns, listing.advertisers)[column]
        _check_programs(batch, user, column, failing, items, paths, uint64(count))

    left = uint64(0)
    for at in range(uint64(count)):
        bits = paths[at]
        slots[left], paths[left], listing.ads.pacing[left] = slots[at], bits, listing.ads.pacing[at]
        left += uint64(bits != 0)
    return int64(left)


@inlined
def _check_flights(flights: np.ndarray, now_us: int, listing: Listing, count: int) -> None:
    slots, places = listing.ads.slots, listing.with_flight
    for at in range(count):
        prefetch(flights, slots[places[at + uint64(_AHEAD)]])
        flight = flights[slots[places[at]]]
        listing.ads.paths[places[at]] *= (flight.start_us <= now_us) & (now_us < flight.end_us)


@inlined
def _check_programs(
    batch: Batch,
    user: np.record,
    column: int,
    failing: np.ndarray,
    items: np.ndarray,
    paths: np.ndarray,
    count: int,
) -> None:
    """Runs each distinct program of one kind once, for all the paths that have it."""
    done = 0
    for first in range(user.end_path - user.first_path):
        program = program_of(batch.paths[user.first_path + first], column)
        if program == NO_PROGRAM or done >> first & 1:
            continue
        sharing = 0
        for other in range(first, user.end_path - user.first_path):
            sharing |= (program_of(batch.paths[user.first_path + other], column) == program) << other
        done |= sharing
        first_word = batch.programs[program].first_word
        for at in range(count):
            paths[at] &= ~(int32(sharing) & -_fails(failing, first_word, int64(items[at])))


@inlined
def program_of(path: np.record, column: int) -> int:
    return (path.filter, path.excluded_ads, path.excluded_campaigns, path.excluded_advertisers)[column]
