"""The routes in force: taking a new list with its bundles, and retiring a route that has left it."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from mirach_node.routing.admission import admit, review
from mirach_node.routing.choice import Entry, Standing, standing
from mirach_node.routing.route import Route
from mirach_node.routing.settings import RouteSettings, read_routes
from mirach_node.routing.translation import Translator
from mirach_node.towers import Towers
from mirach_node.watching import Watcher, stamp
from mirach_protocol.errors import InvalidInput
from mirach_protocol.wire.channels import Tls

_INTERVAL_S = 0.1
_log = logging.getLogger("mirach.router")


class Routes:
    """A call puts a token in `calls` before it reads `entries`, and no route is closed under it."""

    def __init__(self, tls: Tls | None, open_towers: Callable[[Path], Towers], max_queued: int) -> None:
        self._tls, self._open_towers, self._max_queued = tls, open_towers, max_queued
        self.entries: list[Entry] = []
        self.unusable: dict[RouteSettings, str] = {}  # with why its bundle cannot be loaded
        self.calls: set[object] = set()
        self._bundles: dict[Path, tuple[object, Translator]] = {}  # with the stamp of each when it was loaded
        self._closing: dict[Route, set[object]] = {}  # with the calls that may still be using it
        self._watcher: Watcher | None = None
        self._lock, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._keep_tending, name="mirach-routes", daemon=True).start()

    @property
    def refused(self) -> str | None:
        return self._watcher.refused if self._watcher else None

    def follow(self, file: Path) -> None:
        """Raises if the file is bad now. Later faults are reported, and change nothing."""
        paths = [file]

        def take() -> None:
            settings = read_routes(file)
            paths[1:] = [each.model for each in settings if each.model]
            self.take(settings)

        self._watcher = Watcher(lambda: paths, take)
        take()
        self._watcher.start()

    def take(self, settings: Sequence[RouteSettings]) -> None:
        """A route whose share alone has changed keeps its connections. One thread at a time may call it."""
        faults = self._load({each.model for each in settings if each.model})
        unusable = {each: faults[each.model] for each in settings if each.model in faults}
        listed = list[Entry]()
        review([entry.route for entry in self.entries])
        with self._lock:
            known = {entry.route.identity: entry.route for entry in self.entries}
            with ExitStack() as opened:
                for each in (each for each in settings if each not in unusable):
                    translator = self._bundles[each.model][1] if each.model else None
                    route = known.pop((each.name, each.shards, translator and translator.model), None)
                    if route is None:
                        route = Route(each.name, each.shards, translator, self._tls)
                        opened.callback(route.close)
                    listed.append(Entry(route, each.share))
                opened.pop_all()
            self.entries = listed + [Entry(route, 0, is_listed=False) for route in known.values()]
            reported, self.unusable = self.unusable, unusable
        for each, problem in unusable.items() - reported.items():
            _log.error("route %s is not used: %s", each.name, problem)

    def close(self) -> None:
        self._closed.set()
        if self._watcher:
            self._watcher.stop()
        with self._lock:
            for route in (*(entry.route for entry in self.entries), *self._closing):
                route.close()

    def _load(self, folders: set[Path]) -> dict[Path, str]:
        """Returns why some cannot be used. A folder that goes bad keeps the model that it had."""
        self._bundles, faults = {at: self._bundles[at] for at in folders & self._bundles.keys()}, {}
        for folder in folders:
            now, known = stamp(folder), self._bundles.get(folder)
            try:
                if not known or known[0] != now:
                    self._bundles[folder] = now, Translator(self._open_towers(folder), self._max_queued)
            except (InvalidInput, OSError, ModuleNotFoundError) as error:
                cause = str(error)
                if known:
                    _log.error("keeping %s: %s", known[1].model, cause)
                else:
                    faults[folder] = cause
        return faults

    def _keep_tending(self) -> None:
        while not self._closed.wait(_INTERVAL_S):
            admit([entry.route for entry in self.entries])
            with self._lock:
                self._retire()

    def _retire(self) -> None:
        """An unlisted route goes once a listed one is ready, or once it is down and another is not."""
        best = min(map(standing, self.entries), default=Standing.DOWN)
        leaving = [
            entry
            for entry in self.entries
            if not entry.is_listed and (best < Standing.UNLISTED or best < standing(entry) == Standing.DOWN)
        ]
        if leaving:
            self.entries = [entry for entry in self.entries if entry not in leaving]
        for entry in leaving:
            self._closing[entry.route] = self.calls.copy()
            _log.info("route %s is retired", entry.route.name)
        for route in [route for route, calls in self._closing.items() if calls.isdisjoint(self.calls.copy())]:
            del self._closing[route]
            route.close()
