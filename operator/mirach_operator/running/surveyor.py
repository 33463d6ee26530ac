"""Asks for what no watch tells: what nodes and routers say of themselves."""

import asyncio
import ipaddress
from collections.abc import Callable
from contextlib import suppress

import aiohttp
import msgspec

from mirach_operator.children.names import COMPONENT, STATUS_PORT
from mirach_operator.kinds import POD, Manifest
from mirach_operator.planning.view import Reading, condition, is_ending, label, name_of
from mirach_operator.running.mirror import Key, Mirror

_UNSETTLED_S, _SETTLED_S = 2.0, 5.0
_TIMEOUT = aiohttp.ClientTimeout(total=2)
_MAX_READING_BYTES = 1 << 20


Readings = dict[str, Reading]  # by pod


class Surveyor:
    def __init__(self, mirror: Mirror, http: aiohttp.ClientSession, on_news: Callable[[Key], None]) -> None:
        self._mirror, self._http, self._on_news = mirror, http, on_news
        self.latest: dict[Key, Readings] = {}

    async def step(self, key: Key) -> float | None:
        if (resource := self._mirror.index(key)) is None:
            self.latest.pop(key, None)
            return None
        pods = [pod for pod in self._mirror.of(POD, key) if _has_status_port(pod)]
        readings = zip(pods, await asyncio.gather(*map(self._read, pods)), strict=True)
        if (heard := {name_of(pod): each for pod, each in readings if each}) != self.latest.get(key):
            self.latest[key] = heard
            self._on_news(key)
        ready = condition(resource, "Ready")
        is_current = ready.get("observedGeneration") == resource["metadata"]["generation"]
        return _SETTLED_S if is_current and ready["status"] == "True" else _UNSETTLED_S

    async def _read(self, pod: Manifest) -> Reading | None:
        address = ipaddress.ip_address(pod["status"]["podIP"])
        url = f"http://{f'[{address}]' if address.version == 6 else address}:{STATUS_PORT}/status"
        with suppress(aiohttp.ClientError, TimeoutError, msgspec.MsgspecError):
            async with self._http.get(url, timeout=_TIMEOUT, allow_redirects=False) as response:
                if (response.content_length or _MAX_READING_BYTES) < _MAX_READING_BYTES:
                    return msgspec.json.decode(await response.read(), type=Reading)
        return None


def _has_status_port(pod: Manifest) -> bool:
    status = pod.get("status", {})
    is_running = status.get("phase") == "Running" and "podIP" in status and not is_ending(pod)
    return is_running and label(pod, COMPONENT) != "indexer"
