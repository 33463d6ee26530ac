"""How clients and routers connect, and the TLS files of both ends."""

import re
import ssl
from codecs import BOM_UTF8
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc

from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.wire.schema import SERVICE

DEFAULT_PORT = 7400
_File = str | PathLike[str] | None
_UNARY_METHODS = ("Search", "SearchMany", "Explain", "CountAhead", "Locate", "Stats", "Apply")
_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.lb_policy_name": "round_robin",
    "grpc.enable_http_proxy": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.service_config_disable_resolution": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,  # the default lets a restarted server idle for two minutes
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 5000,
}


@dataclass(frozen=True)
class Tls:
    """PEM files. `ca` verifies the other end, and `cert` with `key` identifies this one.

    A client without `ca` trusts the public authorities. A server with `ca` requires client certificates.
    """

    ca: _File = None
    cert: _File = None
    key: _File = None

    def for_client(self) -> grpc.ChannelCredentials:
        ca, cert, key = self._read()
        return grpc.ssl_channel_credentials(ca, key, cert)

    def for_server(self) -> grpc.ServerCredentials:
        """The files are read again for each new connection, so certificates rotate without a restart."""
        if self.cert is None:
            raise InvalidInput("TLS: a server needs a certificate and its key")
        current = self._read()

        def configuration() -> grpc.ServerCertificateConfiguration:
            ca, cert, key = current
            return grpc.ssl_server_certificate_configuration([(key or b"", cert or b"")], ca)

        def if_changed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal current
            try:
                previous, current = current, self._read()
            except InvalidInput:  # half replaced; the last good files serve meanwhile
                return None
            return None if previous == current else configuration()

        return grpc.dynamic_ssl_server_credentials(configuration(), if_changed, self.ca is not None)  # type: ignore[arg-type]

    def _read(self) -> tuple[bytes | None, ...]:
        """gRPC reports a bad file only as a failed handshake, so they are tried first."""
        if (self.cert is None) != (self.key is None):
            raise InvalidInput("TLS: a certificate and its key go together")
        context, place = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), f"{self.ca} is not a usable PEM certificate"
        try:
            if self.ca is not None:
                context.load_verify_locations(self.ca)
            place = f"{self.cert} and {self.key} are not a PEM certificate and its unencrypted key"
            if self.cert is not None:
                context.load_cert_chain(self.cert, self.key, password="")
            files = self.ca, self.cert, self.key
            return tuple(
                None if file is None else Path(file).read_bytes().removeprefix(BOM_UTF8) for file in files
            )
        except OSError as error:
            raise InvalidInput(f"TLS: {place}: {error.strerror}") from None


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+))(?::(\d{1,5}))?", address.strip(), re.ASCII)
    if not match or not 0 < (port := int(match[3] or DEFAULT_PORT)) < 65536:
        raise InvalidInput(f"expected HOST:PORT, such as 127.0.0.1:{DEFAULT_PORT}; got {shown(address)}")
    return match[1] or match[2], port


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def open_channel(address: str, tls: Tls | None, api: Any = grpc, authority: str | None = None) -> Any:
    """`api` is `grpc` or `grpc.aio`. `authority` is the name on the certificate, if it is not the host."""
    own = {"grpc.default_authority": authority} if authority else {}
    target, options = f"dns:///{join_address(*split_address(address))}", list((_OPTIONS | own).items())
    if tls is None:
        return api.insecure_channel(target, options)
    return api.secure_channel(target, tls.for_client(), options)


def unary_methods(channel: Any) -> SimpleNamespace:
    """They take and give bytes."""
    return SimpleNamespace(
        **{
            name: channel.unary_unary(f"/{SERVICE}/{name}", _registered_method=True)
            for name in _UNARY_METHODS
        }
    )


def watch_health(channel: Any) -> Any:
    """A call that yields the server's readiness, and each change of it."""
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    return health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())  # type: ignore[attr-defined]
