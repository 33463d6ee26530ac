"""Rows, as histories, profiles and requests are all encoded. int64 words, newest row first:

    time in µs, id, digest << 16 | number of cells, then each cell: field's hash | tag, value

Rows with one time and id are one row. An event without an id has its digest for one. A profile's row holds
one field, whose hash is its id.
"""

import numpy as np

from mirach_features.kernel.words import MISSING, Pointer, ints, mix, probe
from mirach_features.limits import KEPT_VALUES_PER_FIELD
from mirach_protocol.jit import entry, inner

TIME, ID, CELLS, HEADER = range(4)
WHOLE, NUMBER, TEXT, SPELLING = range(4)  # SPELLING follows a number, and replaces its category
TAG, CELL_COUNT = 3, 0xFFFF


@inner
def row_end(words: Pointer, at: int, stop: int) -> int:
    """0 if no whole row starts here, so that damaged data cannot lead a read astray."""
    if at + HEADER > stop:
        return 0
    end = at + HEADER + 2 * (words[at + CELLS] & CELL_COUNT)
    return end if end <= stop else 0


@entry
def seal(rows: np.ndarray, starts: np.ndarray) -> None:
    """Fills in digests, and the ids that are missing. The order of cells does not matter."""
    words = ints(rows, 0)
    for row in range(len(starts)):
        at, digest = starts[row], 0
        for cell in range(at + HEADER, row_end(words, at, len(rows)), 2):
            if words[cell] & TAG != SPELLING:
                digest ^= mix(words[cell] ^ mix(words[cell + 1]))
        words[at + CELLS] |= digest << 16
        if words[at + ID] == MISSING:
            words[at + ID] = digest


@entry
def reorder(rows: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    words, written = ints(rows, 0), 0
    for row in range(len(starts)):
        for at in range(starts[row], row_end(words, starts[row], len(rows))):
            out[written] = words[at]
            written += 1


@entry
def merge(
    old: np.ndarray, new: np.ndarray, after_us: int, most: int, kept: np.ndarray, out: np.ndarray
) -> int:
    """Writes the newest `most` rows later than `after_us`, and returns their length in words.

    The result does not depend on the order in which rows arrive, or on how often. For a profile, `kept` is
    an empty table in which each field's rows are counted; for a history it has no length.
    """
    ours, theirs, target, counts = ints(old, 0), ints(new, 0), ints(out, 0), ints(kept, 0)
    our_at = their_at = written = 0
    while most > 0:
        our_end, their_end = row_end(ours, our_at, len(old)), row_end(theirs, their_at, len(new))
        if our_end == 0 and their_end == 0:
            break
        is_ours, is_same = their_end == 0, False
        if our_end != 0 and their_end != 0:
            word = TIME
            while word < CELLS and ours[our_at + word] == theirs[their_at + word]:
                word += 1
            is_ours, is_same = ours[our_at + word] >= theirs[their_at + word], word == CELLS
        row = ints(ours, our_at) if is_ours else ints(theirs, their_at)
        length = our_end - our_at if is_ours else their_end - their_at
        our_at = our_end if is_ours or is_same else our_at
        their_at = their_end if not is_ours or is_same else their_at
        if row[TIME] <= after_us:
            break
        if len(kept):
            slot = probe(counts, len(kept) // 2 - 1, row[ID])
            counts[slot], counts[slot + 1] = row[ID], counts[slot + 1] + 1
            if counts[slot + 1] > KEPT_VALUES_PER_FIELD:
                continue
        for word in range(length):
            target[written + word] = row[word]
        written += length
        most -= 1
    return written


@entry
def skip_future(times: np.ndarray, firsts: np.ndarray, stops: np.ndarray, nows: np.ndarray) -> None:
    """Moves each request's first row on to the newest one before its time."""
    for request in range(len(nows)):
        low, high = firsts[request], stops[request]
        while low < high:
            middle = (low + high) >> 1
            if times[middle] >= nows[request]:
                low = middle + 1
            else:
                high = middle
        firsts[request] = low
