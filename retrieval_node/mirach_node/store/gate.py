"""Many searches or one write at a time. Neither side can starve the other."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Result = TypeVar("Result")


class Gate:
    """`with gate:` reads. Writers must take turns among themselves."""

    def __init__(self, before_reopening: Callable[[], None]) -> None:
        self._before_reopening = before_reopening
        self._mutex = threading.Lock()
        self._changed = threading.Condition(self._mutex)
        self._readers = 0
        self._queued = 0  # readers that came while closed; they get in before the next write
        self._openings = 0
        self._closed = False

    def __enter__(self) -> None:
        with self._mutex:
            if not self._closed:
                self._readers += 1
                return
            self._queued, opening = self._queued + 1, self._openings
            try:
                self._changed.wait_for(lambda: self._openings != opening)
            except BaseException:
                self._queued -= self._openings == opening
                self._readers -= self._openings != opening
                self._changed.notify_all()
                raise

    def __exit__(self, *_: object) -> None:
        with self._mutex:
            self._readers -= 1
            if self._closed and not self._readers:
                self._changed.notify_all()

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            self._close()
            yield
        finally:
            self._reopen()

    def aside(self, work: Callable[[], Result]) -> Result:
        """Lets searches run while the writer does something slow that only reads, such as copying to grow."""
        if not self._closed:
            return work()
        self._reopen()
        try:
            return work()
        finally:
            self._close()

    def _close(self) -> None:
        with self._mutex:
            self._closed = True
            self._changed.wait_for(lambda: not self._readers)

    def _reopen(self) -> None:
        try:
            if not self._readers:  # there are some only if `_close` was interrupted
                self._before_reopening()
        finally:
            with self._mutex:
                self._closed, self._openings = False, self._openings + 1
                self._readers, self._queued = self._readers + self._queued, 0
                self._changed.notify_all()
