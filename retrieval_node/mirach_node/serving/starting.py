"""A call that finds a node starting may wait for it, as a script that has just launched one expects."""

import threading
import time
from collections.abc import Callable
from enum import Enum, auto

from grpc import StatusCode

from mirach_protocol.wire.failures import ServiceError

LOADING = "starting: loading ads and warming kernels"
_SPARE_S = 1.0  # of a caller's time, for the answer
_CATCHING_UP_S = 10.0  # that phase lasts for as long as Kafka or the indexers are away
_waiting_callers = threading.Semaphore(16)


class Phase(Enum):
    LOADING = auto()
    CATCHING_UP = auto()  # for the first time
    STARTED = auto()


def require_ready(problem: Callable[[], str | None], phase: Callable[[], Phase], deadline: float) -> None:
    if problem() is None:
        return
    if _waiting_callers.acquire(blocking=False):
        _wait_out(Phase.LOADING, phase, deadline - _SPARE_S)
        _wait_out(Phase.CATCHING_UP, phase, min(deadline - _SPARE_S, time.monotonic() + _CATCHING_UP_S))
        _waiting_callers.release()
    if text := problem():
        raise ServiceError(StatusCode.UNAVAILABLE, text)


def _wait_out(passing: Phase, phase: Callable[[], Phase], until: float) -> None:
    while phase() is passing and time.monotonic() < until:
        time.sleep(0.02)
