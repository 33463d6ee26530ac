"""Exact, real-time ad retrieval."""

import importlib
from typing import TYPE_CHECKING, Any

from mirach_protocol.errors import InvalidRequest, InvalidSpec
from mirach_protocol.replies import ApplyReport, Explanation, Reason, Reply

if TYPE_CHECKING:
    from mirach.index import Index

__all__ = ["ApplyReport", "Explanation", "Index", "InvalidRequest", "InvalidSpec", "Reason", "Reply"]

# A client needs no compiler, and an index no gRPC, so each is imported on first use.
_HOMES = {"Index": "mirach.index"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mirach' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
