"""Local copies of the cluster's objects, which watches keep current."""

import json
from contextlib import suppress

from urllib3.exceptions import HTTPError


class Mirror:
    def __init__(self, api, spawn):
        self._api, self._spawn = api, spawn
        self._objects, self._watches, self._is_closed = {}, {}, False
        self.changes = 0

    def follow(self, plural, on_change):
        self._objects[plural], self._watches[plural] = {}, self._api.watch(plural, "0")
        self._spawn(lambda: self._read(plural, on_change))

    def all(self, plural):
        return list(self._objects[plural].values())

    def close(self):
        self._is_closed = True
        for watch in self._watches.values():
            with suppress(ValueError, RuntimeError, OSError):  # it has ended by itself
                watch.shutdown()

    def _read(self, plural, on_change):
        version = "0"
        while not self._is_closed:
            with suppress(HTTPError, ValueError):  # a watch that is shut down ends in undecrypted bytes
                for event in map(json.loads, self._watches[plural]):
                    if event["type"] == "ERROR":
                        raise RuntimeError(f"watching {plural}: {event['object']['message']}")
                    found, is_gone = event["object"], event["type"] == "DELETED"
                    uid, version = found["metadata"]["uid"], found["metadata"]["resourceVersion"]
                    self._objects[plural][uid] = found
                    if is_gone:
                        del self._objects[plural][uid]
                    self.changes += 1
                    on_change(found, is_gone)
            if not self._is_closed:
                self._watches[plural] = self._api.watch(plural, version)
