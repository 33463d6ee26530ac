"""Vectors to INT8. A vector stands for `rounded * peak / 127`, where its peak is max|x|."""

import numpy as np
from numba import int32

from mirach_protocol.jit import entry


def quantise(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """(int8 rows, float32 peaks, whether all is finite). A row with NaN or infinity has it as its peak."""
    if not (vectors.flags.c_contiguous and vectors.flags.writeable):
        vectors = vectors.copy()  # so that one compiled variant serves all
    rounded, peaks = np.empty(vectors.shape, np.int8), np.empty(len(vectors), np.float32)
    return rounded, peaks, _quantise(vectors, rounded, peaks)


@entry
def _quantise(vectors: np.ndarray, rounded: np.ndarray, peaks: np.ndarray) -> bool:
    finite = True
    for row in range(len(vectors)):
        # Magnitudes order as their bits do, with NaN on top, and an integer maximum vectorises.
        bits = int32(0)
        for at in range(vectors.shape[1]):
            magnitude = int32(np.float32(vectors[row, at]).view(np.int32) & 0x7FFFFFFF)
            bits = magnitude if magnitude > bits else bits
        peaks[row] = np.int32(bits).view(np.float32)
        finite &= bits < 0x7F800000
        peak = np.float64(peaks[row]) if 0 < bits < 0x7F800000 else np.inf
        for at in range(vectors.shape[1]):
            rounded[row, at] = int32(np.rint(np.float64(vectors[row, at]) * 127.0 / peak))
    return finite
