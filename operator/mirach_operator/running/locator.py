"""Finds the Redis of each index, and which indexes share one."""

import asyncio
from typing import NamedTuple

from mirach_operator.kinds import FEATURE, NAMESPACE
from mirach_operator.planning.view import Problem
from mirach_operator.running.api import Api, Refused
from mirach_operator.running.mirror import Key, Mirror
from mirach_operator.running.redis_urls import database, from_afar


class Place(NamedTuple):
    url: str
    home: str  # the uid of the index's namespace, which no other cluster has


class Locator:
    def __init__(self, api: Api, mirror: Mirror) -> None:
        self._api, self._mirror = api, mirror
        self._databases: dict[Key, str | None] = {}
        self._locating = asyncio.Lock()

    async def locate(self, key: Key) -> Place | Problem:
        place = await self._place(key)
        self._databases[key] = None if isinstance(place, Problem) else database(place.url)
        if not self._mirror.of(FEATURE, key):
            del self._databases[key]
        return place

    async def sharing(self, place: Place) -> list[Key]:
        """Those with Features. After a restart, none may be passed over for not being looked up yet."""
        async with self._locating:
            for key in self._mirror.keys(FEATURE) - self._databases.keys():
                await self.locate(key)
        wanted = database(place.url)
        return [key for key, each in self._databases.items() if each == wanted]

    async def _place(self, key: Key) -> Place | Problem:
        namespace, name = key
        absent = Problem("MissingIndex", f"RetrievalIndex {name} does not exist in namespace {namespace}")
        if (index := self._mirror.index(key)) is None:
            return absent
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
        if isinstance(url := from_afar(texts["urlSecret"], namespace, texts.get("caSecret")), Problem):
            return url
        home = await self._api.get(NAMESPACE, None, namespace)
        return Place(url, home["metadata"]["uid"]) if home else absent
