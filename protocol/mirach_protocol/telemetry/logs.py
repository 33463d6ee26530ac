"""One JSON object a line, with the current trace's ids and whatever the caller passed as `extra`."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from opentelemetry import trace

from mirach_protocol.scalars import to_choice

_LEVELS = ("debug", "info", "warning", "error")
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_OUR_LOGGERS = ("mirach", "mirach_protocol", "mirach_features", "mirach_indexer", "mirach_node")


class _Formatter(logging.Formatter):
    def __init__(self, service_name: str) -> None:
        super().__init__()
        self._service_name = service_name

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service_name,
            "message": record.getMessage(),
        }
        line |= {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if (span := trace.get_current_span().get_span_context()).is_valid:
            line |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
        if record.exc_info:
            line["stack"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


@contextmanager
def json_logs(service_name: str) -> Iterator[None]:
    """MIRACH_LOG_LEVEL is for our own loggers. Libraries log only warnings and errors."""
    level = to_choice(os.environ.get("MIRACH_LOG_LEVEL") or "info", "MIRACH_LOG_LEVEL", _LEVELS)
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(os.environ.get("OTEL_SERVICE_NAME") or service_name))
    for name in _OUR_LOGGERS:
        logging.getLogger(name).setLevel(level.upper())
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
