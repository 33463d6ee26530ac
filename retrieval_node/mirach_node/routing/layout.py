"""Which shard each group of replicas is, from what its nodes state. Groups may be given in any order."""

import logging
import threading
from collections import Counter
from collections.abc import Sequence

from mirach_node.routing.replicas import Replica, Replicas
from mirach_protocol.wire.channels import Tls

_MOST_SHARDS = 4096
_log = logging.getLogger("mirach.router")


class Layout:
    def __init__(self, names: Sequence[Sequence[str]], tls: Tls | None, model: str | None) -> None:
        self._model = model
        self._lock, self.groups = threading.Lock(), list[Replicas]()
        # By shard number: its position in `groups`, or None for a shard that no group holds.
        self.positions: list[int | None] = []
        self.groups = [Replicas(each, tls, self.arrange) for each in names]
        self.arrange()

    def ready_counts(self) -> list[int]:
        return [0 if at is None else self.groups[at].ready_count() for at in self.positions]

    def arrange(self) -> None:
        """Numbers the groups, and marks each replica that states another shard than its group's, or model."""
        with self._lock:
            groups = [list(group.current.values()) for group in self.groups]
            stated = [[place for each in group if (place := each.place)] for group in groups]
            counts = Counter(count for places in stated for _, count in places if count <= _MOST_SHARDS)
            count = max(
                counts, key=lambda each: (each == len(groups), counts[each], each), default=len(groups)
            )
            self.positions = _positions(
                [[number for number, of in places if of == count] for places in stated], count
            )
            for number, at in enumerate(self.positions):
                for replica in () if at is None else groups[at]:
                    _check_fit(replica, number, count, self._model)


def _check_fit(replica: Replica, number: int, count: int, model: str | None) -> None:
    own_number, own_count = replica.place or (number, count)
    misfit = None
    if (own_number, own_count) != (number, count):
        misfit = f"{replica.address} holds shard {own_number}/{own_count}, not {number}/{count}"
    elif model and replica.stated and replica.stated.ready and replica.stated.model != model:
        misfit = f"{replica.address} holds the ads of {replica.stated.model or 'no model'}, not of {model}"
    if misfit and misfit != replica.misfit:
        _log.warning("replica %s", misfit)
    replica.misfit = misfit


def _positions(claims: list[list[int]], count: int) -> list[int | None]:
    """A group gets a number that its replicas claim if it can, and prefers that of its position."""
    positions: list[int | None] = [None] * max(count, len(claims))
    choices = (
        lambda at: [at] if at in claims[at] else [],
        lambda at: [number for number, _ in Counter(claims[at]).most_common() if 0 <= number < count],
        lambda at: [at],
        lambda at: range(len(positions)),
    )
    for choice in choices:
        for at in range(len(claims)):
            if at not in positions and (free := [each for each in choice(at) if positions[each] is None]):
                positions[free[0]] = at
    return positions
