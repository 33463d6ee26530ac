"""Keeps campaigns and their ads in the order of publishing, though they come through different partitions.

A row with a `turn_s` waits until every partition is complete up to that time. Whatever stops a thing from
serving has none, and overtakes.
"""

import math
import time
from collections import deque
from heapq import heappop, heappush

from mirach_protocol.log.entries import Row
from mirach_protocol.log.things import Thing
from mirach_protocol.rows import DELETE, STOP

_SKEW_S = 1.0  # an indexer whose clock runs further ahead must not make rows wait for it


class Turns:
    def __init__(self) -> None:
        self.latest_s = 0.0  # of any row that has waited
        self._waiting: dict[Thing, deque[Row]] = {}
        self._queue: list[tuple[float, Thing]] = []

    @property
    def next_s(self) -> float:
        return self._queue[0][0] if self._queue else math.inf

    def waiting(self) -> list[Row]:
        """Admitting these restores it."""
        return [row for rows in self._waiting.values() for row in rows]

    def admit(self, rows: list[Row], reached_s: float) -> list[Row]:
        """The rows that need not wait."""
        reached_s, passing = min(reached_s, self.next_s), []
        for row in rows:
            if self._waiting and (thing := _thing_changed_by(row)) in self._waiting:
                passing += self._follow(thing, row)
            elif row.turn_s <= reached_s:
                passing.append(row)
            else:
                self._hold(_thing_changed_by(row), row)
        return passing

    def release(self, reached_s: float, most: float) -> list[Row]:
        """Those whose turn has come, earliest first. Past `most`, only those of the same turn follow."""
        rows: list[Row] = []
        while self.next_s <= reached_s:
            turn_s, thing = heappop(self._queue)
            waiting = self._waiting.get(thing)
            while waiting and waiting[0].turn_s <= turn_s:
                rows.append(waiting.popleft())
            if not waiting:
                self._waiting.pop(thing, None)
            if len(rows) >= most:
                reached_s = turn_s
        return rows

    def _follow(self, thing: Thing, row: Row) -> list[Row]:
        if row.kind == thing[0] and row.action <= DELETE and not row.turn_s:
            del self._waiting[thing]  # it is the whole state, so the earlier ones are void
            return [row]
        row.turn_s = max(row.turn_s, self._waiting[thing][-1].turn_s)
        self._hold(thing, row)
        return [row] if row.action == STOP else []  # now, and again after the row that would undo it

    def _hold(self, thing: Thing, row: Row) -> None:
        row.turn_s = min(row.turn_s, time.time() + _SKEW_S)
        self._waiting.setdefault(thing, deque()).append(row)
        heappush(self._queue, (row.turn_s, thing))
        self.latest_s = max(self.latest_s, row.turn_s)


def _thing_changed_by(row: Row) -> Thing:
    return "campaign" if row.kind == "campaign" else "ad", row.id
