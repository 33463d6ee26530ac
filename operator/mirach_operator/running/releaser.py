"""Releases the Features of one index, reports on each, and withdraws those that were deleted.

Redis records which resource released each feature. So a deletion needs no finalizer, and is noticed however
long the operator was down.
"""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import ModuleType
from typing import Any

from mirach_operator.kinds import FEATURE, Manifest
from mirach_operator.planning.features import Outcome, abandoned, feature_status, withdrawal_events
from mirach_operator.planning.report import Event
from mirach_operator.planning.view import Problem, is_ending
from mirach_operator.running.api import Api, Refused
from mirach_operator.running.locator import Locator, Place
from mirach_operator.running.mirror import Key, Mirror

_HEALTHY_S, _TROUBLED_S, _OUTDATED_S = 30.0, 5.0, 0.1
_REMEMBERED_S = 3600
_MOST_THREADS = 256  # each Redis that does not answer holds one for a while


@dataclass
class _Memory:
    """Of one index's Redis. An index and its Secret are often deleted just before its Features."""

    place: Place
    until_s: float = math.inf
    abandoned: dict[str, str] = field(default_factory=dict)  # keepers whose resources are surely gone
    pinned: dict[str, list[str]] = field(default_factory=dict)  # those of them that were announced as pinned


class Releaser:
    def __init__(self, api: Api, mirror: Mirror) -> None:
        self._api, self._mirror, self._locator = api, mirror, Locator(api, mirror)
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "release")
        self._memories: dict[Key, _Memory] = {}

    async def step(self, key: Key) -> float | None:
        place, delays_s = await self._locator.locate(key), []
        memory = self._remember(key, place)
        if features := self._features(key):
            delays_s.append(await self._release(key, place, features))
        if memory and not await self._withdraw(key, memory):
            delays_s.append(_HEALTHY_S)
        if isinstance(place, Problem) and (memory or place.reason == "MissingSecret"):
            delays_s.append(_HEALTHY_S)  # no watch tells of a Secret, or that it is time to forget
        return min(delays_s, default=None)

    def _remember(self, key: Key, place: Place | Problem) -> _Memory | None:
        memory = self._memories.pop(key, None)
        if isinstance(place, Place):
            memory = memory if memory and memory.place == place else _Memory(place)
            memory.until_s = math.inf
        elif memory:
            memory.until_s = min(memory.until_s, time.monotonic() + _REMEMBERED_S)
        if memory and time.monotonic() < memory.until_s:
            self._memories[key] = memory
        return self._memories.get(key)

    async def _release(self, key: Key, place: Place | Problem, features: list[Manifest]) -> float:
        if isinstance(place, Problem):
            outcomes = [Outcome(place)] * len(features)
        else:
            rivals = self._features(*(other for other in await self._locator.sharing(place) if other != key))
            outcomes = await self._aside(lambda it: it.release(place.url, place.home, features, rivals))
        are_written = [await self._report(*pair) for pair in zip(features, outcomes, strict=True)]
        if not all(are_written):
            return _OUTDATED_S
        return _TROUBLED_S if any(outcome.pinned_by is None for outcome in outcomes) else _HEALTHY_S

    async def _withdraw(self, key: Key, memory: _Memory) -> bool:
        """Whether nothing is left to withdraw."""
        place, namespace = memory.place, key[0]
        if isinstance(keepers := await self._aside(lambda it: it.keepers(place.url)), Problem):
            return False

        def without_resource() -> dict[str, str]:
            neighbours = (each for each in self._mirror.keys(FEATURE) if each[0] == namespace)
            return abandoned(keepers, place.home, self._features(*neighbours))

        # Another operator may have released a resource that this one has not heard of yet.
        if not without_resource().items() <= memory.abandoned.items():
            self._mirror.correct(FEATURE, namespace, await self._api.listing(FEATURE, namespace, ""))
        memory.abandoned = names = without_resource()
        if not names:
            memory.pinned = {}
            return True
        heirs = self._features(key, *await self._locator.sharing(place))
        pins = await self._aside(lambda it: it.withdraw(place.url, namespace, names, heirs))
        if isinstance(pins, Problem):
            return False
        news = {name: models for name, models in pins.items() if models != memory.pinned.get(name)}
        memory.pinned = {name: models for name, models in pins.items() if models}
        if index := self._mirror.index(key):
            for event in withdrawal_events(news):
                await self._api.announce(index, event)
        return len(pins) - len(memory.pinned) == len(names)

    async def _aside(self, work: Callable[[ModuleType], Any]) -> Any:
        def run() -> Any:
            from mirach_operator.running import releases  # takes a second, so only when needed

            return work(releases)

        return await asyncio.get_running_loop().run_in_executor(self._threads, run)

    def _features(self, *keys: Key) -> list[Manifest]:
        return [each for key in keys for each in self._mirror.of(FEATURE, key) if not is_ending(each)]

    async def _report(self, feature: Manifest, outcome: Outcome) -> bool:
        old, new = feature_status(feature, outcome, datetime.now(UTC))
        if new == old:
            return True
        try:
            self._mirror.note(FEATURE, await self._api.replace_status(FEATURE, feature, new))
        except Refused as error:
            if error.code not in (404, 409):
                raise
            return False
        (ready,) = new.conditions
        if [ready.message] != [each.message for each in old.conditions]:
            severity = "Warning" if outcome.problem else "Normal"
            await self._api.announce(feature, Event(severity, ready.reason, ready.message))
        return True
