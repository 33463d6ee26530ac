"""Many users' rows in one array, in the order that reads need. Writes and backfills both start from one."""

from collections.abc import Sequence

import numpy as np

from mirach_features.kernel import rows
from mirach_features.stores.records import Record


class Log:
    """Sorted by user, then newest first, without repeats."""

    def __init__(
        self, users: Sequence[str], owners: np.ndarray, words: np.ndarray, starts: np.ndarray
    ) -> None:
        """Unsealed rows begin at `starts` in `words`, and belong to `users[owners]`."""
        self.users = {user: index for index, user in enumerate(users)}
        rows.seal(words, starts)
        times, ids, cells = (words[starts + word] for word in (rows.TIME, rows.ID, rows.CELLS))
        order = np.lexsort((~cells, ~ids, ~times, owners))
        owners, times, ids = owners[order], times[order], ids[order]
        is_first = np.ones(len(order), bool)
        is_first[1:] = (owners[1:] != owners[:-1]) | (times[1:] != times[:-1]) | (ids[1:] != ids[:-1])
        order = order[is_first]
        self._times = times[is_first]
        self._starts = np.concatenate([[0], np.cumsum(rows.HEADER + 2 * (cells[order] & rows.CELL_COUNT))])
        # The extra user at the end has no rows, and stands for all who are unknown.
        self._first_rows = np.searchsorted(owners[is_first], np.arange(len(users) + 2))
        self.words = np.empty(self._starts[-1], np.int64)
        rows.reorder(words, starts[order], self.words)
        self.words.flags.writeable = False

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Log":
        users: dict[str, int] = {}
        owners = [users.setdefault(record.user, len(users)) for record in records for _ in record.rows]
        listed = [row for record in records for row in record.rows]
        lengths = np.fromiter(map(len, listed), np.int64, len(listed)) // 8
        words = np.frombuffer(bytearray().join(listed), np.int64)
        return cls(list(users), np.array(owners, np.int64), words, np.cumsum(lengths) - lengths)

    def rows_of(self, user: str) -> np.ndarray:
        index = self.users.get(user, len(self.users))
        return self.words[self._starts[self._first_rows[index]] : self._starts[self._first_rows[index + 1]]]

    def spans(self, users: Sequence[str | None], owners: np.ndarray, nows_us: np.ndarray) -> np.ndarray:
        """For each request of `users[owners]`, the start and stop in `words` of the rows before its time."""
        unknown = len(self.users)
        indices = np.array([self.users.get(user or "", unknown) for user in users], np.int64)[owners]
        firsts, stops = self._first_rows[indices], self._first_rows[indices + 1]
        rows.skip_future(self._times, firsts, stops, np.array(nows_us))
        return np.stack([self._starts[firsts], self._starts[stops]], axis=1)
