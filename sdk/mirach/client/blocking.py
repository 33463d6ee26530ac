import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

import grpc

from mirach.client import exchanges
from mirach.client.connection import DEFAULT_TIMEOUT_S, Connection
from mirach.client.exchanges import Call, Exchange, Result
from mirach.client.streams import Streams
from mirach_protocol.replies import ApplyReport, Explanation, Reply, ServerStats
from mirach_protocol.wire.channels import Tls
from mirach_protocol.wire.failures import ServiceError


class Client:
    """A node or router, with the calls and replies of an `Index`. Any number of threads may share one.

    A call raises InvalidRequest as an `Index` would, and ServiceError for any other failure.
    """

    def __init__(self, address: str, tls: Tls | None = None, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        self._connection = Connection(address, tls, timeout_s, grpc)
        self._streams = Streams(self._connection)

    def search(self, request: Mapping[str, Any], timeout_s: float | None = None) -> Reply:
        return self._run(exchanges.search(request), timeout_s)

    def search_many(
        self, requests: Iterable[Mapping[str, Any]], timeout_s: float | None = None
    ) -> list[Reply]:
        """The timeout is for each batch, of up to 32."""
        return self._run(exchanges.search_many(requests), timeout_s)

    def explain(
        self, ad_id: int | str, request: Mapping[str, Any], timeout_s: float | None = None
    ) -> Explanation:
        return self._run(exchanges.explain(ad_id, request), timeout_s)

    def apply(self, records: Iterable[Mapping[str, Any]], timeout_s: float | None = None) -> ApplyReport:
        """Needs a server started with --allow-apply. After a ServiceError, some records may be applied."""
        return self._run(exchanges.apply(records), timeout_s)

    def stats(self, timeout_s: float | None = None) -> ServerStats:
        """An index's stats, with the server's readiness, staleness and clock."""
        return self._run(exchanges.stats(), timeout_s)

    def __len__(self) -> int:
        """A server that is not ready may hold only some of its ads, so that is an error."""
        if problem := (stats := self.stats()).problem:
            raise ServiceError(grpc.StatusCode.UNAVAILABLE, problem)
        return stats.ads

    def __bool__(self) -> bool:
        return True  # without asking the server for its length

    def close(self) -> None:
        self._connection.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, exchange: Exchange[Result], timeout_s: float | None) -> Result:
        answer: Any = None
        while True:
            try:
                call = exchange.send(answer)
            except StopIteration as end:
                return end.value
            answer = self._call(call, self._connection.deadline(timeout_s))

    def _call(self, call: Call, deadline: float) -> bytes | None:
        method, data, meanwhile = call
        if method == "Search" and (answer := self._streams.search(data, deadline)) is not None:
            return answer
        for attempt in self._connection.attempts(method, deadline):
            with attempt:
                answer = attempt.start(data, meanwhile)
                break
            time.sleep(attempt.pause_s)
        if method == "Search":
            self._streams.note_plain_search()
        return answer
