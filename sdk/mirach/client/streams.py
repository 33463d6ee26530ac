"""Open streams for a busy client's searches, since starting a call costs more than a small search does.

A stream carries one search at a time, and lasts about a second, so that load still spreads over replicas.
Whatever goes wrong with one, the search is sent again as a plain call, which reports its own errors.
"""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from typing import Any

import grpc
from grpc import StatusCode
from opentelemetry.trace import SpanKind

from mirach.client.connection import Connection
from mirach_protocol.errors import InvalidRequest
from mirach_protocol.telemetry import spans
from mirach_protocol.wire.failures import ServiceError
from mirach_protocol.wire.replies import Outcome, decode_results
from mirach_protocol.wire.schema import SERVICE, raw

_MOST_STREAMS = 8
_OPENING_S, _REUSE_S, _LIFE_S = 0.005, 1.0, 5.0
_BUSY_S = 0.1  # a client with longer gaps between searches opens none
_LARGEST_BYTES = 48 << 10  # within HTTP/2's least window, so that sending never blocks


class Streams:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._method = connection.channel.stream_stream(f"/{SERVICE}/SearchStream", _registered_method=True)
        self._idle: deque[_Stream] = deque()
        self._opened: deque[float] = deque([-inf] * _MOST_STREAMS, _MOST_STREAMS)
        self._last_plain_search = -inf

    def search(self, data: bytes, deadline: float) -> bytes | None:
        """None if the search must go as a plain call."""
        now = time.monotonic()
        if len(data) > _LARGEST_BYTES or now >= deadline or not (stream := self._take(now)):
            return None
        span, headers = spans.start_client_span("SearchStream", self._connection.host, self._connection.port)
        batch = raw.SearchBatch(requests=(data,), timeout_s=deadline - now)
        for name, value in headers:
            batch.trace_context.add(key=name, value=value)
        outcome = stream.exchange(batch.SerializeToString(), deadline)
        code = StatusCode.INVALID_ARGUMENT if isinstance(outcome, InvalidRequest) else StatusCode.OK
        code = outcome.code if isinstance(outcome, ServiceError) else code
        spans.end_span(span, code, SpanKind.CLIENT)
        if code is StatusCode.UNAVAILABLE:
            return None
        if stream.is_usable(now):
            self._idle.append(stream)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def note_plain_search(self) -> None:
        now, previous = time.monotonic(), self._last_plain_search
        self._last_plain_search = now
        oldest, latest = self._opened[0], self._opened[-1]
        if now - previous < _BUSY_S and now - oldest > _REUSE_S and now - latest > _OPENING_S:
            self._opened.append(now)
            _Stream(self._method, self._idle)

    def _take(self, now: float) -> "_Stream | None":
        with suppress(IndexError):
            while not (stream := self._idle.pop()).is_usable(now):
                pass
            return stream
        return None


class _Stream:
    """gRPC runs `_messages` on a thread of its own, which between messages watches the deadline."""

    def __init__(self, method: Any, idle: "deque[_Stream]") -> None:
        self._outgoing: SimpleQueue[Any] = SimpleQueue()
        self._retires = time.monotonic() + _REUSE_S
        self._deadline = inf  # of the search in flight
        self._call = method(self._messages(idle), timeout=_LIFE_S)
        self._outgoing.put(None)

    def is_usable(self, now: float) -> bool:
        return now < self._retires

    def exchange(self, batch: bytes, deadline: float) -> Outcome:
        self._deadline = deadline
        self._outgoing.put(batch)
        try:
            return decode_results(next(self._call))[0]
        except (grpc.RpcError, StopIteration, ValueError):
            self._retires = -inf
            if time.monotonic() >= deadline:
                return ServiceError(StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded")
            return ServiceError(StatusCode.UNAVAILABLE, "the stream ended")
        finally:
            self._deadline = inf

    def _messages(self, idle: "deque[_Stream]") -> Iterator[bytes]:
        self._outgoing.get()  # until the call is known
        yield b""  # an empty batch: no search waits on a stream that has yet to connect
        try:
            next(self._call)
        except (grpc.RpcError, StopIteration, ValueError):
            return
        idle.append(self)
        ends = self._retires + _BUSY_S
        while (now := time.monotonic()) < self._deadline:
            if now >= ends and self._deadline == inf:
                return
            with suppress(Empty):
                yield self._outgoing.get(timeout=max(min(self._deadline - now, _BUSY_S), 0))
        self._retires = -inf
        self._call.cancel()
