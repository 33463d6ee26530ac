"""A shard's replicas: finding them, following their health, and choosing one."""

import logging
import random
import socket
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

import grpc

from mirach_node.watching import stamp
from mirach_protocol.errors import InvalidInput
from mirach_protocol.replies import ServerStats
from mirach_protocol.wire.channels import (
    Tls,
    join_address,
    open_channel,
    split_address,
    unary_methods,
    watch_health,
)
from mirach_protocol.wire.replies import decode_stats

_REWATCH_S, _STATS_TIMEOUT_S = 0.05, 5.0
_LONGEST_REST_S = 5.0
_SMOOTHING = 0.05
_SHORTEST_HEDGE_S, _FIRST_TIMING = 0.002, (0.05, 0.0)
# Hedges may add a tenth to the load, and no more: under overload, every call is slow.
_HEDGES_PER_CALL, _HEDGES_PER_S, _HEDGES_SAVED = 0.1, 10, 50
_log = logging.getLogger("mirach.router")


class Replica:
    def __init__(self, address: str, name: str, tls: Tls | None, rearrange: Callable[[], None]) -> None:
        self.address, self.healthy, self._rearrange = address, False, rearrange
        self.stated: ServerStats | None = None  # when it was last identified
        self.misfit: str | None = None  # why that is wrong for its group
        self.is_identified = False  # since it last connected, or refused a model
        self.host, self.port = split_address(address)
        self.calls: set[grpc.Future] = set()  # in flight
        self.rests_until = self._rest_s = 0.0
        self._open = lambda: open_channel(address, tls, authority=name)
        self._channel, self._closed = self._open(), threading.Event()
        self._former: grpc.Channel | None = None
        self.methods = vars(unary_methods(self._channel))

    @property
    def ready(self) -> bool:
        return self.healthy and self.misfit is None

    @property
    def place(self) -> tuple[int, int] | None:
        """The shard that it stated, and the count of shards."""
        stated = self.stated
        return (stated.shard or 0, stated.shard_count) if stated and stated.shard_count else None

    def watch(self) -> None:
        threading.Thread(target=self._watch, name="mirach-watch", daemon=True).start()

    def stats(self, timeout_s: float) -> ServerStats:
        return decode_stats(self.methods["Stats"](b"", timeout=timeout_s))

    def identify(self, timeout_s: float) -> None:
        """Asks what it holds, since the address may have passed to another node. Raises RpcError."""
        self.stated = self.stats(timeout_s)
        self._rearrange()
        self.is_identified = True

    def answered(self) -> None:
        self.rests_until = self._rest_s = 0.0

    def lagged(self, delay_s: float) -> None:
        """It is passed over for a while, and for twice as long each time in a row."""
        self._rest_s = min(max(2 * self._rest_s, delay_s), _LONGEST_REST_S)
        self.rests_until = time.monotonic() + self._rest_s

    def renew(self) -> None:
        """Takes up changed TLS files. Calls on the old channel go on, until the renewal after this."""
        oldest, self._former, self._channel = self._former, self._channel, self._open()
        self.methods = vars(unary_methods(self._channel))
        if oldest:
            oldest.close()

    def close(self) -> None:
        self._closed.set()
        for channel in filter(None, (self._channel, self._former)):
            channel.close()

    def _watch(self) -> None:
        last = None

        def note(problem: str | None) -> None:
            nonlocal last
            self.healthy = problem is None
            if self.ready is not last and not self._closed.is_set():
                last, level = self.ready, logging.INFO if self.ready else logging.WARNING
                _log.log(level, "replica %s: %s", self.address, problem or self.misfit or "ready")

        while not self._closed.is_set():
            channel = self._channel
            try:
                for status in watch_health(channel):
                    self.identify(_STATS_TIMEOUT_S)
                    note(None if status.status == status.SERVING else "not ready")
            except grpc.RpcError as error:
                self.is_identified = False
                if channel is not self._channel:
                    continue
                note(error.details() or "unreachable")
            except ValueError:  # the channel has just been closed
                return
            self._closed.wait(_REWATCH_S)


