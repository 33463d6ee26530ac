"""Draws the terms of one clause, so that on average it lists a given share of users."""

import numba
import numpy as np

from benchmarks.workload.attributes import CUTS, FIRST_MEDIUM, FIRST_TERM, SIZES, ZIPF_EXPONENTS, zipf_rank
from benchmarks.workload.personas import PERSONAS

MOST_VALUES = 200
_MOST_DRAWS = 5_000

_zipf_rank = numba.njit(zipf_rank)


@numba.njit(cache=True)
def draw_values(
    random: np.random.Generator,
    attribute: int,
    share: float,
    persona_terms: np.ndarray,
    holders: np.ndarray,
    listed: np.ndarray,
    out: np.ndarray,
) -> int:
    """Writes terms to `out` and counts them. `listed` is scratch space, a bit for each persona.

    A list from a big attribute starts with a heavy-tailed number of values from its whole range. Every
    list is then topped up with personas' values, until it holds one for `share` of the personas.
    """
    from_whole_range = 0
    if attribute >= FIRST_MEDIUM:
        from_whole_range = int(min(1 / (1 - random.random()), 0.9 * min(MOST_VALUES, SIZES[attribute] // 2)))
    wanted, reached, count = share * PERSONAS, 0, 0
    listed[:] = 0
    for _ in range(_MOST_DRAWS):
        topping_up = count >= from_whole_range
        if topping_up:
            favourite = int(random.random() ** 2 * persona_terms.shape[1])
            term = persona_terms[int(random.random() * PERSONAS), favourite]
        else:
            rank = _zipf_rank(random.random(), SIZES[attribute], ZIPF_EXPONENTS[attribute])
            term = FIRST_TERM[attribute] + int(rank)
        gained = 0
        for word in range(len(listed)):
            gained += _bit_count(holders[term, word] & ~listed[word])
        repeated = gained == 0 and (topping_up or _holds(out, count, term))
        overshoots = reached + gained > wanted
        if repeated or (overshoots and (count == 0 or not topping_up)):
            continue
        # The value that crosses the share is kept just often enough to leave the average right.
        if not overshoots or random.random() * gained < wanted - reached:
            out[count] = term
            count, reached = count + 1, reached + gained
            for word in range(len(listed)):
                listed[word] |= holders[term, word]
        if overshoots or count == MOST_VALUES:
            break
    return count


@numba.njit(cache=True)
def draw_ranges(random: np.random.Generator, attribute: int, share: float, out: np.ndarray) -> int:
    """Writes a closed range, an open one, or both ends without the middle, and counts the terms."""
    form, open_end = random.random(), len(CUTS) - 1
    start = random.random()
    if form < 0.2:
        below = max(_cut(attribute, start * share), 1)
        above = max(_cut(attribute, 1 - (1 - start) * share), below + 1)
        out[0] = FIRST_TERM[attribute] + below
        out[1] = FIRST_TERM[attribute] + min(above, open_end - 1) * len(CUTS) + open_end
        return 2
    if form < 0.4:
        low, high = 0, _cut(attribute, share)
    elif form < 0.6:
        low, high = max(_cut(attribute, 1 - share), 1), open_end
    else:
        low, high = _cut(attribute, start * (1 - share)), _cut(attribute, start * (1 - share) + share)
    out[0] = FIRST_TERM[attribute] + low * len(CUTS) + max(high, low + 1)
    return 1


@numba.njit
def _cut(attribute: int, quantile: float) -> int:
    value = _zipf_rank(quantile, SIZES[attribute], ZIPF_EXPONENTS[attribute])
    return min(np.searchsorted(CUTS, int(value)), len(CUTS) - 3)


@numba.njit
def _holds(terms: np.ndarray, count: int, term: int) -> bool:
    for at in range(count):
        if terms[at] == term:
            return True
    return False


@numba.extending.intrinsic
def _bit_count(typing_context, word):  # type: ignore[no-untyped-def]
    return numba.int64(numba.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])
