"""Indexers and nodes as the processes that users start."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from mirach import Client, ServiceError
from mirach_protocol.log.topics import Topics
from tests.services.kafka import Kafka
from tests.services.process import HOST, Service, free_ports, is_listening


class Site(NamedTuple):
    broker: Kafka
    topics: Topics
    spec_file: Path

    def command(self, name: str, *arguments: object) -> list[object]:
        topic = "--kafka", self.broker.address, "--topic", self.topics.campaigns
        if self.topics.generation:
            arguments += "--generation", self.topics.generation
        return [sys.executable, "-m", "mirach", name, "--index", self.spec_file, *topic, *arguments]


class IndexerProcess(Service):
    def __init__(self, site: Site, *arguments: object) -> None:
        super().__init__()
        (self._port,) = free_ports(1)
        self._command = site.command("indexer", "--port", self._port, *arguments)

    def command(self) -> list[object]:
        return self._command

    def is_ready(self) -> bool:
        return True

    def is_writing(self) -> bool:
        assert self.process.poll() is None, self.output()[-3000:]
        with suppress(grpc.RpcError), grpc.insecure_channel(f"{HOST}:{self._port}") as channel:
            answer = HealthStub(channel).Check(HealthCheckRequest(), timeout=5)
            return answer.status == HealthCheckResponse.SERVING
        return False


class NodeProcess(Service):
    """Starting it waits for nothing."""

    def __init__(self, site: Site, *arguments: object) -> None:
        super().__init__()
        (self._port,) = free_ports(1)
        self._command = site.command("serve", "--port", self._port, "--drain-delay", 0, *arguments)

    def command(self) -> list[object]:
        return self._command

    def is_ready(self) -> bool:
        return True

    def client(self) -> Client:
        return Client(f"{HOST}:{self._port}", timeout_s=30)

    def is_serving(self) -> bool:
        if is_listening(self._port):
            with suppress(ServiceError), self.client() as client:
                return client.stats().ready
        return False


def tuned_broker() -> Kafka:
    """With Java's optimising compiler, as brokers are really run."""
    broker = Kafka()
    broker.java = [part for part in broker.java if "TieredStopAtLevel" not in part]
    return broker


@contextmanager
def alone_on_a_core(pid: int, others: list[int]) -> Iterator[None]:
    """Keeps one process to one core, and the others off it."""
    cores = os.sched_getaffinity(0)
    first = {min(cores)}
    try:
        for each in (pid, *others):
            _confine(each, first if each == pid else cores - first or cores)
        yield
    finally:
        for each in (pid, *others):
            _confine(each, cores)


def _confine(pid: int, cores: set[int]) -> None:
    for thread in os.listdir(f"/proc/{pid}/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)
