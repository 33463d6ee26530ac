"""Gives each request whole to one route, and to the next if that one cannot answer."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from grpc import StatusCode

from mirach_node.routing.choice import Entry, Standing, order, standing
from mirach_node.routing.route import Route
from mirach_protocol.wire.failures import ServiceError

Result = TypeVar("Result")
_SHORTEST_TURN_S = 0.5


def ask_in_turn(
    entries: list[Entry],
    requests: Sequence[bytes],
    deadline: float,
    ask: Callable[[Route, list[bytes], float], Sequence[Result | Exception]],
) -> list[Result | Exception]:
    """A request that no route answers fails with its first route's error."""
    outcomes: dict[int, Any] = {}
    untried = {at: order(entries, data) for at, data in enumerate(requests)}
    while untried:
        route = next(iter(untried.values()))[0].route
        group = [at for at, rest in untried.items() if rest[0].route is route]
        until = max(_end_of_turn(untried[at][1:], deadline) for at in group)
        try:
            answers = ask(route, [requests[at] for at in group], until)
        except ServiceError as error:
            answers = [error] * len(group)
        for at, answer in zip(group, answers, strict=True):
            if at not in outcomes or not isinstance(answer, Exception):
                outcomes[at] = answer
            rest = untried.pop(at)[1:]
            if isinstance(answer, ServiceError):
                route.has_timed_out |= answer.code is StatusCode.DEADLINE_EXCEEDED
                if rest := _still_worth_trying(rest, answer, deadline):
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
        return [entry for entry in rest if standing(entry) is Standing.SHARING]
    return rest
