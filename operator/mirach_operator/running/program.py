"""The operator's process. Watches and listings fill the mirror, which wakes the workers."""

import asyncio
import gc
import logging
import os
from collections.abc import Sequence
from itertools import chain, repeat

import aiohttp
from kubernetes.aio import client, config

from mirach_operator.index import Images
from mirach_operator.kinds import FEATURE, INDEX, WATCHED, Kind, Manifest
from mirach_operator.running.api import Api, Refused
from mirach_operator.running.mirror import Key, Mirror, label_selector
from mirach_operator.running.reconciler import Reconciler
from mirach_operator.running.releaser import Releaser
from mirach_operator.running.surveyor import Surveyor
from mirach_operator.running.watches import watch
from mirach_operator.running.workers import Workers
from mirach_protocol.errors import InvalidInput

_EARLY_RELISTS_S, _RELIST_S = (2, 8, 30), 120
_CONNECTIONS = 16
_log = logging.getLogger("mirach.operator")


async def run(images: Images, namespaces: Sequence[str], health_url: str | None) -> None:
    """Until SIGTERM or Ctrl-C. No namespaces means all."""
    unlimited = aiohttp.TCPConnector(limit=0)  # pods that do not answer must not use up a pool
    async with aiohttp.ClientSession(connector=unlimited) as http, await _connect() as connection:
        operator = _Operator(Api(connection), http, images, namespaces)
        try:
            await operator.list_everything()
        except (Refused, aiohttp.ClientError, OSError) as error:
            advice = "are the CRDs installed, and may this account list them?"
            raise InvalidInput(f"the cluster cannot be read: {error}; {advice}") from None
        gc.freeze()  # a full collection would walk the client's many classes
        gc.set_threshold(50_000)  # and the mirror is trees, which go by themselves
        operator.started.set()
        _log.info("watching", extra={"namespaces": list(namespaces) or "all"})
        relisting = asyncio.create_task(operator.keep_listing())
        try:
            await watch(operator.mirror, namespaces, health_url)
        finally:
            relisting.cancel()
            await operator.stop()


class _Operator:
    def __init__(
        self, api: Api, http: aiohttp.ClientSession, images: Images, namespaces: Sequence[str]
    ) -> None:
        self._api, self._namespaces = api, namespaces
        self.mirror, self.started = Mirror(self._wake), asyncio.Event()
        surveyor = Surveyor(self.mirror, http, lambda key: self._reconciling.wake(key))
        reconciler = Reconciler(api, self.mirror, surveyor.latest, images)
        self._surveying = Workers(surveyor.step, self.started)
        self._reconciling: Workers = Workers(reconciler.step, self.started)
        self._releasing = Workers(Releaser(api, self.mirror).step, self.started)

    async def list_everything(self) -> None:
        self.mirror.forget_deletions()
        for kind in WATCHED:
            for namespace in self._namespaces or (None,):
                self.mirror.correct(
                    kind, namespace, await self._api.listing(kind, namespace, label_selector(kind))
                )

    async def keep_listing(self) -> None:
        """Soon at first: no watch tells of what was deleted between the first listing and its own start."""
        for delay_s in chain(_EARLY_RELISTS_S, repeat(_RELIST_S)):
            await asyncio.sleep(delay_s)
            try:
                await self.list_everything()
            except (Refused, aiohttp.ClientError, OSError) as error:
                _log.warning("the cluster cannot be read: %r", error)

    async def stop(self) -> None:
        for workers in (self._surveying, self._reconciling, self._releasing):
            await workers.stop()

    def _wake(self, kind: Kind, key: Key, old: Manifest | None, new: Manifest | None) -> None:
        is_edited = kind in (INDEX, FEATURE) and _edition(old) != _edition(new)
        if kind != FEATURE:
            self._reconciling.wake(key, is_urgent=is_edited)
        if is_edited:
            self._releasing.wake(key)
            if kind == INDEX:
                self._surveying.wake(key)


def _edition(resource: Manifest | None) -> object:
    return resource and (resource["metadata"]["uid"], resource["metadata"]["generation"])


async def _connect() -> client.ApiClient:
    """Chooses credentials as kopf does."""
    settings = client.Configuration()
    settings.connection_pool_maxsize = _CONNECTIONS
    try:
        try:
            config.load_incluster_config(settings)
        except config.ConfigException:
            await config.load_kube_config(os.environ.get("KUBECONFIG"), client_configuration=settings)
    except (config.ConfigException, OSError) as error:
        raise InvalidInput(
            f"no credentials for a cluster; run in a pod, or set KUBECONFIG ({error})"
        ) from None
    return client.ApiClient(settings)
