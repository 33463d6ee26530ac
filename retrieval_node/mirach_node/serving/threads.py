"""Threads for gRPC's calls. The one that finished last goes next, since its stack and buffers are warm.

ThreadPoolExecutor takes its threads in turn, so after one burst every call would start cold.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from typing import Any


class CallThreads(Executor):
    """It never queues: the server's limit on concurrent calls bounds it."""

    def __init__(self) -> None:
        self._idle: deque[SimpleQueue] = deque()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=self._work, args=(inbox,), name="mirach-call", daemon=True).start()
        future: Future = Future()
        inbox.put((future, function, arguments))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        while self._idle:
            self._idle.pop().put(None)

    def _work(self, inbox: SimpleQueue) -> None:
        while self._run(inbox.get()):
            self._idle.append(inbox)

    def _run(self, task: tuple[Future, Callable[..., Any], tuple] | None) -> bool:
        if task is None:
            return False
        future, function, arguments = task
        try:
            function(*arguments)
        finally:
            future.set_result(None)  # gRPC only counts the calls that have ended
        return True
