"""Following a settings file, and the bundles that it names, while a server runs."""

import logging
import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from mirach_protocol.errors import InvalidInput

_INTERVAL_S = 0.1
_log = logging.getLogger("mirach.server")


def stamp(path: Path) -> tuple | None:
    """Changes whenever a file, or any file in a folder, does. It follows links, as Kubernetes swaps one."""
    try:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        return tuple((each.st_ino, each.st_size, each.st_ctime_ns) for each in map(os.stat, files))
    except OSError:
        return None


class Watcher:
    """Calls `take` after each change to `paths()`, once they have stood still, since editors write in steps.

    `refused` says why the latest change was not taken.
    """

    def __init__(self, paths: Callable[[], Iterable[Path]], take: Callable[[], None]) -> None:
        self._paths, self._take, self._closed = paths, take, threading.Event()
        self._taken = self._stamps()
        self.refused: str | None = None

    def start(self) -> None:
        """Changes since it was made count too."""
        threading.Thread(target=self._watch, name="mirach-files", daemon=True).start()

    def stop(self) -> None:
        self._closed.set()

    def _stamps(self) -> dict[Path, tuple | None]:
        return {path: stamp(path) for path in self._paths()}

    def _watch(self) -> None:
        seen = self._taken
        while not self._closed.wait(_INTERVAL_S):
            before, seen = seen, self._stamps()
            if before == seen != self._taken:
                self._taken = seen
                self._try()

    def _try(self) -> None:
        try:
            self._take()
            self.refused = None
        except Exception as error:  # whatever it is, serving goes on, and so must watching
            known = isinstance(error, InvalidInput | OSError | ImportError)
            before, self.refused = self.refused, str(error) if known else repr(error)
            if self.refused != before:
                _log.error("a change was refused, and serving goes on as before: %s", self.refused)
