"""Features for requests, online."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import msgspec
from opentelemetry import metrics

from mirach_features.definition.feature import Definition
from mirach_features.plan.plan import Plan
from mirach_features.plan.values import RUN_FAILURE, Batch, Values
from mirach_features.release.follower import Follower
from mirach_features.release.registry import Registry
from mirach_features.stores.store import Store, StoreError, now_us
from mirach_protocol.errors import InvalidInput
from mirach_protocol.scalars import to_time_us
from mirach_protocol.shapes import to_shape
from mirach_protocol.users import to_user

DEFAULT_TIMEOUT_S = 0.05
_WAIT_S = 0.25
_log = logging.getLogger("mirach.features")
_meter = metrics.get_meter("mirach.features")
_failures = _meter.create_counter(
    "mirach.features.failures", description="Loads and runs of a feature that failed"
)
_unanswered = _meter.create_counter("mirach.features.unanswered", description="Reads that lacked the store")


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    user: Any = None
    fields: dict[str, Any] | None = None
    now: Any = None


class Reader:
    """Thread-safe. It computes only what the features that it was given need:

    Reader(store)                      every live feature, following releases
    Reader(store, names=[...])         these live features, following releases
    Reader(store, model="ranker-7")    the versions that a model pinned
    Reader(store, features=[...])      these features or configs, without the registry

    `timeout_s` bounds the wait for the store. `failures` counts failed loads and runs by feature, and
    `unanswered` the reads that went on without the store.
    """

    def __init__(
        self,
        store: Store,
        names: Sequence[str] | None = None,
        *,
        model: str | None = None,
        features: Iterable[Definition] | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> None:
        if sum(choice is not None for choice in (names, model, features)) > 1 or isinstance(names, str):
            raise InvalidInput("give one of: a list of names, a model, or a list of features")
        self.failures: Counter[str] = Counter()
        self.unanswered = 0
        self._store, self._timeout_s = store, timeout_s
        self._counting, self._refreshing, self._closed = threading.Lock(), threading.Lock(), threading.Event()
        self._follower: Follower | None = None
        self._pid = os.getpid()
        if model is not None:
            features = Registry(store).pinned(model)
        if features is not None:
            self.plan = Plan.of(features)
        else:
            self._follower = Follower(store, names, self._count_failure)
            self.refresh()
            self._start_following(self._follower)
        # The first request should wait for neither the compiled code nor a connection.
        self.plan.read(store, [], [], [], 0)
        with suppress(StoreError):
            store.fetch([""], max(timeout_s, 1))

    def read(
        self,
        user: str | int | None = None,
        fields: Mapping[str, Any] | None = None,
        now: object = None,
        timeout_s: float | None = None,
    ) -> Values:
        """`now` is RFC 3339 text, Unix seconds or an aware datetime. A store that fails raises nothing."""
        return Values(self._read([_Request(user, fields, now)], timeout_s), 0)  # type: ignore[arg-type]

    def read_many(self, requests: Iterable[Mapping[str, Any]], timeout_s: float | None = None) -> Batch:
        """Dicts of `user`, `fields` and `now`, answered by one plan and one round trip."""
        return self._read(to_shape(list(requests), list[_Request]), timeout_s)

    @property
    def faults(self) -> dict[str, str]:
        """The features whose live version cannot be loaded."""
        return dict(self._follower.faults) if self._follower else {}

    def refresh(self) -> None:
        """Takes in releases now. A thread does so anyway, as soon as the registry changes."""
        self._notice_fork()
        if self._follower:
            with self._refreshing:
                self._follower.refresh()
                self.plan = self._follower.plan

    def close(self) -> None:
        """Stops following releases. The store stays open."""
        self._closed.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, requests: list[_Request], timeout_s: float | None) -> Batch:
        self._notice_fork()
        clock_us = now_us() + 1  # so that what was written in this very microsecond is in the past
        batch = self.plan.read(
            self._store,
            [None if request.user is None else to_user(request.user) for request in requests],
            [request.fields for request in requests],
            [clock_us if request.now is None else to_time_us(request.now, "now") for request in requests],
            self._timeout_s if timeout_s is None else timeout_s,
        )
        if batch.store_errors:
            _unanswered.add(len(batch.store_errors))
            with self._counting:
                self.unanswered += len(batch.store_errors)
        if answered := [row for row in range(len(requests)) if row not in batch.store_errors]:
            for name, count in batch.failure_counts(answered).items():
                self._count_failure(name, RUN_FAILURE, count)
        return batch

    def _count_failure(self, name: str, reason: str, count: int = 1) -> None:
        _failures.add(count, {"feature": name, "stage": "run" if reason is RUN_FAILURE else "load"})
        with self._counting:
            is_news = name not in self.failures or reason is not RUN_FAILURE
            self.failures[name] += count
        if is_news:
            _log.warning("feature %s: %s", name, reason)

    def _notice_fork(self) -> None:
        """A forked process, such as a web server's worker, inherits locks as they stood, and no thread."""
        if (pid := os.getpid()) == self._pid:
            return
        was_refreshing, self._pid = self._refreshing.locked(), pid
        self._counting, self._refreshing = threading.Lock(), threading.Lock()
        if self._follower:
            if was_refreshing:
                self._follower.rebuild()
            self._start_following(self._follower)

    def _start_following(self, follower: Follower) -> None:
        threading.Thread(target=self._follow, args=[follower], name="features", daemon=True).start()

    def _follow(self, follower: Follower) -> None:
        is_reachable = True
        while not self._closed.is_set():
            try:
                self._store.wait(follower.revision, _WAIT_S)
                if not self._closed.is_set():
                    self.refresh()
                is_reachable = True
            except Exception as error:  # whatever it is, serving goes on, and so must following
                if is_reachable and not self._closed.is_set():
                    _log.warning("cannot follow releases, and keeping the current features: %s", error)
                is_reachable = False
                self._closed.wait(_WAIT_S)
