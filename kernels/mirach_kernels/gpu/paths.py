"""Paths as the kernels read them. Each has its own copy of its user's experts, padded to 8 or 16.

rules    int64 [paths, RULES]: programs are given by the first word of their result, or NO_PROGRAM
limits   float64 [paths, LIMITS]
weights  int8 [paths, values and keys, experts, width], or float16 for `halves`
scales   float64 [paths, values and keys and biases, experts]: logits are in base 2; padding's bias is -inf
counts   int32: the paths that are not padding, and the index's pages
tallies  int64 [paths, TALLIES], zero at first: what the kernels count; a row fills a cache line
"""

import math
from typing import NamedTuple

import numba
import numpy as np
import triton
import triton.language as tl

from mirach_kernels.batch import NO_PROGRAM, Batch

TARGETING, FILTER, EXCLUDED_ADS, EXCLUDED_CAMPAIGNS, EXCLUDED_ADVERTISERS = map(tl.constexpr, range(5))
NOW_US, CHECK_FLIGHTS, K, CAP, BY_RELEVANCE, COUNTS, BAR_ID, RULES = map(tl.constexpr, range(5, 13))
# ROUNDED_FLOOR is the next float32 up. The reaches are the most that a value, a key or a bias can amount to,
# the first two for an ad whose peak is 1.
FLOOR, BAR_SCORE, BAR_RELEVANCE, ROUNDED_FLOOR = map(tl.constexpr, range(4))
VALUE_REACH, KEY_REACH, BIAS_REACH, LIMITS = map(tl.constexpr, range(4, 8))
# SURE: ads that were counted from their bounds alone.
ELIGIBLE, SURE, CANDIDATES, FINALISTS, THRESHOLD = map(tl.constexpr, range(5))
TALLIES = tl.constexpr(16)

_NOW_US, _RULES, _VALUE_REACH, _LIMITS = map(int, (NOW_US, RULES, VALUE_REACH, LIMITS))  # for Numba
_PATHS_PER_PASS = 64  # each has its own room for candidates
_SAFE_SCALES = (1e-25, 1e25)  # beyond these, float32 bounds nothing, and every ad is scored exactly


class Paths(NamedTuple):
    rules: np.ndarray
    limits: np.ndarray
    weights: np.ndarray
    scales: np.ndarray
    counts: np.ndarray

    @staticmethod
    def sizes_for(paths: int, experts: int, width: int, weight: np.dtype) -> list[tuple[int, np.dtype]]:
        sizes = paths * int(RULES), paths * int(LIMITS), paths * 2 * experts * width, paths * 3 * experts, 2
        return list(zip(sizes, map(np.dtype, ("i8", "f8", weight.str, "f8", "i4")), strict=True))

    def only(self, row: int) -> "Paths":
        rules, limits, weights, scales = (part[row : row + 1].copy() for part in self[:-1])
        return Paths(rules, limits, weights, scales, np.array([1, self.counts[1]], np.int32))


class Group(NamedTuple):
    """Paths of a batch that are ranked in one pass."""

    numbers: list[int]
    users: list[int]
    experts: int  # 8 or 16
    k: int  # the largest
    has_programs: bool  # other than targeting


def group_paths(batch: Batch) -> list[Group]:
    alike: dict[int, list[tuple[int, int]]] = {}
    for user, (*_, experts, first_path, end_path) in enumerate(batch.users.tolist()):
        alike.setdefault(8 if experts <= 8 else 16, []).extend(
            [(n, user) for n in range(first_path, end_path)]
        )
    groups, paths = [], batch.paths.tolist()
    for experts, members in sorted(alike.items()):
        for first in range(0, len(members), _PATHS_PER_PASS):
            numbers, users = map(list, zip(*members[first : first + _PATHS_PER_PASS], strict=True))
            *programs, k = map(max, zip(*[paths[number][:5] for number in numbers], strict=True))
            groups.append(Group(numbers, users, experts, k, max(programs) != NO_PROGRAM))
    return groups


