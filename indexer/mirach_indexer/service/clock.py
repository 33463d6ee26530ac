"""Gives each record its turn: a time by which nodes keep campaigns and their ads in order.

A turn is never earlier than that of a record which Kafka had acknowledged before this one was sent, or which
precedes it in its partition. A heartbeat that reaches a turn follows all of those records.
"""

import time

TICK_S = 0.001  # of Kafka's timestamps
_HURRIED_S = 0.008  # between heartbeats while rows wait for them


class Clock:
    def __init__(self) -> None:
        self._last_s: dict[int, float] = {}  # by partition of the campaign topic
        self._beaten_s = self._awaited_s = self._hurried_s = 0.0

    @property
    def is_awaited(self) -> bool:
        return self._awaited_s > self._beaten_s

    def turn_of(self, partition: int, published_s: float) -> float:
        """A producer may give a record any time at all. If it is too early, the writer's intake mends it."""
        at_s = min(max(published_s, self._last_s.get(partition, 0)), time.time())
        self._last_s[partition] = at_s
        return at_s + TICK_S

    def await_turn(self, turn_s: float) -> None:
        self._awaited_s = min(max(self._awaited_s, turn_s, self._beaten_s + TICK_S), time.time() + TICK_S)

    def should_hurry(self) -> bool:
        """Whether to ask for the next heartbeat now."""
        if is_due := self.is_awaited and abs(time.time() - self._hurried_s) > _HURRIED_S:
            self._hurried_s = time.time()
        return is_due

    def beat(self, at_s: float) -> None:
        self._beaten_s = at_s
