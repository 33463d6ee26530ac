"""Health and stats over plain HTTP: Kubernetes cannot probe a gRPC port that has TLS."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

import msgspec

from mirach_node.serving.answerer import Answerer
from mirach_node.serving.web import WebServer
from mirach_protocol.spec import Spec

_STATS_TIMEOUT_S = 1.0


def status_server(
    answerer: Answerer, host: str, port: int | None, spec: Callable[[], Spec] | None = None
) -> AbstractContextManager:
    """`spec` is a node's. Its count of names shows when the node has learnt a new attribute."""

    def stats() -> dict[str, Any]:
        found = msgspec.structs.asdict(answerer.stats(time.monotonic() + _STATS_TIMEOUT_S))
        return found | ({"names": len(spec().attributes) + len(spec().labels)} if spec else {})

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            if self.path == "/status":
                self._send(HTTPStatus.OK, stats())
            elif self.path == "/ready" and (problem := answerer.problem()):
                self._send(HTTPStatus.SERVICE_UNAVAILABLE, problem)
            elif self.path in ("/ready", "/live"):
                self._send(HTTPStatus.OK, "ok")
            else:
                self._send(HTTPStatus.NOT_FOUND, "expected /live, /ready or /status")

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

        def _send(self, status: HTTPStatus, content: object) -> None:
            body = msgspec.json.encode(content)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

    return nullcontext() if port is None else WebServer("status", host, port, Handler)