def pack_paths(batch: Batch, group: Group, padded: int, width: int, page_count: int) -> Paths:
    """Padding repeats the last path, so that all that it points to exists, but it keeps no ads."""
    stored = batch.experts
    rules, limits = np.empty((padded, _RULES), np.int64), np.empty((padded, _LIMITS))
    weights, scales = (
        np.zeros((padded, 2, group.experts, width), stored.dtype),
        np.empty((padded, 3, group.experts)),
    )
    members = np.array([group.numbers, group.users])
    _pack_rules(batch.programs, batch.users, batch.paths, members, rules, limits)
    rounded = stored if stored.dtype == np.int8 else np.ceil(np.abs(stored)).astype(np.int8)
    sources = rounded, stored.view(np.int8), batch.peaks, batch.biases
    _pack_experts(batch.users, members[1], *sources, weights.view(np.int8), scales, limits)
    return Paths(rules, limits, weights, scales, np.array([len(group.numbers), page_count], np.int32))


@numba.njit(cache=True)
def _pack_rules(
    programs: np.ndarray,
    users: np.ndarray,
    paths: np.ndarray,
    members: np.ndarray,
    rules: np.ndarray,
    limits: np.ndarray,
) -> None:
    for row in range(len(rules)):
        member = min(row, members.shape[1] - 1)
        path, user = paths[members[0, member]], users[members[1, member]]
        exclusions = path.excluded_ads, path.excluded_campaigns, path.excluded_advertisers
        for at, program in enumerate((user.program, path.filter, *exclusions)):
            rules[row, at] = NO_PROGRAM if program == NO_PROGRAM else programs[program].first_word
        ranking = path.k * (row == member), path.cap, path.by_relevance, path.counts, path.bar_id
        for at, rule in enumerate((user.now_us, user.check_flights, *ranking)):
            rules[row, _NOW_US + at] = rule
        floor = np.float32(path.floor)
        floor = np.nextafter(floor, np.float32(np.inf)) if floor < path.floor else floor
        bar = path.bar_score if path.counts else -np.inf
        for at, limit in enumerate((path.floor, bar, path.bar_relevance, np.float64(floor))):
            limits[row, at] = limit


@numba.njit(cache=True)
def _pack_experts(
    users: np.ndarray,
    chosen: np.ndarray,
    rounded: np.ndarray,
    stored: np.ndarray,
    peaks: np.ndarray,
    biases: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    limits: np.ndarray,
) -> None:
    """`stored` and `weights` are bytes, whatever they hold."""
    for row in range(len(weights)):
        user = users[chosen[min(row, len(chosen) - 1)]]
        for part in range(3):  # values, keys, biases
            reach, unit = 0.0, math.log(2) if part else 1.0
            for expert in range(weights.shape[2]):
                if expert >= user.experts:
                    scales[row, part, expert] = -np.inf if part == 2 else 0.0
                elif part == 2:
                    scales[row, part, expert] = biases[user.first_expert + expert] / unit
                    reach = max(reach, abs(scales[row, part, expert]))
                else:
                    source, length = 2 * user.first_expert + part * user.experts + expert, np.int64(0)
                    for at in range(stored.shape[1]):
                        weights[row, part, expert, at] = stored[source, at]
                    for at in range(rounded.shape[1]):
                        length += abs(np.int64(rounded[source, at]))
                    scale = scales[row, part, expert] = np.float64(peaks[source]) / 127**2 / unit
                    is_safe = scale == 0 or _SAFE_SCALES[0] < scale < _SAFE_SCALES[1]
                    reach = max(reach, length * scale * 128 if is_safe else np.inf)
            limits[row, _VALUE_REACH + part] = reach


@triton.jit
def take_places(tally: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """Counts what is wanted, and gives each a number of its own."""
    # Not `broadcast_to`: the interpreter's atomics read past the end of a broadcast array.
    tally += tl.full(wanted.shape, 0, tl.int32)
    return tl.atomic_add(tally, wanted.to(tl.int64), wanted, sem="relaxed")
