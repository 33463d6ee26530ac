"""What a store does with users, written once over the few things that each kind of store provides."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple, Self

import msgspec

from mirach_features.kernel.words import NEVER
from mirach_features.limits import CLOCK_SKEW_US
from mirach_features.stores import blobs
from mirach_features.stores.log import Log
from mirach_features.stores.records import Record, parse_record
from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.users import to_user

EVENTS, PROFILE = "events:", "profile:"  # each is followed by the user
LIVE, PAST, PINS, KEEPERS = "live", "past", "pins", "keepers"  # the registry's shelves
_RECORDS_A_BATCH, _KEYS_AN_UPDATE = 10_000, 64

Change = Callable[[list[bytes | None]], list[bytes]]
Edits = Mapping[str, Mapping[str, bytes | None]]  # by shelf and key; None removes


class StoreError(ConnectionError):
    """The store is down, too slow, or refusing."""


class Revision(NamedTuple):
    """Counts the registry's changes. The epoch is new whenever a registry starts from nothing."""

    epoch: str = ""
    number: int = 0


class Rejection(msgspec.Struct):
    position: int
    reason: str


def now_us() -> int:
    return time.time_ns() // 1000


class Store(ABC):
    """Thread-safe. Writes are idempotent, and their order does not matter."""

    def write(self, records: Iterable[object]) -> list[Rejection]:
        """Stores dicts of type `event`, `profile` or `delete`. An invalid one is rejected alone."""
        rejected, numbered = [], enumerate(records)
        while batch := list(islice(numbered, _RECORDS_A_BATCH)):
            parsed, positions, sent_us = [], [], now_us()
            for position, data in batch:
                try:
                    parsed.append(parse_record(data, sent_us))
                    positions.append(position)
                except InvalidInput as error:
                    rejected.append(Rejection(position, str(error)))
            rejected += [Rejection(positions[each.position], each.reason) for each in self.apply(parsed)]
        return sorted(rejected, key=lambda each: each.position)

    def apply(self, records: Sequence[Record]) -> list[Rejection]:
        """Rejects the records of a user whose stored data is damaged, so that it holds up nobody else."""
        deletions = sorted((record.time_us, record.user) for record in records if record.type == "delete")
        until_us = {user: time_us for time_us, user in deletions}
        refused: dict[str, dict[str, str]] = {"event": {}, "profile": {}, "delete": {}}
        for prefix, kind in ((EVENTS, "event"), (PROFILE, "profile")):
            if (chosen := [record for record in records if record.type == kind]) or until_us:
                refused[kind] = self.add(prefix, Log.of(chosen), until_us)
        reasons = (refused[record.type].get(record.user) for record in records)
        return [Rejection(position, reason) for position, reason in enumerate(reasons) if reason]

    def add(
        self, prefix: str, log: Log, deleted_until_us: Mapping[str, int], is_undated: bool = False
    ) -> dict[str, str]:
        """Returns the users who were left as they were, and why.

        An undated log may be older than any deletion, so it is not written for a user who was ever deleted.
        """
        refused: dict[str, str] = {}

        def merged(user: str, blob: bytes | None) -> bytes:
            refused.pop(user, None)
            new = (log.rows_of(user), deleted_until_us.get(user, NEVER), prefix == PROFILE)
            try:
                if not (is_undated and blob and blobs.deleted_until_us(blob) != NEVER):
                    return blobs.merged(blob, *new)
                refused[user] = "was deleted, and only values with a later time are taken"
            except blobs.Damaged as error:
                if user in deleted_until_us:
                    return blobs.merged(None, *new)
                refused[user] = str(error)
            except blobs.Unreadable as error:  # another release can take these records, so none is skipped
                raise blobs.Unreadable(f"user {shown(user)}: {error}") from None
            return blob or b""

        def change(users: list[str], stored: list[bytes | None]) -> list[bytes]:
            return list(map(merged, users, stored))

        waiting = iter({**log.users, **deleted_until_us})
        while users := list(islice(waiting, _KEYS_AN_UPDATE)):
            self.update([prefix + user for user in users], partial(change, users))
        return refused

    def delete_user(self, user: str | int) -> None:
        """Erases the history and profile. What it erases is ignored if it is sent again."""

        def erased(stored: list[bytes | None]) -> list[bytes]:
            until_us = clock_us = now_us()
            for blob in filter(None, stored):
                with suppress(blobs.Unreadable):
                    until_us = max(until_us, blobs.newest_us(blob, clock_us + CLOCK_SKEW_US))
            return [blobs.packed(b"", until_us)] * len(stored)

        self.update([EVENTS + to_user(user), PROFILE + to_user(user)], erased)

    @abstractmethod
    def fetch(self, keys: Sequence[str], timeout_s: float) -> list[bytes | None]:
        """One round trip. Raises StoreError rather than overrun the timeout."""

    @abstractmethod
    def update(self, keys: Sequence[str], change: Change) -> None:
        """Replaces the keys' values atomically. `change` is called again if another writer got in first."""

    @abstractmethod
    def shelf(self, name: str, keys: Sequence[str] | None = None) -> dict[str, bytes]:
        """The documents under these keys, or all of them."""

    @abstractmethod
    def revision(self) -> Revision: ...

    @abstractmethod
    def commit(self, expected: Revision, edits: Edits) -> bool:
        """Edits the registry atomically, unless it has moved on from `expected`."""

    @abstractmethod
    def changed_since(self, revision: Revision) -> list[str]:
        """The keys of the live shelf that were edited later."""

    @abstractmethod
    def wait(self, revision: Revision, timeout_s: float) -> None:
        """Returns once the registry has moved on, or at the timeout."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
