"""The limit: how fast this machine reads its memory."""

import timeit
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np


def read_bandwidth(threads: int, size_bytes: int = 1 << 30) -> float:
    """Bytes a second: the best of several passes over an array far larger than the caches."""
    words = np.ones((threads, 4, size_bytes // (32 * threads)), np.uint64)
    with ThreadPoolExecutor(threads) as pool:
        seconds = min(
            min(timeit.repeat(lambda read=read: list(pool.map(read, words)), number=1, repeat=6))
            for read in (_read_in_order, _read_four_streams)
        )
    return words.nbytes / seconds


@numba.njit(nogil=True, cache=True)
def _read_in_order(words: np.ndarray) -> np.uint64:
    flat, total = words.ravel(), np.uint64(0)
    for at in range(len(flat)):
        total ^= flat[at]
    return total


@numba.njit(nogil=True, cache=True)
def _read_four_streams(words: np.ndarray) -> np.uint64:
    """Some prefetchers keep more reads in flight this way."""
    total = np.uint64(0)
    for at in range(words.shape[1]):
        total ^= words[0, at] ^ words[1, at] ^ words[2, at] ^ words[3, at]
    return total
