"""A store inside the process, for demos, tests and one-machine services."""

import threading
from collections import defaultdict
from collections.abc import Sequence

from mirach_features.stores.store import LIVE, Change, Edits, Revision, Store


class MemoryStore(Store):
    def __init__(self) -> None:
        self._lock = threading.Condition()
        self._blobs: dict[str, bytes] = {}
        self._shelves: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._changed_at: dict[str, int] = {}
        self._revision = Revision()

    def fetch(self, keys: Sequence[str], timeout_s: float) -> list[bytes | None]:
        return [self._blobs.get(key) for key in keys]

    def update(self, keys: Sequence[str], change: Change) -> None:
        with self._lock:
            self._blobs.update(zip(keys, change(self.fetch(keys, 0)), strict=True))

    def shelf(self, name: str, keys: Sequence[str] | None = None) -> dict[str, bytes]:
        with self._lock:
            held = self._shelves[name]
            return dict(held) if keys is None else {key: held[key] for key in keys if key in held}

    def revision(self) -> Revision:
        return self._revision

    def commit(self, expected: Revision, edits: Edits) -> bool:
        with self._lock:
            if expected != self._revision:
                return False
            for name, documents in edits.items():
                for key, document in documents.items():
                    if document is None:
                        self._shelves[name].pop(key, None)
                    else:
                        self._shelves[name][key] = document
            self._revision = Revision("memory", expected.number + 1)
            self._changed_at |= dict.fromkeys(edits.get(LIVE, ()), self._revision.number)
            self._lock.notify_all()
            return True

    def changed_since(self, revision: Revision) -> list[str]:
        with self._lock:
            return [key for key, number in self._changed_at.items() if number > revision.number]

    def wait(self, revision: Revision, timeout_s: float) -> None:
        with self._lock:
            self._lock.wait_for(lambda: self._revision != revision, timeout_s)

    def close(self) -> None:
        """There is nothing to release."""
