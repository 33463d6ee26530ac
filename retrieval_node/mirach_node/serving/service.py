"""The methods of mirach.v1.Retrieval: bytes in and out, each call timed, traced and given its status."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import grpc
from grpc import ServicerContext, StatusCode
from opentelemetry import trace

from mirach_node.serving.answerer import Answerer
from mirach_node.serving.meters import Readings
from mirach_protocol.errors import InvalidRequest
from mirach_protocol.telemetry import spans
from mirach_protocol.wire import replies
from mirach_protocol.wire.batches import check_batch
from mirach_protocol.wire.documents import from_struct
from mirach_protocol.wire.failures import ServiceError, status_of
from mirach_protocol.wire.records import decode_record
from mirach_protocol.wire.requests import read
from mirach_protocol.wire.schema import MAX_LOCATED_ADS, raw

MAX_STREAMS = 512
_LONGEST_S = 3600.0  # stands for a call with no deadline
_log = logging.getLogger("mirach.server")


class _Call:
    """Its status, or that of each search in its batch."""

    codes: Sequence[StatusCode] = (StatusCode.OK,)

    def __init__(self, method: str, readings: Readings, headers: Mapping[str, Any] | None) -> None:
        self._method, self._readings, self.started = method, readings, time.monotonic()
        self._span = None if headers is None else spans.start_server_span(method, headers)
        self._current: AbstractContextManager = (
            nullcontext() if self._span is None else trace.use_span(self._span, False, False, False)
        )

    def __enter__(self) -> "_Call":
        self._current.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        duration_s, worst = time.monotonic() - self.started, StatusCode.OK
        for code in self.codes:
            self._readings.call(self._method, code, duration_s)
            if code is not StatusCode.OK:
                worst = code
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug("call", extra={"method": self._method, "status": worst.name, "duration_s": duration_s})
        self._current.__exit__(None, None, None)
        if self._span is not None:
            spans.end_span(self._span, worst, trace.SpanKind.SERVER)


class Service:
    def __init__(self, answerer: Answerer, readings: Readings, problem: Callable[[], str | None]) -> None:
        """`problem` is the server's readiness, which ends before the answerer's when it drains."""
        self._answerer, self._readings, self._problem = answerer, readings, problem
        self._tracing = spans.is_tracing()
        self._stream_places = threading.Semaphore(MAX_STREAMS)
        self._idle_streams: set[ServicerContext] = set()
        self._ending_streams = False

    def handlers(self) -> dict[str, grpc.RpcMethodHandler]:
        unary = {
            "Search": self._search,
            "Explain": self._explain,
            "CountAhead": self._count_ahead,
            "Locate": self._locate,
            "Stats": self._stats,
            "Apply": self._apply,
        }
        return {
            "SearchMany": grpc.unary_unary_rpc_method_handler(self._search_many),
            "SearchStream": grpc.stream_stream_rpc_method_handler(self._search_stream),
        } | {
            method: grpc.unary_unary_rpc_method_handler(functools.partial(self._unary, method, answer))
            for method, answer in unary.items()
        }

    def end_streams(self) -> None:
        """Each stream first answers the batch that it has read."""
        self._ending_streams = True
        for context in self._idle_streams.copy():
            context.cancel()

    def _unary(
        self, method: str, answer: Callable[[bytes, float], bytes], data: bytes, context: ServicerContext
    ) -> bytes:
        headers = dict(context.invocation_metadata()) if self._tracing else None
        with _Call(method, self._readings, headers) as call:
            try:
                return answer(data, call.started + min(context.time_remaining(), _LONGEST_S))
            except Exception as error:
                code, text = status_of(error)
                call.codes = (code,)
        context.abort(code, text)

    def _search(self, data: bytes, deadline: float) -> bytes:
        (outcome,) = self._answerer.search((data,), deadline)
        if isinstance(outcome, bytes):
            return outcome
        raise outcome

    def _search_many(self, data: bytes, context: ServicerContext) -> bytes:
        return self._batch("SearchMany", data, context)

    def _search_stream(self, batches: Iterator[bytes], context: ServicerContext) -> Iterator[bytes]:
        if not self._stream_places.acquire(blocking=False):
            context.abort(StatusCode.RESOURCE_EXHAUSTED, f"too many streams; the limit is {MAX_STREAMS}")
        try:
            while True:
                self._idle_streams.add(context)
                if self._ending_streams:
                    context.abort(StatusCode.UNAVAILABLE, "the server is stopping")
                if (data := next(batches, None)) is None:
                    return
                self._idle_streams.discard(context)
                yield self._batch("SearchStream", data, context)
        finally:
            self._idle_streams.discard(context)
            self._stream_places.release()

    def _batch(self, method: str, data: bytes, context: ServicerContext) -> bytes:
        """A batch that cannot be read fails its call. A stream outlives any other failure."""
        try:
            batch = read("SearchBatch", data)
            check_batch(requests := batch.requests[:])
        except InvalidRequest as error:
            self._readings.call(method, StatusCode.INVALID_ARGUMENT, 0.0)
            context.abort(*status_of(error))
        if not requests:
            return b""
        headers = None
        if self._tracing:
            headers = {entry.key: entry.value for entry in batch.trace_context} or dict(
                context.invocation_metadata()
            )
        with _Call(method, self._readings, headers) as call:
            timeout_s = min(context.time_remaining(), _LONGEST_S, batch.timeout_s or _LONGEST_S)
            try:
                outcomes = self._answerer.search(requests, call.started + timeout_s)
            except Exception as error:
                outcomes = [ServiceError(*(status := status_of(error)))] * len(requests)
                if method == "SearchMany":  # as its own status, so that the caller tries another replica
                    call.codes = [status[0]] * len(requests)
                    context.abort(*status)
            results = [each if isinstance(each, bytes) else status_of(each) for each in outcomes]
            call.codes = [StatusCode.OK if isinstance(each, bytes) else each[0] for each in results]
            return replies.encode_results(results)

    def _explain(self, data: bytes, deadline: float) -> bytes:
        explanation = self._answerer.explain(data, deadline)
        return replies.explanation_message(explanation).SerializeToString()

    def _count_ahead(self, data: bytes, deadline: float) -> bytes:
        count = self._answerer.count_ahead(data, deadline)
        return raw.CountAheadReply(count=count).SerializeToString()

    def _locate(self, data: bytes, deadline: float) -> bytes:
        if len(ad_ids := read("LocateRequest", data).ad_ids) > MAX_LOCATED_ADS:
            raise InvalidRequest(f"{len(ad_ids):,} ad_ids; the limit is {MAX_LOCATED_ADS:,}")
        return replies.encode_known_ads(self._answerer.locate(ad_ids[:], deadline))

    def _stats(self, data: bytes, deadline: float) -> bytes:
        stats = self._answerer.stats(deadline)
        stats.problem = stats.problem or self._problem()
        stats.ready = stats.problem is None
        return replies.encode_stats(stats)

    def _apply(self, data: bytes, deadline: float) -> bytes:
        message = read("ApplyRequest", data)
        if message.records and message.records_json:
            raise InvalidRequest("give records or records_json, not both")
        records = [*map(from_struct, message.records), *map(decode_record, message.records_json)]
        return replies.encode_report(self._answerer.apply(records, deadline))
