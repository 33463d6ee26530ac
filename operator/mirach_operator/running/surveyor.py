"""Asks for what no watch tells: what nodes and routers say of themselves, and whether Secrets exist."""

import asyncio
import ipaddress
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import aiohttp
import msgspec

from mirach_operator.children.names import COMPONENT, STATUS_PORT
from mirach_operator.children.programs import TLS_KEYS
from mirach_operator.kinds import POD, Manifest
from mirach_operator.planning.view import Problem, Reading, condition, is_ending, label, name_of
from mirach_operator.running.api import Api, Refused
from mirach_operator.running.mirror import Key, Mirror

_UNSETTLED_S, _SETTLED_S, _SECRETS_S = 2.0, 5.0, 60.0
_TIMEOUT = aiohttp.ClientTimeout(total=2)
_MAX_READING_BYTES = 1 << 20


class Survey(NamedTuple):
    readings: dict[str, Reading]
    missing_secrets: list[Problem]
    secrets_checked_s: float


class Surveyor:
    def __init__(
        self, api: Api, mirror: Mirror, http: aiohttp.ClientSession, done: Callable[[Key], None]
    ) -> None:
        self._api, self._mirror, self._http, self._done = api, mirror, http, done
        self.latest: dict[Key, Survey] = {}

    async def step(self, key: Key) -> float | None:
        if (resource := self._mirror.index(key)) is None:
            self.latest.pop(key, None)
            return None
        ready = condition(resource, "Ready")
        is_settled = (ready.get("status"), ready.get("observedGeneration")) == (
            "True",
            resource["metadata"]["generation"],
        )
        last = self.latest.get(key)
        if last and is_settled and time.monotonic() < last.secrets_checked_s + _SECRETS_S:
            missing, checked_s = last.missing_secrets, last.secrets_checked_s
        else:
            missing, checked_s = await self._missing_secrets(resource), time.monotonic()
        pods = [pod for pod in self._mirror.of(POD, key) if _has_status_port(pod)]
        readings = zip(pods, await asyncio.gather(*map(self._read, pods)), strict=True)
        self.latest[key] = Survey({name_of(pod): each for pod, each in readings if each}, missing, checked_s)
        self._done(key)
        return _SETTLED_S if is_settled else _UNSETTLED_S

    async def _missing_secrets(self, resource: Manifest) -> list[Problem]:
        namespace, found = resource["metadata"]["namespace"], []
        with suppress(Refused):  # pods mount them by their own right, so the index need not wait for ours
            found = [await self._api.secret(namespace, *needed) for needed in _secrets(resource["spec"])]
        return [each for each in found if isinstance(each, Problem)]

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


def _secrets(spec: Manifest) -> list[tuple[str, ...]]:
    """Each one's name, and the keys that it must have."""
    places = ("kafka", "propertiesSecret"), ("redis", "urlSecret"), ("tracing", "headersSecret")
    keys = (spec.get(part, {}).get(field) for part, field in places)
    tls = [(spec["tls"]["secretName"], *TLS_KEYS)] if "tls" in spec else []
    return [*((each["name"], each["key"]) for each in keys if each), *tls]
