"""Where a value stands among those seen in training: a category's row, and a number's position."""

from typing import Self

import numpy as np

from mirach_features import category_of

KNOTS = 12
NOWHERE = -1.0  # the position of a missing number: a whole step from every knot
_LARGEST = 1e30


def salt(name: str) -> int:
    """XORed into a field's categories, so that all fields share one vocabulary."""
    return category_of(f"field {name}")


class Vocabulary:
    """Row 0 stands for every key that is not in it."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys
        self._padded = np.append(keys, np.iinfo(np.int64).min)

    @classmethod
    def fit(cls, seen: np.ndarray, least: int, most: int) -> Self:
        """The `most` commonest keys, of those seen `least` times."""
        keys, counts = np.unique(seen, return_counts=True)
        kept = np.argsort(-counts, kind="stable")[:most]
        return cls(np.sort(keys[kept[counts[kept] >= least]]))

    def __len__(self) -> int:
        return len(self._padded)

    def rows(self, keys: np.ndarray) -> np.ndarray:
        at = self.keys.searchsorted(keys)
        return (at + 1) * (self._padded[at] == keys)


class Knots:
    """[fields, KNOTS] quantiles. A position among them does not depend on units, and tames outliers."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._inner, self._starts = values[:, 1:-1], np.arange(len(values)) * (KNOTS - 1)
        self._lefts, self._widths = values[:, :-1].ravel(), np.maximum(np.diff(values), 1e-30).ravel()

    @classmethod
    def fit(cls, numbers: np.ndarray) -> Self:
        values = np.zeros((numbers.shape[1], KNOTS))
        for knots, column in zip(values, numbers.T, strict=True):
            if len(seen := column[~np.isnan(column)].clip(-_LARGEST, _LARGEST)):
                # Distinct values count too, or a field that is mostly zero would spend every knot there.
                distinct = np.resize(np.unique(seen), len(seen))
                knots[:] = np.quantile(np.append(seen, distinct), np.linspace(0, 1, KNOTS))
        return cls(values)

    def positions(self, numbers: np.ndarray) -> np.ndarray:
        if not numbers.size:
            return np.empty(numbers.shape, np.float32)
        inside = np.minimum(np.maximum(numbers, self.values[:, 0]), self.values[:, -1])
        steps = (inside[..., None] >= self._inner).sum(-1)
        at = steps + self._starts
        return np.fmax(steps + (inside - self._lefts[at]) / self._widths[at], NOWHERE).astype(np.float32)
