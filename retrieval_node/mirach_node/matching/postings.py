"""Sets of items, one a row: a sorted list while it is small, and a bitmap once that is faster to read.

All rows lie in one pool. A row that outgrows its room moves to the pool's end; when the pool is full,
the live rows are copied into a new one, while searches go on reading the old.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from mirach_kernels.tables import CHUNK_WORDS, DENSE, LINE_WORDS, ROW, allocate, bitmap_words
from mirach_node.store.growth import Aside, enlarged, with_room
from mirach_node.store.state import State, typed_like
from mirach_protocol.jit import entry, inner, long_entry
from mirach_protocol.memory import move, prefetch

_USED, _BITMAP_WORDS = range(2)
# Setting one listed bit costs about as much as reading a few words of a bitmap.
_PROMOTE_WORDS_PER_ITEM, _DEMOTE_WORDS_PER_ITEM = 4, 6


class Pool(NamedTuple):
    rows: np.ndarray  # ROW
    words: np.ndarray  # uint32
    changed: np.ndarray  # bool, for each CHUNK_WORDS words
    counts: np.ndarray  # int64


class Postings:
    def __init__(self, aside: Aside) -> None:
        self._aside, self._row_count, self._has_changed = aside, 0, False
        self.pool = _new_pool(allocate(0, ROW), 1024, LINE_WORDS)

    @property
    def nbytes(self) -> int:
        return self._row_count * ROW.itemsize + 4 * int(self.pool.counts[_USED])

    def reserve(self, rows: int, items: int) -> None:
        self.pool = self.pool._replace(rows=with_room(self.pool.rows, rows, self._row_count, self._aside))
        self._row_count = max(self._row_count, rows)
        if bitmap_words(items) > self.pool.counts[_BITMAP_WORDS]:
            self.pool = self._aside(lambda: self._repacked(bitmap_words(items * 5 // 4)))

    def insert(self, rows: np.ndarray, items: np.ndarray) -> None:
        """Skips negative items, and those that the row has."""
        done = 0
        while True:
            done, self._has_changed = _insert(self.pool, rows, items, done), True
            if done == len(rows):
                return
            self.pool = self._aside(lambda: self._repacked(int(self.pool.counts[_BITMAP_WORDS])))

    def remove(self, rows: np.ndarray, items: np.ndarray) -> None:
        _remove(self.pool, rows, items)
        self._has_changed = True

    def changed_chunks(self) -> np.ndarray:
        """Since the last call."""
        chunks = self.pool.changed[: len(self.pool.changed) * self._has_changed].nonzero()[0]
        self.pool.changed[chunks], self._has_changed = False, False
        return chunks

    def save(self) -> State:
        rows, words, _, counts = self.pool
        end = (counts[_USED] // CHUNK_WORDS + 1) * CHUNK_WORDS
        return {"rows": rows[: self._row_count], "words": words[:end], "counts": counts}

    def load(self, state: State) -> None:
        pool = typed_like(self.pool, state)
        self.pool, self._row_count = (
            pool._replace(changed=np.zeros(len(pool.words) // CHUNK_WORDS, bool)),
            len(pool.rows),
        )

    def _repacked(self, words: int) -> Pool:
        rows = enlarged(self.pool.rows, len(self.pool.rows), self._row_count)
        live = _lay_out(rows, self._row_count, words)
        new = _new_pool(rows, live + live // 2 + 2 * words + self._row_count + 1024, words)
        new.counts[_USED] = live
        _copy_rows(self.pool, new, self._row_count)
        return new


def _new_pool(rows: np.ndarray, size: int, bitmap_size: int) -> Pool:
    chunks = size // CHUNK_WORDS + 1
    return Pool(
        rows, allocate(chunks * CHUNK_WORDS, np.uint32), np.zeros(chunks, bool), np.array([0, bitmap_size])
    )


@inner
def _mark(pool: Pool, start: int, end: int) -> None:
    for chunk in range(start // CHUNK_WORDS, (end - 1) // CHUNK_WORDS + 1):
        pool.changed[chunk] = True


@inner
def _place_of(words: np.ndarray, row: np.record, item: int) -> int:
    """Of the first listed item that is not below this one."""
    low, high = row.start, row.start + row.count
    if low == high or words[high - 1] < item:
        return high
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if words[middle] < item else (low, middle)
    return low


@inner
def _copy_row(
    words: np.ndarray, row: np.record, new_words: np.ndarray, start: int, room: int, size: int
) -> None:
    """Into zeros. `size` is the words in a bitmap of the old pool."""
    if (row.room == DENSE) == (room == DENSE):
        move(new_words, start, words, row.start, size if room == DENSE else row.count)
    elif room == DENSE:
        for at in range(row.start, row.start + row.count):
            new_words[start + (words[at] >> 5)] |= 1 << (words[at] & 31)
    else:
        for word in range(size):
            for bit in range(32 if words[row.start + word] else 0):
                if words[row.start + word] >> bit & 1:
                    new_words[start], start = 32 * word + bit, start + 1


@entry
def _insert(pool: Pool, rows: np.ndarray, items: np.ndarray, first: int) -> int:
    """Returns how far it came before the pool was full."""
    words, size = pool.words, pool.counts[_BITMAP_WORDS]
    for index in range(first, len(rows)):
        if index + 16 < len(rows):
            prefetch(pool.rows, rows[index + 16])
            soon = pool.rows[rows[index + 8]]
            prefetch(words, soon.start + (items[index + 8] >> 5 if soon.room == DENSE else soon.count - 1))
        row, item = pool.rows[rows[index]], items[index]
        if item < 0:
            continue
        if row.count == row.room:
            start, room = pool.counts[_USED], 2 * row.count + 1
            if row.count * _PROMOTE_WORDS_PER_ITEM >= size:
                start, room = -(-start // LINE_WORDS) * LINE_WORDS, DENSE
            end = start + (size if room == DENSE else room)
            if end > len(words):
                return index
            _copy_row(words, row, words, start, room, size)
            _mark(pool, start, end)
            row.start, row.room, pool.counts[_USED] = start, room, end
        if row.room == DENSE:
            at, bit = row.start + (item >> 5), 1 << (item & 31)
            row.count += words[at] & bit == 0
            words[at] |= bit
            pool.changed[at // CHUNK_WORDS] = True
            continue
        at, end = _place_of(words, row, item), row.start + row.count
        if at == end or words[at] != item:
            move(words, at + 1, words, at, end - at)
            words[at] = item
            row.count += 1
            _mark(pool, at, end + 1)
    return len(rows)


@inner
def _prefetch_around(pool: Pool, row: np.record, item: int) -> None:
    if row.room == DENSE:
        prefetch(pool.words, row.start + (item >> 5))
    else:  # all of a short list, and the first steps of a search in a long one
        for at in range(0, row.count, max(LINE_WORDS, row.count // 16)):
            prefetch(pool.words, row.start + at)


@entry
def _remove(pool: Pool, rows: np.ndarray, items: np.ndarray) -> None:
    words = pool.words
    for index in range(len(rows)):
        if index + 16 < len(rows):
            prefetch(pool.rows, rows[index + 16])
            _prefetch_around(pool, pool.rows[rows[index + 8]], items[index + 8])
        row, item = pool.rows[rows[index]], items[index]
        if item < 0:
            continue
        if row.room == DENSE:
            at, bit = row.start + (item >> 5), 1 << (item & 31)
            row.count -= words[at] & bit != 0
            words[at] &= ~bit
            pool.changed[at // CHUNK_WORDS] = True
        else:
            at, end = _place_of(words, row, item), row.start + row.count
            if at < end and words[at] == item:
                move(words, at, words, at + 1, end - at - 1)
                row.count -= 1
                _mark(pool, at, end)
        if row.count == 0:
            row.start = row.room = 0


@long_entry
def _lay_out(rows: np.ndarray, count: int, size: int) -> int:
    """Bitmaps come first, which keeps them on whole cache lines."""
    used = 0
    for number in range(count):
        row = rows[number]
        if row.count * (_DEMOTE_WORDS_PER_ITEM if row.room == DENSE else _PROMOTE_WORDS_PER_ITEM) >= size:
            row.start, row.room, used = used, DENSE, used + size
        else:
            row.room = row.count + row.count // 2
    for number in range(count):
        if rows[number].room != DENSE:
            rows[number].start, used = used, used + rows[number].room
    return used


@long_entry
def _copy_rows(old: Pool, new: Pool, count: int) -> None:
    for number in range(count):
        row = new.rows[number]
        if row.count:
            _copy_row(
                old.words,
                old.rows[number],
                new.words,
                row.start,
                int64(row.room),
                old.counts[_BITMAP_WORDS],
            )
