"""A port that answers only grpc.health, for a service that takes no calls."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from mirach_node.serving.server import free_port
from mirach_protocol.wire.channels import join_address
from mirach_protocol.wire.schema import LIVENESS

_STATUS = {True: health_pb2.HealthCheckResponse.SERVING, False: health_pb2.HealthCheckResponse.NOT_SERVING}


@contextmanager
def health_port(host: str, port: int) -> Iterator[Callable[[bool], None]]:
    """Gives the function that says whether the service is ready."""
    server, servicer = grpc.server(ThreadPoolExecutor(2, "health")), health.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    server.add_insecure_port(join_address(host, free_port(host, port)))
    servicer.set(LIVENESS, _STATUS[True])
    servicer.set("", _STATUS[False])
    server.start()
    try:
        yield lambda is_ready: servicer.set("", _STATUS[is_ready])
    finally:
        server.stop(0).wait()
