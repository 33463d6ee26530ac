"""Releases the Features of one index, and reports on each."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from mirach_operator.kinds import FEATURE, Manifest
from mirach_operator.planning.features import Outcome, feature_status
from mirach_operator.planning.report import Event
from mirach_operator.planning.view import Problem, is_ending
from mirach_operator.running.api import Api, Refused
from mirach_operator.running.mirror import Key, Mirror
from mirach_operator.running.redis_urls import database, from_afar

_HEALTHY_S, _TROUBLED_S, _OUTDATED_S = 30.0, 5.0, 0.1
_MOST_THREADS = 256  # each Redis that does not answer holds one for a while


class Releaser:
    def __init__(self, api: Api, mirror: Mirror) -> None:
        self._api, self._mirror = api, mirror
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "release")
        self._databases: dict[Key, str | None] = {}  # indexes that share one share its features
        self._locating = asyncio.Lock()

    async def step(self, key: Key) -> float | None:
        features = self._features(key)
        if not features:
            self._databases.pop(key, None)
            return None
        url = await self._locate(key)
        if isinstance(url, Problem):
            outcomes = [Outcome(url)] * len(features)
        else:
            rivals = [feature for other in await self._sharing(key) for feature in self._features(other)]
            run = asyncio.get_running_loop().run_in_executor
            outcomes = await run(self._threads, _release, url, features, rivals)
        are_written = [await self._report(*pair) for pair in zip(features, outcomes, strict=True)]
        if not all(are_written):
            return _OUTDATED_S
        return _TROUBLED_S if any(outcome.pinned_by is None for outcome in outcomes) else _HEALTHY_S

    def _features(self, key: Key) -> list[Manifest]:
        return [feature for feature in self._mirror.of(FEATURE, key) if not is_ending(feature)]

    async def _locate(self, key: Key) -> str | Problem:
        url = await self._url(key)
        self._databases[key] = None if isinstance(url, Problem) else database(url)
        return url

    async def _sharing(self, key: Key) -> list[Key]:
        """After a restart, no release may go ahead of a rival whose Redis has not been looked up yet."""
        async with self._locating:
            for other in self._mirror.keys(FEATURE) - self._databases.keys():
                await self._locate(other)
        return [
            other for other, each in self._databases.items() if each == self._databases[key] and other != key
        ]

    async def _url(self, key: Key) -> str | Problem:
        namespace, name = key
        if (index := self._mirror.index(key)) is None:
            return Problem("MissingIndex", f"RetrievalIndex {name} does not exist in namespace {namespace}")
        if (redis := index["spec"].get("redis")) is None:
            return Problem("NoRedis", f"RetrievalIndex {name} has no spec.redis")
        texts = {"urlSecret": redis.get("url")}
        for field in sorted(redis.keys() & {"urlSecret", "caSecret"}):
            secret = redis[field]
            try:
                found = await self._api.secret(namespace, secret["name"], secret["key"])
            except Refused as error:
                return Problem("MissingSecret", f"Secret {secret['name']} cannot be read", str(error))
            if isinstance(found, Problem):
                return found
            texts[field] = found.values[secret["key"]].decode("utf-8-sig", "replace")
        return from_afar(texts["urlSecret"], namespace, texts.get("caSecret"))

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


def _release(url: str, features: list[Manifest], rivals: list[Manifest]) -> list[Outcome]:
    from mirach_operator.running.releases import release  # takes a second, so only when needed, and aside

    return release(url, features, rivals)
