"""Exact, real-time ad retrieval."""

import importlib
from typing import TYPE_CHECKING, Any

from mirach_protocol.errors import InvalidRequest, InvalidSpec
from mirach_protocol.replies import ApplyReport, Explanation, Reason, Reply

if TYPE_CHECKING:
    from mirach.client import AsyncClient, Client
    from mirach.index import Index
    from mirach_protocol.wire.channels import Tls
    from mirach_protocol.wire.failures import ServiceError

__all__ = [
    "ApplyReport",
    "AsyncClient",
    "Client",
    "Explanation",
    "Index",
    "InvalidRequest",
    "InvalidSpec",
    "Reason",
    "Reply",
    "ServiceError",
    "Tls",
]

# A client needs no compiler, and an index no gRPC, so each is imported on first use.
_HOMES = {
    "AsyncClient": "mirach.client",
    "Client": "mirach.client",
    "Index": "mirach.index",
    "ServiceError": "mirach_protocol.wire.failures",
    "Tls": "mirach_protocol.wire.channels",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mirach' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
