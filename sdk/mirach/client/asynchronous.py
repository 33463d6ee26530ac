import asyncio
import functools
from collections.abc import Iterable, Mapping
from typing import Any, Self

import grpc.aio

from mirach.client import exchanges
from mirach.client.connection import DEFAULT_TIMEOUT_S, Connection
from mirach.client.exchanges import Exchange, Result
from mirach_protocol.replies import ApplyReport, Explanation, Reply, ServerStats
from mirach_protocol.wire.channels import Tls, split_address


class AsyncClient:
    """`Client` for asyncio. It belongs to the event loop of its first call. Its length is in `stats`."""

    def __init__(self, address: str, tls: Tls | None = None, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        split_address(address)
        self._connect = functools.partial(Connection, address, tls, timeout_s, grpc.aio)
        self._connection: Connection | None = None

    async def search(self, request: Mapping[str, Any], timeout_s: float | None = None) -> Reply:
        return await self._run(exchanges.search(request), timeout_s)

    async def search_many(
        self, requests: Iterable[Mapping[str, Any]], timeout_s: float | None = None
    ) -> list[Reply]:
        return await self._run(exchanges.search_many(requests), timeout_s)

    async def explain(
        self, ad_id: int | str, request: Mapping[str, Any], timeout_s: float | None = None
    ) -> Explanation:
        return await self._run(exchanges.explain(ad_id, request), timeout_s)

    async def apply(
        self, records: Iterable[Mapping[str, Any]], timeout_s: float | None = None
    ) -> ApplyReport:
        return await self._run(exchanges.apply(records), timeout_s)

    async def stats(self, timeout_s: float | None = None) -> ServerStats:
        return await self._run(exchanges.stats(), timeout_s)

    async def close(self) -> None:
        if self._connection:
            await self._connection.channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, exchange: Exchange[Result], timeout_s: float | None) -> Result:
        self._connection = self._connection or self._connect()
        answer: Any = None
        while True:
            try:
                method, data, _ = exchange.send(answer)
            except StopIteration as end:
                return end.value
            for attempt in self._connection.attempts(method, self._connection.deadline(timeout_s)):
                with attempt:
                    answer = await attempt.start(data)
                    break
                await asyncio.sleep(attempt.pause_s)
