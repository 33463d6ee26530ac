"""What both clients hold: a channel, and the attempts, spans and errors of a call on it."""

import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc
from grpc import StatusCode
from opentelemetry.trace import SpanKind

from mirach_protocol.telemetry import spans
from mirach_protocol.wire.channels import Tls, open_channel, split_address, unary_methods
from mirach_protocol.wire.failures import REPLICA_GONE, failure

DEFAULT_TIMEOUT_S = 60.0
_READ_ATTEMPTS = 3
_FIRST_WAIT_S, _PAUSE_S = 5.0, 0.05
# gRPC's own words, for a call that it never sent. A router's report on a shard begins otherwise.
_PORT_CLOSED = re.compile(r"(failed to connect to all|connections to all backends).*refused", re.IGNORECASE)


class Connection:
    def __init__(self, address: str, tls: Tls | None, timeout_s: float, api: Any) -> None:
        self.host, self.port = split_address(address)
        self.channel = open_channel(address, tls, api)
        self.methods, self._timeout_s = vars(unary_methods(self.channel)), timeout_s
        self.waits_until: float | None = None  # for a first connection

    def deadline(self, timeout_s: float | None) -> float:
        return time.monotonic() + (self._timeout_s if timeout_s is None else timeout_s)

    def attempts(self, method: str, deadline: float) -> Iterator["Attempt"]:
        """A read is safe to repeat, and each attempt goes to the host's next address."""
        if self.waits_until is None:
            self.waits_until = time.monotonic() + _FIRST_WAIT_S
        left = 1 if method == "Apply" else _READ_ATTEMPTS
        while left:
            yield (attempt := Attempt(self, method, deadline, is_last=left == 1))
            left -= not attempt.pause_s


class Attempt:
    """Inside `with`, `start` makes the call. The block ends quietly if another attempt should follow.

    The caller first sleeps for `pause_s`, which is set while a new client waits for its server to listen.
    """

    def __init__(self, connection: Connection, method: str, deadline: float, is_last: bool) -> None:
        self._method, self._deadline, self._is_last = connection.methods[method], deadline, is_last
        self._connection, self.pause_s = connection, 0.0
        self._span, self._headers = spans.start_client_span(method, connection.host, connection.port)

    def start(self, data: bytes, meanwhile: Callable[[], object] | None = None) -> Any:
        """`meanwhile` is for a blocking channel alone."""
        timeout_s = self._deadline - time.monotonic()
        if meanwhile is None:
            return self._method(data, timeout=timeout_s, metadata=self._headers)
        answer = self._method.future(data, timeout=timeout_s, metadata=self._headers)
        meanwhile()
        return answer.result()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: Any, traceback: object) -> bool:
        refused = isinstance(error, grpc.RpcError)
        if self._span is not spans.NO_SPAN:
            code = error.code() if refused else StatusCode.CANCELLED if error else StatusCode.OK
            spans.end_span(self._span, code, SpanKind.CLIENT)
        if not (refused and _PORT_CLOSED.match(error.details() or "")):
            self._connection.waits_until = 0.0
        elif time.monotonic() + 2 * _PAUSE_S < min(self._connection.waits_until or 0.0, self._deadline):
            self.pause_s = _PAUSE_S
            return True
        if refused and (self._is_last or error.code() not in REPLICA_GONE):
            raise failure(error.code(), error.details()) from None
        return refused
