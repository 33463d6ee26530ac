"""One call to each shard at once. A failed replica is replaced at once, and a slow one is raced."""

import time
from collections.abc import Sequence
from math import inf
from queue import Empty, SimpleQueue
from typing import Any

import grpc
from grpc import StatusCode
from opentelemetry import metrics
from opentelemetry.trace import SpanKind

from mirach_node.routing.replicas import Replica, Replicas
from mirach_protocol.errors import InvalidRequest
from mirach_protocol.telemetry import spans
from mirach_protocol.wire.failures import ServiceError, failure

Answer = bytes | InvalidRequest | ServiceError
_repeats = metrics.get_meter("mirach").create_counter(
    "mirach.router.repeats", "{call}", "Calls sent to a second replica, by cause"
)


def ask(shards: Sequence[Replicas], method: str, data: bytes, deadline: float) -> list[Answer]:
    """Only for calls that are safe to repeat."""
    finished: SimpleQueue[tuple[_Errand, grpc.Future]] = SimpleQueue()
    errands = [_Errand(shard, method, data, deadline, finished) for shard in shards]
    while unsettled := [errand for errand in errands if errand.answer is None]:
        slowest = min(unsettled, key=lambda errand: errand.hedge_at)
        try:  # every call ends by the deadline
            wait_s = None if slowest.hedge_at == inf else max(slowest.hedge_at - time.monotonic(), 0)
            errand, call = finished.get(timeout=wait_s)
            errand.settle(call)
        except Empty:
            slowest.hedge()
    return [errand.answer for errand in errands]  # type: ignore[misc]


def start_call(replica: Replica, method: str, data: bytes, deadline: float) -> Any:
    span, headers = spans.start_client_span(method, replica.host, replica.port)
    call = replica.methods[method].future(data, timeout=deadline - time.monotonic(), metadata=headers)
    replica.calls.add(call)
    call.add_done_callback(replica.calls.discard)
    if span is not spans.NO_SPAN:
        call.add_done_callback(lambda _: spans.end_span(span, call.code(), SpanKind.CLIENT))
    return call


def answer_of(call: Any, replica: Replica) -> Answer:
    if (code := call.code()) is StatusCode.OK:
        return call.result()
    if code is StatusCode.INVALID_ARGUMENT:
        return failure(code, call.details())
    return ServiceError(code, f"{replica.address}: {call.details()}")


def _doubt(replica: Replica, timeout_s: float) -> ServiceError | None:
    """A last resort may answer before the router has learnt which shard it holds."""
    try:
        if not replica.is_identified:
            replica.identify(timeout_s)
    except grpc.RpcError as error:
        if replica.stated is None:  # one that is stopping ends its watch before its last answers
            return ServiceError(StatusCode.UNAVAILABLE, f"{replica.address}: {error.details()}")
    return ServiceError(StatusCode.UNAVAILABLE, replica.misfit) if replica.misfit else None


class _Errand:
    """Getting one shard's answer."""

    def __init__(
        self, shard: Replicas, method: str, data: bytes, deadline: float, finished: SimpleQueue
    ) -> None:
        self._shard, self._finished = shard, finished
        self._method, self._data, self._deadline = method, data, deadline
        self._tried: list[Replica] = []
        self._calls: dict[grpc.Future, tuple[Replica, float]] = {}
        self._first_failure: Answer | None = None
        self.answer: Answer | None = None
        self.hedge_at = inf
        if replica := shard.choose(()):
            self._send(replica)
        else:
            misfits = "; ".join(filter(None, (each.misfit for each in shard.current.values())))
            self.answer = ServiceError(
                StatusCode.UNAVAILABLE, misfits or f"no address for {', '.join(shard.names)}"
            )

    def hedge(self) -> None:
        replica = self._shard.choose(self._tried)
        if replica and replica.ready and self._shard.may_hedge():
            _repeats.add(1, {"cause": "slow"})
            self._send(replica)
        else:
            self.hedge_at = time.monotonic() + self._shard.hedge_delay_s(self._method)

    def settle(self, call: grpc.Future) -> None:
        if self.answer is not None:
            return
        replica, sent = self._calls.pop(call)
        answer, now = answer_of(call, replica), time.monotonic()
        if isinstance(answer, bytes) and not (replica.is_identified and replica.ready):
            answer = _doubt(replica, self._deadline - now) or answer
        if not isinstance(answer, ServiceError):
            replica.answered()
            if isinstance(answer, bytes):
                self._shard.observe(self._method, now - sent)
            for beaten, (slow, slow_sent) in self._calls.items():
                if slow_sent < sent:
                    slow.lagged(now - slow_sent)
                beaten.cancel()
            self.answer = answer
            return
        replica.lagged(now - sent)
        if answer.code is StatusCode.FAILED_PRECONDITION:
            replica.is_identified = False
        self._first_failure = self._first_failure or answer
        if now < self._deadline and (other := self._shard.choose(self._tried)):
            _repeats.add(1, {"cause": "failed"})
            self._send(other)
        elif not self._calls:
            self.answer = self._first_failure

    def _send(self, replica: Replica) -> None:
        now, call = time.monotonic(), start_call(replica, self._method, self._data, self._deadline)
        self._tried.append(replica)
        self._calls[call] = replica, now
        call.add_done_callback(lambda done: self._finished.put((self, done)))
        # A hedge needs time to be answered in.
        delay_s = min(self._shard.hedge_delay_s(self._method), max((self._deadline - now) / 2, 0))
        self.hedge_at = now + delay_s if len(self._tried) < len(self._shard.current) else inf
