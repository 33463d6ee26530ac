"""Users to experts: one read of the feature store, and one run of a model's towers, for many requests."""

import logging
import time
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from mirach_protocol.replies import WithoutHistory
from mirach_protocol.requests import Experts, Path
from mirach_protocol.scalars import to_datetime
from mirach_protocol.users import User

if TYPE_CHECKING:
    from mirach_features import Batch, Store

STORE_TIMEOUT_S = 0.05
_SHORTEST_WAIT_S = 0.002
_WARNING_INTERVAL_S = 10.0
_log = logging.getLogger("mirach.towers")


def open_model(folder: str | PathLike[str]) -> Any:
    """Raises InvalidInput for a bad bundle. Only this imports torch."""
    from mirach_model.bundle import load_model

    return load_model(folder)


class Towers:
    """Thread-safe. `model` is a loaded bundle. Without a store, every user is unknown."""

    def __init__(self, model: Any, store: "Store | None", store_timeout_s: float = STORE_TIMEOUT_S) -> None:
        from mirach_features import MemoryStore, Reader

        self.name: str = model.name
        self._model, self._has_store, self._timeout_s = model, store is not None, store_timeout_s
        self._reader = Reader(store or MemoryStore(), features=model.feature_configs)
        self._quiet_until = 0.0
        model.encode_users(self._reader.read_many([{}]))  # the first run is slow

    def experts(self, paths: Sequence[Path]) -> list[Experts]:
        """For each path. Paths that share a user share one result, and one with experts keeps them."""
        wanted = {key: (path, path.user) for path in paths if path.user and (key := _key(path))}
        made = dict(zip(wanted, self._run(list(wanted.values())), strict=True)) if wanted else {}
        return [made[_key(path)] if path.user else path.experts for path in paths]

    def _run(self, wanted: list[tuple[Path, User]]) -> list[Experts]:
        rows, now = [_row(path, user) for path, user in wanted], time.monotonic()
        spare_s = (min(user.deadline for _, user in wanted) - now) / 2
        batch = self._reader.read_many(rows, min(self._timeout_s, max(spare_s, _SHORTEST_WAIT_S)))
        experts = self._encoded(batch)
        for own, (path, user) in zip(experts, wanted, strict=True):
            if user.id is not None and (path.withheld or not self._has_store):
                own.without_history = WithoutHistory.WITHHELD if path.withheld else WithoutHistory.NO_STORE
        if unread := batch.store_errors:
            # Features that lacked the store are missing, where an unknown user's counts are zero.
            again = self._encoded(self._reader.read_many([rows[at] | {"user": None} for at in unread]))
            for at, own in zip(unread, again, strict=True):
                experts[at], own.without_history = own, WithoutHistory.STORE_UNAVAILABLE
            if now >= self._quiet_until:
                self._quiet_until = now + _WARNING_INTERVAL_S
                _log.warning("answering without users' histories: %s", unread[min(unread)])
        return experts

    def _encoded(self, batch: "Batch") -> list[Experts]:
        by_user = zip(*self._model.encode_users(batch), strict=True)
        return [Experts(values, keys, biases, self.name) for values, keys, biases in by_user]


def _key(path: Path) -> tuple:
    privacy = (path.withheld, id(path.attributes)) if path.withheld else None
    return id(path.user), path.now_us, privacy


def _row(path: Path, user: User) -> dict[str, Any]:
    now = None if path.now_us is None else to_datetime(path.now_us)
    if not path.withheld:
        return {"user": user.id, "fields": user.features, "now": now}
    # A withheld fact may be stored or sent under another name, so only what the request still uses is kept.
    usable = {name for name, held in path.attributes.items() if held is not None} - set(path.withheld)
    return {
        "user": None,
        "fields": {name: user.features[name] for name in usable & set(user.features)},
        "now": now,
    }
