"""Spans of gRPC calls, by OpenTelemetry's conventions. They hold no error text, which may quote a user."""

from collections.abc import Mapping

from grpc import StatusCode
from opentelemetry import propagate, trace
from opentelemetry.trace import Span, SpanKind

from mirach_protocol.wire.schema import SERVICE

Headers = tuple[tuple[str, str], ...]
NO_SPAN = trace.INVALID_SPAN
tracer = trace.get_tracer("mirach")
exported = True  # False where the SDK was started for metrics alone
_SERVER_FAULTS = {"UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"}


def is_tracing() -> bool:
    return exported and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def call_attributes(method: str) -> dict[str, str]:
    return {"rpc.system.name": "grpc", "rpc.method": f"{SERVICE}/{method}"}


def status_attributes(code: StatusCode, kind: SpanKind) -> dict[str, str]:
    is_error = code is not StatusCode.OK if kind is SpanKind.CLIENT else code.name in _SERVER_FAULTS
    return {"rpc.response.status_code": code.name} | ({"error.type": code.name} if is_error else {})


def start_server_span(method: str, headers: Mapping[str, str]) -> Span:
    parent = propagate.extract(headers)
    return tracer.start_span(f"{SERVICE}/{method}", parent, SpanKind.SERVER, call_attributes(method))


def start_client_span(method: str, host: str, port: int) -> tuple[Span, Headers]:
    """The span, and the headers that carry it to the server."""
    if not is_tracing():
        return NO_SPAN, ()
    attributes: dict = call_attributes(method) | {"server.address": host, "server.port": port}
    span = tracer.start_span(f"{SERVICE}/{method}", kind=SpanKind.CLIENT, attributes=attributes)
    headers: dict[str, str] = {}
    propagate.inject(headers, trace.set_span_in_context(span))
    return span, tuple(headers.items())


def end_span(span: Span, code: StatusCode, kind: SpanKind) -> None:
    if span.is_recording():
        span.set_attributes(attributes := status_attributes(code, kind))
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)
    span.end()
