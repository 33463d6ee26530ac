"""A producer's trace, carried beside its record as text: `traceparent`, then any `tracestate`."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_HEADERS = ("traceparent", "tracestate")
_LONGEST = 600
_propagator = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("mirach")


def headers_of(span: trace.Span) -> dict[str, Any]:
    headers: dict[str, str] = {}
    _propagator.inject(headers, trace.set_span_in_context(span))
    return headers


def trace_in(headers: Iterable[tuple[str, bytes | None]]) -> str:
    """Empty unless the producer sampled it, so that other records cost nothing."""
    given = {name.lower(): value for name, value in headers}
    parent, state = (
        (given.get(name) or b"")[:_LONGEST].decode("ascii", "ignore").strip() for name in _HEADERS
    )
    return f"{parent} {state}".strip() if parent[-1:] in set("13579bdf") else ""


class Spans:
    """One span for each trace among a batch's records, from `began_ns` until `end`."""

    def __init__(self, name: str, topic: str, traces: Iterable[str], began_ns: int | None = None) -> None:
        self._spans = {}
        for text, count in Counter(filter(None, traces)).items():
            attributes: dict[str, Any] = {
                "messaging.system": "kafka",
                "messaging.operation.name": name,
                "messaging.operation.type": "process",
                "messaging.destination.name": topic,
                "messaging.batch.message_count": count,
            }
            parent = _propagator.extract(dict(zip(_HEADERS, text.split(" ", 1), strict=False)))
            self._spans[text] = _tracer.start_span(
                f"{name} {topic}", parent, trace.SpanKind.CONSUMER, attributes, start_time=began_ns
            )

    def onward(self) -> dict[str, str]:
        """For each trace, the text that makes its span here the parent of the next."""
        return {text: " ".join(headers_of(span).values()) for text, span in self._spans.items()}

    def end(self) -> None:
        now_ns = time.time_ns()
        for span in self._spans.values():
            span.end(now_ns)
