"""Many byte strings in one buffer, which compiled code can walk."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Blobs(NamedTuple):
    """String i is `data[starts[i] : starts[i] + lengths[i]]`. Strings may share bytes."""

    data: np.ndarray  # uint8
    starts: np.ndarray  # int64
    lengths: np.ndarray  # int64

    @staticmethod
    def of(strings: Sequence[bytes]) -> "Blobs":
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        return Blobs(np.frombuffer(bytearray().join(strings), np.uint8), lengths.cumsum() - lengths, lengths)

    @staticmethod
    def one(string: bytes) -> "Blobs":
        return Blobs(np.frombuffer(bytearray(string), np.uint8), _ZERO, np.array([len(string)]))

    def at(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.starts[index] + self.lengths[index]].tobytes()

    def take(self, chosen: np.ndarray | slice) -> "Blobs":
        return Blobs(self.data, self.starts[chosen], self.lengths[chosen])

    def replacing(self, strings: dict[int, bytes]) -> "Blobs":
        if not strings:
            return self
        added, chosen = Blobs.of(list(strings.values())), list(strings)
        starts, lengths = self.starts.copy(), self.lengths.copy()
        starts[chosen], lengths[chosen] = added.starts + len(self.data), added.lengths
        return Blobs(np.concatenate([self.data, added.data]), starts, lengths)


_ZERO = np.zeros(1, np.int64)
