"""The best K of a stream. Candidates pile up in a buffer; when it is full, the best K stay and raise the bar.

A cap is exact the same way: an ad that loses its place to K others, or to `cap` of its advertiser's, can
never win it back. Threads share one buffer a path, and so one bar.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from mirach_kernels.batch import CANDIDATE
from mirach_kernels.cpu.codegen import inlined, kernel
from mirach_kernels.cpu.ordering import beats, bucket_sort, fields_of, partial_sort, write

# Columns of `Selections.state`. A row fills one cache line.
LOCK, COUNT, ELIGIBLE, COUNTED, FIRST, ROOM, FIRST_TALLY, TALLY_MASK = range(8)
STATE_COLUMNS = 8
TALLY = np.dtype([("advertiser", "i4"), ("count", "i4"), ("last", "i4")])


class Selections(NamedTuple):
    state: np.ndarray  # int64 [paths, STATE_COLUMNS]
    candidates: (
        np.ndarray
    )  # CANDIDATE: for each path its bar, at FIRST - 1, its buffer, and as much again to sort in
    tallies: np.ndarray  # TALLY: for each capped path, a hash table of the advertisers that were kept


def new_selections(paths: np.ndarray, guessed_bars: dict[int, np.void]) -> Selections:
    state, bars, used, tallies = [], [], 0, 0
    for *_, k, cap, _, counts, _, bar_score, bar_relevance, bar_id in paths.tolist():
        room, tally_room = k + max(k, 32), 4 << k.bit_length() - 1 if cap and k else 1
        state.append((0, 0, 0, 0, used + 1, room, tallies, tally_room - 1))
        bars.append(
            (used, (bar_score, bar_relevance, bar_id, 0) if counts else (-inf if k else inf, 0, 0, 0))
        )
        used, tallies = used + 1 + 2 * room, tallies + tally_room
    candidates = np.empty(used, CANDIDATE)
    for number, (place, bar) in enumerate(bars):
        candidates[place] = guessed_bars.get(number, bar)
    return Selections(np.array(state), candidates, np.zeros(tallies, TALLY))


@kernel
def offer(
    selections: Selections, number: int, path: np.record, offered: np.ndarray, stack: np.ndarray
) -> None:
    """The caller holds the path's lock."""
    state, candidates = selections.state[number], selections.candidates
    for at in range(len(offered)):
        ad = fields_of(offered[at])
        if not beats(ad, fields_of(candidates[state[FIRST] - 1])):
            continue
        if path.counts:
            state[COUNTED] += 1
            continue
        if path.cap and ad[3]:
            tally = selections.tallies[_find_tally(selections.tallies, state, ad[3])]
            if tally.count == path.cap and not beats(ad, fields_of(candidates[state[FIRST] + tally.last])):
                continue
        write(candidates[state[FIRST] + state[COUNT]], ad)
        state[COUNT] += 1
        if state[COUNT] == state[ROOM]:
            keep_best(selections, number, path, False, stack)


@kernel
def keep_best(
    selections: Selections, number: int, path: np.record, in_order: bool, stack: np.ndarray
) -> None:
    state, tallies = selections.state[number], selections.tallies
    ads = selections.candidates[state[FIRST] : state[FIRST] + state[COUNT]]
    kept = len(ads) if len(ads) < path.k else path.k
    if in_order and not path.cap and kept > 1:
        bucket_sort(ads, kept, selections.candidates[state[FIRST] + len(ads) :], stack)
    elif path.cap or len(ads) > kept:
        partial_sort(ads, len(ads) if path.cap else kept, path.cap != 0, stack)
    if path.cap:
        for at in range(state[FIRST_TALLY], state[FIRST_TALLY] + state[TALLY_MASK] + 1):
            tallies[at].advertiser = tallies[at].count = 0
        kept = 0
        for at in range(len(ads)):
            if kept == path.k:
                break
            if ads[at].advertiser:
                tally = tallies[_find_tally(tallies, state, ads[at].advertiser)]
                if tally.count == path.cap:
                    continue
                tally.advertiser, tally.count, tally.last = ads[at].advertiser, tally.count + 1, kept
            write(ads[kept], fields_of(ads[at]))
            kept += 1
    state[COUNT] = kept
    if kept == path.k and kept > 0:
        write(selections.candidates[state[FIRST] - 1], fields_of(ads[kept - 1]))


@inlined
def _find_tally(tallies: np.ndarray, state: np.ndarray, advertiser: int) -> int:
    at = advertiser * 0x9E3779B1 >> 15
    while True:
        place = state[FIRST_TALLY] + (at & state[TALLY_MASK])
        if tallies[place].advertiser == advertiser or tallies[place].advertiser == 0:
            return place
        at += 1
