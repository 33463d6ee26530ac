"""The life of a gRPC server: listening, health and reflection, and the drain."""

import logging
import socket
import threading
import time
from dataclasses import dataclass
from typing import Any, Self

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from mirach_node.serving.answerer import Answerer
from mirach_node.serving.batcher import MAX_QUEUED
from mirach_node.serving.meters import Readings
from mirach_node.serving.service import MAX_STREAMS, Service
from mirach_node.serving.threads import CallThreads
from mirach_protocol.errors import InvalidInput
from mirach_protocol.wire.channels import DEFAULT_PORT, Tls, join_address
from mirach_protocol.wire.schema import LIVENESS, MAX_MESSAGE_BYTES, SERVICE, public

_SERVING, _NOT_SERVING = health_pb2.HealthCheckResponse.SERVING, health_pb2.HealthCheckResponse.NOT_SERVING
_SPARE_CALLS = 256  # beyond the queue and the streams: for a running pass, refusals, probes and watches
_READINESS_INTERVAL_S = 0.05
_GRACE_S = 20.0
_OPTIONS = {
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.http2.min_ping_interval_without_data_ms": 5000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.keepalive_time_ms": 60_000,  # frees the streams of a caller that vanished
    "grpc.max_connection_age_ms": 300_000,  # callers look for new replicas only when a connection ends
}
_log = logging.getLogger("mirach.server")


@dataclass(frozen=True)
class Listener:
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT  # 0 takes a free one
    tls: Tls | None = None
    max_queued: int = MAX_QUEUED
    drain_delay_s: float = 1.0
    shares_port: bool = False  # with the other front processes of one node


class _Health(health.HealthServicer):
    """Its watches can be ended. They would otherwise hold up a drain."""

    def __init__(self) -> None:
        super().__init__()
        self.watches: set[grpc.ServicerContext] = set()

    def Watch(self, request: Any, context: Any, send_response_callback: Any = None) -> Any:
        self.watches.add(context)
        if not context.add_callback(lambda: self.watches.discard(context)):
            self.watches.discard(context)
        return super().Watch(request, context, send_response_callback)


class Server:
    """Listens from the start, and is ready whenever its answerer is."""

    def __init__(self, answerer: Answerer, readings: Readings, listener: Listener) -> None:
        self._answerer, self._listener = answerer, listener
        self._draining = threading.Event()
        self._service, self._health = Service(answerer, readings, self.problem), _Health()
        # Every call has a thread at once, so the only queue is the batcher's, which knows about deadlines.
        self._threads = CallThreads()
        most_calls = listener.max_queued + MAX_STREAMS + _SPARE_CALLS
        self._server = grpc.server(
            self._threads,  # type: ignore[arg-type]
            options=[*_OPTIONS.items(), ("grpc.so_reuseport", int(listener.shares_port))],
            maximum_concurrent_rpcs=most_calls,
        )
        self._server.add_registered_method_handlers(SERVICE, self._service.handlers())
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        for known in (health_pb2, reflection_pb2):
            public.pool.AddSerializedFile(known.DESCRIPTOR.serialized_pb)
        names = SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(names, self._server, public.pool)
        self.port = self._bind()
        self.address = join_address(listener.host, self.port)
        self._health.set(LIVENESS, _SERVING)
        self._set_readiness(False)
        self._server.start()
        _log.info("listening", extra={"address": self.address, "tls": listener.tls is not None})
        self._watcher = threading.Thread(target=self._follow_readiness, name="mirach-readiness", daemon=True)
        self._watcher.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.drain()

    def problem(self) -> str | None:
        return "stopping" if self._draining.is_set() else self._answerer.problem()

    def drain(self) -> None:
        """Says that it is not ready, serves on while callers move away, and finishes what it has begun."""
        was_ready = self.problem() is None
        _log.info("draining")
        self._draining.set()
        self._watcher.join()
        time.sleep(self._listener.drain_delay_s if was_ready else 0)
        stopped, until = self._server.stop(_GRACE_S if was_ready else 0), time.monotonic() + _GRACE_S
        while not stopped.wait(0.02) and time.monotonic() < until:
            self._service.end_streams()
            for context in self._health.watches.copy():
                context.cancel()
        self._answerer.close()
        self._threads.shutdown()

    def _bind(self) -> int:
        host, port, tls = self._listener.host, self._listener.port, self._listener.tls
        if not self._listener.shares_port:
            free_port(host, port)
        if tls is None:
            return self._server.add_insecure_port(join_address(host, port))
        return self._server.add_secure_port(join_address(host, port), tls.for_server())

    def _follow_readiness(self) -> None:
        ready = False
        while not self._draining.is_set():
            if ((problem := self.problem()) is None) != ready:
                self._set_readiness(ready := problem is None)
                if ready:
                    _log.info("ready", extra={"address": self.address})
                else:
                    _log.warning("not ready: %s", problem)
            self._draining.wait(_READINESS_INTERVAL_S)
        self._set_readiness(False)

    def _set_readiness(self, ready: bool) -> None:
        for name in ("", SERVICE):
            self._health.set(name, _SERVING if ready else _NOT_SERVING)


def free_port(host: str, port: int) -> int:
    """Checks that nothing listens there. gRPC's own error would not say what is wrong."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
            return probe.getsockname()[1]
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot listen on {join_address(host, port)}: {error}") from None