class Replicas:
    """Each address of each name is a replica, so a name may be a headless Kubernetes service."""

    def __init__(
        self, names: Sequence[str], tls: Tls | None, rearrange: Callable[[], None] = lambda: None
    ) -> None:
        self._rearrange = rearrange
        self.names, self._tls = [join_address(*split_address(name)) for name in names], tls
        self._addresses: dict[str, set[str]] = {name: set() for name in self.names}
        self.current: dict[str, Replica] = {}
        self._leaving: list[Replica] = []
        self._tls_stamps = self._stamps()
        # By method: the typical seconds, and their deviation.
        self._timings: dict[str, tuple[float, float]] = {}
        self._hedges, self._hedged_at = float(_HEDGES_SAVED), time.monotonic()
        self.resolve()

    def resolve(self) -> None:
        """A name that does not resolve keeps its last addresses."""
        self._addresses = {name: _resolved(name) or last for name, last in self._addresses.items()}
        wanted = {address: name for name, addresses in self._addresses.items() for address in addresses}
        for replica in self._leaving:
            replica.close()
        self._leaving = [replica for address, replica in self.current.items() if address not in wanted]
        known = self.current
        self.current = {
            address: known.get(address) or Replica(address, name, self._tls, self._rearrange)
            for address, name in wanted.items()
        }
        for address in wanted.keys() - known.keys():
            self.current[address].watch()
        if self._leaving:
            self._rearrange()
        if (stamps := self._stamps()) != self._tls_stamps:
            with suppress(InvalidInput):  # half replaced, so it is tried again
                for replica in self.current.values():
                    replica.renew()
                self._tls_stamps = stamps

    def _stamps(self) -> list[tuple | None]:
        """A channel keeps the certificate that it was opened with, which would expire."""
        files = (self._tls.ca, self._tls.cert, self._tls.key) if self._tls else ()
        return [stamp(Path(file)) for file in files if file]

    def ready_count(self) -> int:
        return sum(replica.ready for replica in self.current.values())

    def choose(self, tried: Collection[Replica]) -> Replica | None:
        """The least busy. One that is not ready is the last resort, and its refusal will say why."""
        now = time.monotonic()
        return min(
            (replica for replica in self.current.values() if replica not in tried and not replica.misfit),
            key=lambda each: (not each.ready, each.rests_until > now, len(each.calls), random.random()),
            default=None,
        )

    def hedge_delay_s(self, method: str) -> float:
        typical_s, deviation_s = self._timings.get(method, _FIRST_TIMING)
        return max(typical_s + 4 * deviation_s, 2 * typical_s, _SHORTEST_HEDGE_S)

    def observe(self, method: str, duration_s: float) -> None:
        typical_s, deviation_s = self._timings.get(method, (duration_s, 0.0))
        error_s = duration_s - typical_s
        self._timings[method] = (
            typical_s + _SMOOTHING * error_s,
            deviation_s + _SMOOTHING * (abs(error_s) - deviation_s),
        )
        self._hedges += _HEDGES_PER_CALL

    def may_hedge(self) -> bool:
        now = time.monotonic()
        saved = min(self._hedges + (now - self._hedged_at) * _HEDGES_PER_S, _HEDGES_SAVED)
        self._hedges, self._hedged_at = saved - (saved >= 1), now
        return saved >= 1

    def close(self) -> None:
        for replica in (*self._leaving, *self.current.values()):
            replica.close()


def _resolved(name: str) -> set[str]:
    """Of one family, since a node with an address in both would count twice."""
    host, port = split_address(name)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return set()
    family = min(entry[0] for entry in found)
    return {join_address(str(entry[4][0]), port) for entry in found if entry[0] == family}
