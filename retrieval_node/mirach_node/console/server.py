"""The console's HTTP server. It logs no requests, since they hold users' attributes."""

import ipaddress
import re
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from typing import Any

import msgspec
from grpc import StatusCode

from mirach_node.console import views
from mirach_node.serving.meters import Meters
from mirach_node.serving.node import Node
from mirach_node.serving.web import WebServer
from mirach_protocol.wire.failures import status_of

MAX_BODY_BYTES = 4 << 20
_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Console(WebServer):
    def __init__(self, node: Node, meters: Meters, host: str, port: int) -> None:
        self.node, self.meters, self.host = node, meters, host
        super().__init__("console", host, port, _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: Console
    timeout = 10

    def do_GET(self) -> None:
        node, path = self.server.node, self.path.partition("?")[0]
        if not self._is_admitted(is_page=path == "/"):
            return
        if path in _FILES:
            name, kind = _FILES[path]
            self._send(HTTPStatus.OK, kind, files(__package__).joinpath(name).read_bytes())
        elif path == "/status":
            self._answer(lambda: views.status(node, self.server.meters))
        elif path == "/schema":
            self._answer(lambda: views.schema(node.shard))
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "no such page")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not self._is_admitted():
            return
        if self.path != "/trial":
            self._refuse(HTTPStatus.NOT_FOUND, "no such page")
        elif self.headers.get_content_type() != "application/json":  # which no other site can send unasked
            self._refuse(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "expected application/json")
        elif not re.fullmatch(r"[0-9]{1,12}", length) or int(length) > MAX_BODY_BYTES:
            self._refuse(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"expected a length of at most {MAX_BODY_BYTES >> 20} MiB",
            )
        else:
            body = self.rfile.read(int(length))
            self._answer(lambda: views.trial(self.server.node, body))

    def log_message(self, format: str, *arguments: Any) -> None:
        pass

    def _is_admitted(self, is_page: bool = False) -> bool:
        """Another site may link to the page, and may ask for nothing else."""
        host, site = self.headers.get("Host", ""), self.headers.get("Sec-Fetch-Site", "none")
        is_own = self.headers.get("Origin", f"http://{host}") == f"http://{host}" and site in (
            "none",
            "same-origin",
        )
        if not self._is_our_name(re.sub(r":\d+$", "", host).strip("[]").lower()):
            self._refuse(
                HTTPStatus.FORBIDDEN, "open the console by its IP address, localhost or --console-host"
            )
        elif not (is_own or is_page):
            self._refuse(HTTPStatus.FORBIDDEN, "requests from other sites are refused")
        else:
            return True
        return False

    def _is_our_name(self, name: str) -> bool:
        """Any other name could be a stranger's, pointed at this address to get round the browser's rules."""
        try:
            return name in ("localhost", self.server.host.lower()) or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    def _answer(self, view: Callable[[], object]) -> None:
        try:
            body = msgspec.json.encode(view())
        except Exception as error:
            code, text = status_of(error)
            is_invalid = code is StatusCode.INVALID_ARGUMENT
            self._refuse(HTTPStatus.BAD_REQUEST if is_invalid else HTTPStatus.SERVICE_UNAVAILABLE, text)
        else:
            self._send(HTTPStatus.OK, "application/json", body)

    def _refuse(self, status: HTTPStatus, text: str) -> None:
        self._send(status, "text/plain", text.encode(errors="replace"))

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
