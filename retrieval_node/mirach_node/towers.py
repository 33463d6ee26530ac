"""Users to experts: one read of the feature store, and one run of a model's towers, for many requests."""

import logging
import time
from collections.abc import Sequence
from datetime import timedelta
from os import PathLike
from typing import TYPE_CHECKING, Any

from mirach_protocol.replies import WithoutHistory
from mirach_protocol.requests import Experts, Path
from mirach_protocol.scalars import EPOCH
from mirach_protocol.users import User

if TYPE_CHECKING:
    from mirach_features import Batch, Store

STORE_TIMEOUT_S = 0.05
_SHORTEST_WAIT_S = 0.002
# A store that keeps failing is left alone for ten times as long as it last held the requests up.
_FAILURES_BEFORE_REST, _REST_FACTOR = 3, 10
_WARNING_INTERVAL_S = 10.0
_log = logging.getLogger("mirach.towers")


def open_model(folder: str | PathLike[str]) -> Any:
    """Raises InvalidInput for a bad bundle. Only this imports torch."""
    try:
        from mirach_model.bundle import load_model  # type: ignore[import-untyped, unused-ignore]
    except ModuleNotFoundError as error:
        advice = "in Mirach's checkout, run: pip install '.[model]'"
        raise ModuleNotFoundError(f"a model needs {error.name}; {advice}", name=error.name) from None
    return load_model(folder)


class Towers:
    """Thread-safe. `model` is a loaded bundle. Without a store, every user is unknown."""

    def __init__(self, model: Any, store: "Store | None", store_timeout_s: float = STORE_TIMEOUT_S) -> None:
        from mirach_features import MemoryStore, Reader

        self.name: str = model.name
        self._model, self._timeout_s = model, store_timeout_s
        self._reader = Reader(store or MemoryStore(), features=model.feature_configs)
        self._failures, self._rests_until, self._quiet_until = 0, 0.0, 0.0
        model.encode_users(self._reader.read_many([{}]))  # the first run is slow

    def experts(self, paths: Sequence[Path]) -> list[Experts]:
        """For each path. Paths that share a user share one result, and one with experts keeps them."""
        wanted = {key: (path, path.user) for path in paths if path.user and (key := _key(path))}
        made = dict(zip(wanted, self._run(list(wanted.values())), strict=True)) if wanted else {}
        return [made[_key(path)] if path.user else path.experts for path in paths]

    def _run(self, wanted: list[tuple[Path, User]]) -> list[Experts]:
        rows = [_row(path, user) for path, user in wanted]
        batch, unread = self._read(rows, min(user.deadline for _, user in wanted))
        experts = [
            Experts(values, keys, biases, self.name)
            for values, keys, biases in zip(*self._model.encode_users(batch), strict=True)
        ]
        for at, (path, user) in enumerate(wanted):
            if at in unread:
                experts[at].without_history = WithoutHistory.STORE_UNAVAILABLE
            elif path.withheld and user.id is not None:
                experts[at].without_history = WithoutHistory.WITHHELD
        return experts

    def _read(self, rows: list[dict[str, Any]], deadline: float) -> tuple["Batch", set[int]]:
        """The features, and the rows that were read as an unknown user's since the store did not answer."""
        began = time.monotonic()
        unread = {at for at, row in enumerate(rows) if row["user"] is not None}
        if unread and began >= self._rests_until:
            timeout_s = min(self._timeout_s, max((deadline - began) / 2, _SHORTEST_WAIT_S))
            batch = self._reader.read_many(rows, timeout_s)
            self._failures = self._failures + 1 if len(batch.store_errors) == len(unread) else 0
            if not (unread := set(batch.store_errors)):
                return batch, unread
            self._note_failure(began, batch.store_errors[min(unread)])
        # Features that lacked the store are missing, where an unknown user's counts are zero.
        rows = [row | {"user": None} if at in unread else row for at, row in enumerate(rows)]
        return self._reader.read_many(rows), unread

    def _note_failure(self, began: float, cause: str) -> None:
        now = time.monotonic()
        if self._failures >= _FAILURES_BEFORE_REST:
            self._rests_until = now + _REST_FACTOR * min(now - began, self._timeout_s)
        if now >= self._quiet_until:
            self._quiet_until = now + _WARNING_INTERVAL_S
            _log.warning("answering without users' histories: %s", cause)


def _key(path: Path) -> tuple:
    privacy = (path.withheld, id(path.attributes)) if path.withheld else None
    return id(path.user), path.now_us, privacy


def _row(path: Path, user: User) -> dict[str, Any]:
    now = None if path.now_us is None else EPOCH + timedelta(microseconds=path.now_us)
    if not path.withheld:
        return {"user": user.id, "fields": user.features, "now": now}
    # A withheld fact may be stored or sent under another name, so only what the request still uses is kept.
    usable = {name for name, held in path.attributes.items() if held is not None} - set(path.withheld)
    return {
        "user": None,
        "fields": {name: user.features[name] for name in usable & set(user.features)},
        "now": now,
    }
