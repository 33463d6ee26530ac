"""An `Answerer` that gives each request whole to one route, and to the next if that one cannot answer."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from grpc import StatusCode
from opentelemetry import metrics

from mirach_node.routing import writes
from mirach_node.routing.choice import Entry, order, standing
from mirach_node.routing.explaining import count_ahead, explain
from mirach_node.routing.route import Route
from mirach_node.routing.routes import Routes
from mirach_node.serving.meters import Meters
from mirach_protocol.replies import ApplyReport, Explanation, KnownAd, RouteStats, ServerStats
from mirach_protocol.wire.failures import ServiceError
from mirach_protocol.wire.replies import Outcome
from mirach_protocol.wire.requests import read

Result = TypeVar("Result")
_STATS_WAIT_S = 2.0  # for each of several routes, so that one that hangs does not hide the others
_SHORTEST_TURN_S = 0.5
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
            return _spread(entries, requests, deadline)
        finally:
            self._routes.calls.discard(token)
            self._places.release()

    def explain(self, data: bytes, deadline: float) -> Explanation:
        request = read("ExplainRequest", data).request
        return self._first(request, deadline, lambda route, until: explain(route, data, until))

    def count_ahead(self, data: bytes, deadline: float) -> int:
        request = read("CountAheadRequest", data).request
        return self._first(request, deadline, lambda route, until: count_ahead(route, data, until))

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
            routes = {frozenset(entry.route.addresses()): entry.route for entry in entries}.values()
            for route in routes:
                writes.require_every_replica(route.shards)
            reports = [writes.apply(route.shards, records, deadline) for route in routes]
        return max(reports, key=lambda report: len(report.rejected))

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

    def _first(self, request: bytes, deadline: float, ask: Callable[[Route, float], Result]) -> Result:
        with self._entries() as entries:
            rest, errors = order(entries, request), []
            while rest:
                try:
                    return ask(rest[0].route, _end_of_turn(rest[1:], deadline))
                except ServiceError as error:
                    errors.append(error)
                    rest = _still_worth_trying(rest[1:], error, deadline)
            raise errors[0]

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


def _spread(entries: list[Entry], requests: Sequence[bytes], deadline: float) -> list[Outcome]:
    """A request that no route answers fails with its first route's error."""
    outcomes: dict[int, Outcome] = {}
    untried = {at: order(entries, data) for at, data in enumerate(requests)}
    while untried:
        route = next(iter(untried.values()))[0].route
        group = [at for at, rest in untried.items() if rest[0].route is route]
        until = max(_end_of_turn(untried[at][1:], deadline) for at in group)
        _routed.add(len(group), {"route": route.name})
        try:
            answers = route.search([requests[at] for at in group], until)
        except ServiceError as error:
            answers = [error] * len(group)
        for at, answer in zip(group, answers, strict=True):
            if isinstance(answer, bytes) or at not in outcomes:
                outcomes[at] = answer
            rest = untried.pop(at)[1:]
            if isinstance(answer, ServiceError) and (rest := _still_worth_trying(rest, answer, deadline)):
                untried[at] = rest
    return [outcomes[at] for at in range(len(requests))]


def _end_of_turn(rest: list[Entry], deadline: float) -> float:
    """A route that hangs must leave time for the next. A tight deadline is worth more whole."""
    now = time.monotonic()
    if deadline - now > 2 * _SHORTEST_TURN_S and any(entry.route.is_whole() for entry in rest):
        return (now + deadline) / 2
    return deadline


def _still_worth_trying(rest: list[Entry], error: ServiceError, deadline: float) -> list[Entry]:
    if time.monotonic() >= deadline:
        return []
    if error.code is StatusCode.RESOURCE_EXHAUSTED:  # a busy route is still ready, so standbys stay out
        return [entry for entry in rest if standing(entry) == 0]
    return rest


def _line(entry: Entry, stats: ServerStats) -> RouteStats:
    route = entry.route
    problem = stats.problem or (None if route.has_caught_up else route.problem() or "catching up")
    return RouteStats(
        route.name, stats.model, entry.share, not problem, problem, stats.ads, stats.staleness_s
    )
