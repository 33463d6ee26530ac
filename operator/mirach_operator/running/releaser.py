"""Releases the Features of one index, and reports on each."""

import asyncio
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import urlsplit

from mirach_operator.kinds import FEATURE, Manifest
from mirach_operator.planning.features import Outcome, feature_name, feature_status, owners
from mirach_operator.planning.report import Event
from mirach_operator.planning.view import Problem, is_ending
from mirach_operator.running.api import Api, Refused
from mirach_operator.running.mirror import Key, Mirror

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
            outcomes = await self._release(key, url, features)
        are_written = [await self._report(*pair) for pair in zip(features, outcomes, strict=True)]
        if not all(are_written):
            return _OUTDATED_S
        return _TROUBLED_S if any(outcome.pinned_by is None for outcome in outcomes) else _HEALTHY_S

    def _features(self, key: Key) -> list[Manifest]:
        return [feature for feature in self._mirror.of(FEATURE, key) if not is_ending(feature)]

    async def _locate(self, key: Key) -> str | Problem:
        url = await self._url(key)
        self._databases[key] = None if isinstance(url, Problem) else _database(url)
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
        if secret := redis.get("urlSecret"):
            try:
                found = await self._api.secret(namespace, secret["name"], secret["key"])
            except Refused as error:
                return Problem("MissingSecret", f"Secret {secret['name']} cannot be read", str(error))
            if isinstance(found, Problem):
                return found
            return from_afar(found[0].decode(errors="replace"), namespace)
        return from_afar(redis["url"], namespace)

    async def _release(self, key: Key, url: str, features: list[Manifest]) -> list[Outcome]:
        sharing = await self._sharing(key)
        owner = owners([*features, *(feature for other in sharing for feature in self._features(other))])
        own = {
            feature_name(each): each["spec"]["config"]
            for each in features
            if owner[feature_name(each)] is each
        }
        released = await asyncio.get_running_loop().run_in_executor(self._threads, _release, url, own)
        return [
            released[name] if owner[name] is feature else _conflict(name, owner[name])
            for feature, name in zip(features, map(feature_name, features), strict=True)
        ]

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


def from_afar(url: str, namespace: str) -> str | Problem:
    """A bare host name is a Service of the index's namespace, which is not the operator's."""
    match = re.fullmatch(
        r"(rediss?://(?:[^/?#\[\]]*@)?)([\w.-]+|\[[\da-fA-F:]+\])((?::\d{1,5})?(?:[/?]\S*)?)",
        url.strip(),
        re.ASCII,
    )
    try:
        if match and urlsplit(match[0]).port != 0:
            is_bare = match[2] != "localhost" and not {".", ":"} & set(match[2])
            return match[1] + match[2] + f".{namespace}.svc" * is_bare + match[3]
    except ValueError:  # its message could quote the password
        pass
    return Problem("InvalidRedis", "The index's Redis URL is not like redis://[USER:PASSWORD@]HOST:PORT/DB")


def _database(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or 6379}/{parts.path.strip('/') or 0}"


def _conflict(name: str, owner: Manifest) -> Outcome:
    place = "{namespace}/{name}".format(**owner["metadata"])
    return Outcome(Problem("NameTaken", f"Feature {place} already releases {name} to this Redis"), None, ())


def _release(url: str, configs: Mapping[str, Manifest]) -> dict[str, Outcome]:
    from mirach_operator.running.releases import release  # takes a second, so only when needed, and aside

    return release(url, configs)
