"""The `Answerer` that stands before all routes."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from grpc import StatusCode
from opentelemetry import metrics

from mirach_node.routing import writes
from mirach_node.routing.choice import Entry, standing
from mirach_node.routing.explaining import count_ahead, explain
from mirach_node.routing.failover import ask_in_turn
from mirach_node.routing.route import Route
from mirach_node.routing.routes import Routes
from mirach_node.serving.meters import Meters
from mirach_protocol.replies import ApplyReport, Explanation, KnownAd, RouteStats, ServerStats
from mirach_protocol.wire.failures import ServiceError
from mirach_protocol.wire.replies import Outcome
from mirach_protocol.wire.requests import read

Result = TypeVar("Result")
_STATS_WAIT_S = 2.0  # for each of several routes, so that one that hangs does not hide the others
_routed = metrics.get_meter("mirach").create_counter(
    "mirach.router.routed", "{request}", "Searches given to each route, while there are several"
)


class Router:
    def __init__(self, routes: Routes, meters: Meters, max_in_flight: int, allow_apply: bool) -> None:
        self._routes = routes
        self._max_in_flight, self._places = max_in_flight, threading.Semaphore(max_in_flight)
        self._writing = threading.Lock() if allow_apply else None
        meters.readiness(self.problem)
        meters.gauge("mirach.router.replicas", "{replica}", "Ready replicas of each shard", self._replicas)

    def problem(self) -> str | None:
        problems = [(entry.route.name, entry.route.problem()) for entry in self._routes.entries]
        return self._summary(problems) if all(problem for _, problem in problems) else None

    def search(self, requests: Sequence[bytes], deadline: float) -> list[Outcome]:
        if not self._places.acquire(blocking=False):
            cause = f"the router is at its limit of {self._max_in_flight:,} calls"
            raise ServiceError(StatusCode.RESOURCE_EXHAUSTED, f"overloaded: {cause}")
        self._routes.calls.add(token := object())  # as `_entries` does, for less
        try:
            if len(entries := self._usable()) == 1:
                return entries[0].route.search(requests, deadline)
            return ask_in_turn(entries, requests, deadline, _counted_search)
        finally:
            self._routes.calls.discard(token)
            self._places.release()

    def explain(self, data: bytes, deadline: float) -> Explanation:
        request = read("ExplainRequest", data).request
        return self._ask_one(request, deadline, lambda route, _, until: [explain(route, data, until)])

    def count_ahead(self, data: bytes, deadline: float) -> int:
        request = read("CountAheadRequest", data).request
        return self._ask_one(request, deadline, lambda route, _, until: [count_ahead(route, data, until)])

    def locate(self, ad_ids: list[int], deadline: float) -> list[KnownAd]:
        with self._entries() as entries:
            shards = min(entries, key=standing).route.shards
            return [ad for known in writes.locate(shards, ad_ids, deadline) for ad in known]

    def stats(self, deadline: float) -> ServerStats:
        """The figures of the ready route with the largest share, and a line on each."""
        unusable = [
            RouteStats(each.name, None, each.share, False, problem, 0, None)
            for each, problem in self._routes.unusable.items()
        ]
        with self._entries(required=False) as entries, ThreadPoolExecutor(len(entries) or 1) as pool:
            if len(entries) > 1:
                deadline = min(deadline, time.monotonic() + _STATS_WAIT_S)
                parts = list(pool.map(lambda entry: entry.route.stats(deadline), entries))
            else:
                parts = [entry.route.stats(deadline) for entry in entries]
        lines = list(map(_line, entries, parts))
        ranks = [
            (not part.ready, standing(each), -each.share) for each, part in zip(entries, parts, strict=True)
        ]
        stats = parts[ranks.index(min(ranks))] if parts else ServerStats.empty(time.time())
        if not stats.ready:
            stats.problem = self._summary([(line.name, line.problem) for line in lines])
        stats.routes, stats.refused = lines + unusable, self._routes.refused
        return stats

    def apply(self, records: list[Any], deadline: float) -> ApplyReport:
        if self._writing is None:
            raise ServiceError(
                StatusCode.FAILED_PRECONDITION, "apply is off; start the router with --allow-apply"
            )
        with self._writing, self._entries() as entries:  # the lock lets replicas see one order
            # A standby that missed a write would serve it wrongly later. Routes may share their nodes.
            for each in self._routes.unusable:
                advice = "apply needs every route to be usable"
                raise ServiceError(StatusCode.UNAVAILABLE, f"route {each.name}: {advice}")
            routes = {frozenset(entry.route.addresses()): entry.route for entry in entries}.values()
            for route in routes:
                writes.require_every_replica(route.shards)
            reports = [writes.apply(route.shards, records, deadline) for route in routes]
        return writes.joined(reports)

    def close(self) -> None:
        self._routes.close()

    def _usable(self) -> list[Entry]:
        if entries := self._routes.entries:
            return entries
        raise ServiceError(StatusCode.UNAVAILABLE, self._summary([]))

    @contextmanager
    def _entries(self, required: bool = True) -> Iterator[list[Entry]]:
        self._routes.calls.add(token := object())
        try:
            yield self._usable() if required else self._routes.entries
        finally:
            self._routes.calls.discard(token)

    def _ask_one(
        self, request: bytes, deadline: float, ask: Callable[[Route, list[bytes], float], list[Result]]
    ) -> Result:
        with self._entries() as entries:
            (outcome,) = ask_in_turn(entries, [request], deadline, ask)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _summary(self, problems: list[tuple[str, str | None]]) -> str:
        problems = problems + [(each.name, problem) for each, problem in self._routes.unusable.items()]
        if len(problems) == 1:
            return str(problems[0][1])
        return "; ".join(f"route {name}: {problem}" for name, problem in problems) or "there are no routes"

    def _replicas(self) -> list[tuple[int, dict[str, Any]]]:
        return [
            (count, {"route": entry.route.name, "shard": number})
            for entry in self._routes.entries
            for number, count in enumerate(entry.route.ready_counts())
        ]


def _counted_search(route: Route, requests: list[bytes], deadline: float) -> list[Outcome]:
    _routed.add(len(requests), {"route": route.name})
    return route.search(requests, deadline)


def _line(entry: Entry, stats: ServerStats) -> RouteStats:
    route = entry.route
    problem = stats.problem or (None if route.has_caught_up else route.problem() or "catching up")
    return RouteStats(
        route.name, stats.model, entry.share, not problem, problem, stats.ads, stats.staleness_s
    )
