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
from mirach_features.stores import blobs
from mirach_features.stores.log import Log
from mirach_features.stores.records import Record, parse_record, to_user
from mirach_protocol.errors import InvalidInput, shown

EVENTS, PROFILE = "events:", "profile:"  # each is followed by the user
LIVE, PAST, PINS = "live", "past", "pins"  # the registry's shelves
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
            parsed, sent_us = [], now_us()
            for position, data in batch:
                try:
                    parsed.append(parse_record(data, sent_us))
                except InvalidInput as error:
                    rejected.append(Rejection(position, str(error)))
            self.apply(parsed)
        return rejected

    def apply(self, records: Sequence[Record]) -> None:
        deletions = sorted((record.time_us, record.user) for record in records if record.type == "delete")
        until_us = {user: time_us for time_us, user in deletions}
        for prefix, kind in ((EVENTS, "event"), (PROFILE, "profile")):
            if (chosen := [record for record in records if record.type == kind]) or until_us:
                self.add(prefix, Log.of(chosen), until_us)

    def add(self, prefix: str, log: Log, deleted_until_us: Mapping[str, int]) -> None:
        def merged(users: list[str], stored: list[bytes | None]) -> list[bytes]:
            changed = []
            for user, blob in zip(users, stored, strict=True):
                until_us = deleted_until_us.get(user, NEVER)
                try:
                    changed.append(blobs.merged(blob, log.rows_of(user), until_us, prefix == PROFILE))
                except blobs.Unreadable as error:
                    raise blobs.Unreadable(f"user {shown(user)}: {error}") from None
            return changed

        waiting = iter({**log.users, **deleted_until_us})
        while users := list(islice(waiting, _KEYS_AN_UPDATE)):
            self.update([prefix + user for user in users], partial(merged, users))

    def delete_user(self, user: str | int) -> None:
        """Erases the history and profile. Records from before now are ignored if they are sent again."""

        def erased(stored: list[bytes | None]) -> list[bytes]:
            until_us = now_us()
            for blob in filter(None, stored):
                with suppress(blobs.Unreadable):
                    until_us = max(until_us, blobs.deleted_until_us(blob))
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
