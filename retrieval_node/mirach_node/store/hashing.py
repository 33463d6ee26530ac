"""A table of keys with open addressing. A key is a string of bytes, or an int64 if its length is NUMBER.

buckets  int64 [a power of two]: the key's hash in the high half and its handle + 1 in the low; 0 if empty
entries  ENTRY [handles]: `start` is in `arena`, or the number itself, or the next free handle
counts   int64: see the constants
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from mirach_protocol.blobs import Blobs
from mirach_protocol.jit import entry, inner, long_entry
from mirach_protocol.memory import compare, load_word, move, prefetch

NUMBER = -1
ENTRY = np.dtype([("start", "i8"), ("length", "i4"), ("holds", "i4")])
HANDLES, LIVE, FIRST_FREE, ARENA_USED, ARENA_LIVE, SEED = range(6)
_LOW = 0xFFFFFFFF
_AHEAD = 8


class KeyTable(NamedTuple):
    buckets: np.ndarray
    entries: np.ndarray
    arena: np.ndarray
    counts: np.ndarray


@inner
def scramble(value: int) -> int:
    value = (value ^ value >> 32 & _LOW) * -0x61C8864680B583EB
    value = (value ^ value >> 29 & 0x7FFFFFFFF) * -0x40A7B892E31B1A47
    return value ^ value >> 32 & _LOW


@inner
def _hash(seed: int, data: np.ndarray, start: int, length: int) -> int:
    if length == NUMBER:
        return scramble(seed + start) & 0x7FFFFFFF
    value = seed + length
    if length < 8:
        for at in range(length):
            value ^= int64(data[start + at]) << 8 * at + 8
        return scramble(value) & 0x7FFFFFFF
    for at in range(start, start + length - 8, 8):
        value = scramble(value ^ load_word(data, at))
    return scramble(value ^ load_word(data, start + length - 8)) & 0x7FFFFFFF


@inner
def _probe(table: KeyTable, hashed: int, data: np.ndarray, start: int, length: int) -> tuple[int, int]:
    """(handle or -1, bucket)."""
    mask = len(table.buckets) - 1
    at = hashed & mask
    while table.buckets[at]:
        bucket = table.buckets[at]
        if bucket >> 32 == hashed:
            key = table.entries[(bucket & _LOW) - 1]
            if key.length == length and (
                key.start == start
                if length == NUMBER
                else compare(table.arena, key.start, data, start, length) == 0
            ):
                return (bucket & _LOW) - 1, at
        at = at + 1 & mask
    return -1, at


@inner
def find_number(table: KeyTable, number: int) -> int:
    return _probe(table, _hash(table.counts[SEED], table.arena, number, NUMBER), table.arena, number, NUMBER)[
        0
    ]


@inner
def _hash_all(table: KeyTable, keys: Blobs, out: np.ndarray) -> None:
    for index in range(len(out)):
        out[index] = _hash(table.counts[SEED], keys.data, keys.starts[index], keys.lengths[index])


@inner
def _look_ahead(table: KeyTable, hashes: np.ndarray, index: int) -> None:
    """A look-up misses the cache three times in a row, so later keys' misses are begun early."""
    mask = len(table.buckets) - 1
    if index + 3 * _AHEAD < len(hashes):
        prefetch(table.buckets, hashes[index + 3 * _AHEAD] & mask)
        prefetch(table.entries, (table.buckets[hashes[index + 2 * _AHEAD] & mask] & _LOW) - 1)
        bucket = table.buckets[hashes[index + _AHEAD] & mask]
        if bucket:
            key = table.entries[(bucket & _LOW) - 1]
            prefetch(table.arena, 0 if key.length == NUMBER else key.start)


@entry
def find(table: KeyTable, keys: Blobs, handles: np.ndarray) -> None:
    _hash_all(table, keys, handles)
    for index in range(len(handles)):
        _look_ahead(table, handles, index)
        handles[index] = _probe(table, handles[index], keys.data, keys.starts[index], keys.lengths[index])[0]


@entry
def acquire(table: KeyTable, keys: Blobs, handles: np.ndarray, created: np.ndarray) -> int:
    """Adds a hold to each key. Lists the places in `keys` that made a new entry, and returns how many."""
    counts, made = table.counts, 0
    _hash_all(table, keys, handles)
    for index in range(len(handles)):
        _look_ahead(table, handles, index)
        hashed, start, length = handles[index], keys.starts[index], keys.lengths[index]
        handle, at = _probe(table, hashed, keys.data, start, length)
        if handle < 0:
            if counts[LIVE] == counts[HANDLES]:
                handle, counts[HANDLES] = counts[HANDLES], counts[HANDLES] + 1
            else:
                handle, counts[FIRST_FREE] = counts[FIRST_FREE], table.entries[counts[FIRST_FREE]].start
            if length != NUMBER:
                move(table.arena, counts[ARENA_USED], keys.data, start, length)
                start = counts[ARENA_USED]
                counts[ARENA_USED] += length
                counts[ARENA_LIVE] += length
            table.entries[handle].start, table.entries[handle].length = start, length
            table.buckets[at] = hashed << 32 | handle + 1
            counts[LIVE] += 1
            created[made], made = index, made + 1
        table.entries[handle].holds += 1
        handles[index] = handle
    return made


@entry
def drop_holds(table: KeyTable, handles: np.ndarray, unheld: np.ndarray) -> int:
    count = 0
    for index in range(len(handles)):
        table.entries[handles[index]].holds -= 1
        if table.entries[handles[index]].holds == 0:
            unheld[count], count = handles[index], count + 1
    return count


@entry
def erase(table: KeyTable, handles: np.ndarray) -> None:
    buckets, counts, mask = table.buckets, table.counts, len(table.buckets) - 1
    for index in range(len(handles)):
        key = table.entries[handles[index]]
        hole = _hash(counts[SEED], table.arena, key.start, int64(key.length)) & mask
        while buckets[hole] & _LOW != handles[index] + 1:
            hole = hole + 1 & mask
        at = hole + 1 & mask
        while buckets[at]:  # close the gap, so that no marker of the deleted key slows later probes
            if at - (buckets[at] >> 32) & mask >= at - hole & mask:
                buckets[hole], hole = buckets[at], at
            at = at + 1 & mask
        buckets[hole] = 0
        counts[LIVE] -= 1
        counts[ARENA_LIVE] -= 0 if key.length == NUMBER else key.length
        key.start, key.length, counts[FIRST_FREE] = counts[FIRST_FREE], NUMBER, handles[index]


@long_entry
def copy_table(old: KeyTable, new: KeyTable) -> None:
    """Into larger or tidier arrays, where `new` does not share the old ones. Handles stay the same."""
    mask = len(new.buckets) - 1
    for index in range(len(old.buckets) if len(new.buckets) != len(old.buckets) else 0):
        if old.buckets[index]:
            at = old.buckets[index] >> 32 & mask
            while new.buckets[at]:
                at = at + 1 & mask
            new.buckets[at] = old.buckets[index]
    used = 0
    for handle in range(old.counts[HANDLES]):
        key, copy = old.entries[handle], new.entries[handle]
        copy.start, copy.length, copy.holds = (
            key.start if key.length == NUMBER else used,
            key.length,
            key.holds,
        )
        if key.length != NUMBER:
            move(new.arena, used, old.arena, key.start, key.length)
            used += key.length
    new.counts[ARENA_USED] = used
