"""Several front processes before one node, for when one interpreter cannot keep its device busy.

They listen on one port, and the system spreads connections over them. The pipes join only our own processes.
"""

import errno
import multiprocessing
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any, Self

from mirach_node.serving.front import CALLS, State, run_front
from mirach_node.serving.meters import Meters
from mirach_node.serving.node import Node
from mirach_node.serving.server import Listener, free_port
from mirach_protocol.errors import InvalidInput
from mirach_protocol.wire.channels import join_address
from mirach_protocol.wire.failures import ServiceError, status_of


class Fronts:
    def __init__(self, node: Node, meters: Meters, listener: Listener, count: int) -> None:
        if listener.tls:
            listener.tls.for_server()  # a bad file is reported once, here
        listener = replace(listener, port=free_port(listener.host, listener.port), shares_port=True)
        self._claim = claim(listener.host, listener.port)
        self._node, self._meters, self._stopping = node, meters, False
        self._processes = [self._start(listener) for _ in range(count)]

    def have_failed(self) -> bool:
        return not all(process.is_alive() for process in self._processes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        if self._node.problem():
            self._node.close()  # so that no caller goes on waiting for it to start
        for process in self._processes:
            process.join()
        self._claim.close()
        self._node.close()

    def _start(self, listener: Listener) -> Any:
        context, node = multiprocessing.get_context("spawn"), self._node
        pipes = {name: context.Pipe() for name in CALLS}
        theirs = {name: ends[1] for name, ends in pipes.items()}
        process = context.Process(
            target=run_front, args=(theirs, node.shard.spec, listener), name="mirach-front"
        )
        process.start()
        for name, (ours, far) in pipes.items():
            far.close()
            threading.Thread(
                target=_serve,
                args=(ours, self._poller() if name == "poll" else getattr(node, name)),
                daemon=True,
            ).start()
        return process

    def _poller(self) -> Callable[[list[tuple], int], State]:
        known_spec = None

        def poll(readings: list[tuple], queued: int) -> State:
            nonlocal known_spec
            for name, *values in readings:
                getattr(self._meters, name)(*values)
            self._meters.queue_lengths[poll] = lambda: queued
            node, previous = self._node, known_spec
            known_spec = node.shard.spec
            spec = None if known_spec is previous else known_spec
            phase = node.phase()  # first, or a start could end between the two and leave its problem behind
            return State(node.problem(), phase, node.staleness_s(), self._stopping, spec)

        return poll


def claim(host: str, port: int) -> ExitStack:
    """Keeps other nodes' fronts off a port that any process could join, until closed.

    It binds the UDP port of that number: the system knows which hosts overlap, and frees it if we die.
    """
    with ExitStack() as held:
        for family, *_, address in set(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)):
            try:
                held.enter_context(socket.socket(family, socket.SOCK_DGRAM)).bind(address)
            except OSError as error:
                if error.errno == errno.EADDRINUSE:  # gRPC too skips an address that this machine lacks
                    cause = "it is in use by another node, or for UDP"
                    raise InvalidInput(f"cannot listen on {join_address(host, port)}: {cause}") from None
        return held.pop_all()


def _serve(pipe: Connection, function: Callable[..., Any]) -> None:
    try:
        while True:
            arguments = pipe.recv()
            try:
                result = function(*arguments)
            except Exception as error:
                result = ServiceError(*status_of(error))
            pipe.send(result)
    except (EOFError, OSError):  # the front has ended
        pipe.close()
