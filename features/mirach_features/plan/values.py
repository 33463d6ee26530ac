"""What a plan gives: arrays for a model, values by name, and the reason for each one that is missing."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mirach_features.kernel.words import MISSING
from mirach_protocol.errors import unknown

if TYPE_CHECKING:
    from mirach_features.plan.plan import Plan

NO_VALUE = "no value"
RUN_FAILURE = (
    "a field that is read as a number holds text, arithmetic has no finite result,"
    " or a request's field is not one finite number, text or boolean"
)


class Batch:
    """One row a request. A missing number is NaN, and a missing category is -1.

    `numbers` (float64) and `categories` (int64) hold the features of each kind side by side, in the plan's
    order. `store_errors` says, by row, where the store did not answer.
    """

    def __init__(
        self, plan: "Plan", words: np.ndarray, failed: np.ndarray | None, store_errors: Mapping[int, str]
    ) -> None:
        self.plan, self.store_errors = plan, store_errors
        self.numbers = words[:, : plan.linked.number_words].view(np.float64)
        self.categories = words[:, plan.linked.number_words :]
        self._words, self._failed = words, failed

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, name: str) -> np.ndarray:
        """A view: [rows], or [rows, size] for a sequence."""
        if (column := self.plan.columns.get(name)) is None:
            raise KeyError(self.plan.unavailable.get(name) or unknown("feature", name, self.plan.names))
        is_number = (column if isinstance(column, int) else column.start) < self.plan.linked.number_words
        return self._words[:, column].view(np.float64) if is_number else self._words[:, column]

    def row(self, index: int) -> "Values":
        return Values(self, range(len(self))[index])

    def failure_counts(self, rows: Any = slice(None)) -> dict[str, int]:
        """In how many of these rows each feature failed, or lacked the store."""
        if self._failed is None:
            return {}
        owners, names = self.plan.owners, self.plan.names
        failed_rows, words = np.divmod(np.flatnonzero(self._failed[rows]), len(owners))
        once_a_row = np.unique(failed_rows * len(names) + owners[words])
        positions, counts = np.unique(once_a_row % len(names), return_counts=True)
        return {
            names[position]: count
            for position, count in zip(positions.tolist(), counts.tolist(), strict=True)
        }


class Values(Mapping[str, Any]):
    """One request's features by name: a float, an int for a category, a list, or None where missing."""

    def __init__(self, batch: Batch, row: int) -> None:
        self.plan = batch.plan
        self.numbers, self.categories = batch.numbers[row], batch.categories[row]
        self.store_error = batch.store_errors.get(row)
        self._batch, self._row = batch, row

    def __getitem__(self, name: str) -> Any:
        if name in self.plan.unavailable:
            return None
        if name not in self.plan.columns:
            raise KeyError(name)
        value = self._batch[name][self._row].tolist()
        return list(map(_present, value)) if isinstance(value, list) else _present(value)

    def __contains__(self, name: object) -> bool:
        return name in self.plan.columns or name in self.plan.unavailable

    def __iter__(self) -> Iterator[str]:
        return iter([*self.plan.names, *self.plan.unavailable])

    def __len__(self) -> int:
        return len(self.plan.names) + len(self.plan.unavailable)

    def __repr__(self) -> str:
        return f"Values({self.to_dict()}, failures={self.failures})"

    def to_dict(self) -> dict[str, Any]:
        """As `dict(values)`, but faster."""
        row = [None if number != number else number for number in self.numbers.tolist()]
        row += [None if category == MISSING else category for category in self.categories.tolist()]
        return {name: row[column] for name, column in self.plan.columns.items()} | dict.fromkeys(
            self.plan.unavailable
        )

    @property
    def failures(self) -> dict[str, str]:
        """The features that should have had a value, with what went wrong."""
        failed = self._batch.failure_counts([self._row])
        return self.plan.unavailable | dict.fromkeys(failed, self.store_error or RUN_FAILURE)

    @property
    def missing(self) -> dict[str, str]:
        """`failures`, and the features that simply have no value for this request."""
        return {name: NO_VALUE for name, value in self.to_dict().items() if value is None} | self.failures


def _present(value: float) -> float | None:
    return None if (math.isnan(value) if isinstance(value, float) else value == MISSING) else value
