"""Which routes have caught up. A node may be ready while a minute behind, and still hold paused ads."""

import logging

from mirach_node.routing.route import Route

_CAUGHT_UP_S = 2.0  # behind the freshest route; a feed's staleness swings by its heartbeat
_log = logging.getLogger("mirach.router")


def admit(routes: list[Route]) -> None:
    """Called often. It asks nothing of the nodes while all is well."""
    whole = [route for route in routes if route.is_whole()]
    for route in routes:
        has_timed_out, route.has_timed_out = route.has_timed_out, False
        if route not in whole:
            route.has_caught_up = False
        elif has_timed_out and route.has_caught_up and len(whole) > 1 and not route.answers():
            _set_aside(route, "it does not answer")
    if waiting := [route for route in whole if not route.has_caught_up]:
        for route in _fresh(whole).intersection(waiting):
            route.has_caught_up = True
            _log.info("route %s is ready", route.name)


def review(routes: list[Route]) -> None:
    """Called before traffic moves, since a route may have fallen behind after it was admitted."""
    whole = [route for route in routes if route.is_whole()]
    if fresh := _fresh(whole):
        for route in whole:
            if route.has_caught_up and route not in fresh:
                _set_aside(route, "it has fallen behind")


def _fresh(whole: list[Route]) -> set[Route]:
    staleness_s = {route: route.staleness_s() if len(whole) > 1 else 0 for route in whole}
    return {route for route in whole if staleness_s[route] < min(staleness_s.values()) + _CAUGHT_UP_S}


def _set_aside(route: Route, cause: str) -> None:
    route.has_caught_up = False
    _log.warning("route %s is a last resort, as %s", route.name, cause)
