"""A front process: it does a node's gRPC, checking and batching, and leaves only passes to the node."""

import gc
import os
import signal
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from grpc import StatusCode

from mirach_node.search.questions import Asked, Checker
from mirach_node.serving.searches import Searches
from mirach_node.serving.server import Listener, Server
from mirach_node.serving.starting import LOADING, Phase, require_ready
from mirach_protocol import telemetry
from mirach_protocol.replies import ApplyReport, Explanation, KnownAd, Reply, ServerStats
from mirach_protocol.requests import Request, parse_request
from mirach_protocol.spec import Spec
from mirach_protocol.wire.replies import Outcome

# A pipe to the node for each of these calls, so that a slow one holds up only its own kind.
CALLS = ("answer", "poll", "explain", "count_ahead", "locate", "stats", "apply")
_POLL_INTERVAL_S = 0.02


class State(NamedTuple):
    """The node's answer to a poll."""

    problem: str | None
    phase: Phase
    staleness_s: float | None
    stopping: bool
    spec: Spec | None  # when it has changed


class Front:
    """An `Answerer`, and the `Readings` that go to the node's meters with each poll."""

    def __init__(self, pipes: dict[str, Connection], spec: Spec, max_queued: int) -> None:
        self._pipes = {name: (pipe, threading.Lock()) for name, pipe in pipes.items()}
        self._checker, self._searches = (
            Checker(spec),
            Searches(self._check, self._answer, self._staleness_s, self, max_queued),
        )
        self._readings: list[tuple] = []
        self._polled = State(LOADING, Phase.LOADING, None, False, None), time.monotonic()
        self._check(parse_request({"k": 1, "experts": {"values": [[1.0] * spec.dim]}}))  # loads its kernel

    def poll(self) -> State:
        readings, self._readings = self._readings, []
        asked_at = time.monotonic()
        state = self._ask("poll", readings, self._searches.batcher.queued)
        if state.spec:
            self._checker = Checker(state.spec)
        self._polled = state, asked_at
        return state

    def call(self, method: str, code: StatusCode, duration_s: float) -> None:
        self._readings.append(("call", method, code, duration_s))

    def kernel_pass(self, size: int, wait_s: float, duration_s: float, eligible: int) -> None:
        self._readings.append(("kernel_pass", size, wait_s, duration_s, eligible))

    def problem(self) -> str | None:
        return self._polled[0].problem

    def search(self, requests: Sequence[bytes], deadline: float) -> list[Outcome]:
        require_ready(self.problem, self._phase, deadline)
        return self._searches.run(requests, deadline)

    def explain(self, data: bytes, deadline: float) -> Explanation:
        return self._ask("explain", data, deadline)

    def count_ahead(self, data: bytes, deadline: float) -> int:
        return self._ask("count_ahead", data, deadline)

    def locate(self, ad_ids: list[int], deadline: float) -> list[KnownAd]:
        return self._ask("locate", ad_ids, deadline)

    def stats(self, deadline: float) -> ServerStats:
        return self._ask("stats", deadline)

    def apply(self, records: list[Any], deadline: float) -> ApplyReport:
        return self._ask("apply", records, deadline)

    def close(self) -> None:
        self.poll()

    def _phase(self) -> Phase:
        return self._polled[0].phase

    def _staleness_s(self) -> float | None:
        state, asked_at = self._polled
        return None if state.staleness_s is None else state.staleness_s + time.monotonic() - asked_at

    def _check(self, request: Request) -> Asked:
        asked = self._checker.check(request)
        for path in request.paths:  # now packed and rounded, so the node need not unpickle them
            if not path.user:  # what is withheld decides what the towers may use
                path.attributes, path.experts = {}, None  # type: ignore[assignment]
        return asked

    def _answer(self, requests: list[Asked]) -> list[Reply]:
        return self._ask("answer", requests)

    def _ask(self, name: str, *arguments: Any) -> Any:
        pipe, lock = self._pipes[name]
        try:
            with lock:
                pipe.send(arguments)
                result = pipe.recv()
        except (EOFError, OSError):
            os._exit(1)  # the node has died; closing the port sends callers to another replica
        if isinstance(result, Exception):
            raise result
        return result


def run_front(pipes: dict[str, Connection], spec: Spec, listener: Listener) -> None:
    """Until the node says to stop. A signal to the whole process group is the node's to handle."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    os.environ["OTEL_METRICS_EXPORTER"] = "none"
    with telemetry.start("mirach-node"):
        front, stopping = Front(pipes, spec, listener.max_queued), threading.Event()

        def keep_polling() -> None:
            while True:
                if front.poll().stopping:
                    stopping.set()
                time.sleep(_POLL_INTERVAL_S)

        gc.freeze()  # a full collection would walk the compiler's many objects
        with Server(front, front, listener):
            threading.Thread(target=keep_polling, name="mirach-poll", daemon=True).start()
            stopping.wait()
