"""Keeps campaigns and their ads in the order of publishing, though they come through different partitions.

A row with a `turn_s` waits until every partition is complete up to that time. Whatever stops a thing from
serving has none, and overtakes.
"""

import math
import time
from heapq import heappop, heappush

from mirach_protocol.log.entries import Row
from mirach_protocol.log.things import Thing
from mirach_protocol.rows import REJECT

_SKEW_S = 1.0  # an indexer whose clock runs further ahead must not make rows wait for it


class Turns:
    def __init__(self) -> None:
        self.latest_s = 0.0  # of any row that has waited
        self._waiting: dict[Thing, list[Row]] = {}
        self._things: dict[float, list[Thing]] = {}  # by turn
        self._queue: list[float] = []  # a heap of those turns

    @property
    def next_s(self) -> float:
        return self._queue[0] if self._queue else math.inf

    def waiting(self) -> list[Row]:
        """Admitting these restores it."""
        return [row for rows in self._waiting.values() for row in rows]

    def admit(self, rows: list[Row], reached_s: float) -> list[Row]:
        """The rows that need not wait."""
        reached_s, limit_s, passing = min(reached_s, self.next_s), time.time() + _SKEW_S, []
        for row in rows:
            earlier = self._waiting.get(_thing_changed_by(row)) if self._waiting else None
            if earlier is None and row.turn_s <= reached_s:
                passing.append(row)
            elif earlier and _overtakes(row):
                # Applied with it, they never serve. Applied later, they would undo it.
                passing += [*self._waiting.pop(_thing_changed_by(row)), row]
            else:
                row.turn_s = min(max(row.turn_s, earlier[-1].turn_s if earlier else 0), limit_s)
                self._hold(row)
        return passing

    def release(self, reached_s: float, most: float) -> list[Row]:
        """Those whose turn has come, earliest first. It ends with the turn that brings them to `most`."""
        rows: list[Row] = []
        while self.next_s <= reached_s and len(rows) < most:
            for thing in self._things.pop(turn_s := heappop(self._queue)):
                waiting = self._waiting.get(thing)
                while waiting and waiting[0].turn_s <= turn_s:
                    rows.append(waiting.pop(0))
                if not waiting:
                    self._waiting.pop(thing, None)
        return rows

    def _hold(self, row: Row) -> None:
        if row.turn_s not in self._things:
            self._things[row.turn_s], self.latest_s = [], max(self.latest_s, row.turn_s)
            heappush(self._queue, row.turn_s)
        self._things[row.turn_s].append(thing := _thing_changed_by(row))
        self._waiting.setdefault(thing, []).append(row)
        row.memo = b""  # only writers read it, and it may be most of the row


def _overtakes(row: Row) -> bool:
    """Whether it stops its thing, or replaces it with one that depends on nothing else."""
    return not row.turn_s and row.kind != "delivery" and row.action != REJECT


def _thing_changed_by(row: Row) -> Thing:
    return "campaign" if row.kind == "campaign" else "ad", row.id
