"""A small HTTP server, with a thread for each of a few connections."""

import logging
import socket
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

from mirach_node.serving.server import free_port
from mirach_protocol.wire.channels import join_address

_MAX_CONNECTIONS = 32
_log = logging.getLogger("mirach.web")


class WebServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = _MAX_CONNECTIONS

    def __init__(self, name: str, host: str, port: int, handler: type[BaseHTTPRequestHandler]) -> None:
        self._name, self._places = name, threading.Semaphore(_MAX_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, free_port(host, port)), handler)
        self.url = f"http://{join_address(host, self.server_address[1])}/"

    def __enter__(self) -> Self:
        name = f"mirach-{self._name}"
        threading.Thread(target=self.serve_forever, args=(0.05,), name=name, daemon=True).start()
        _log.info(self._name, extra={"url": self.url})
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        super().process_request_thread(request, client_address)
        self._places.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        _log.debug("a %s connection broke", self._name)
