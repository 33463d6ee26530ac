"""Which entries a batch of records adds to the log. No ledger changes, so an abort undoes nothing."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from mirach_indexer.heads import rejected_head
from mirach_indexer.messages import read_message, shortened
from mirach_indexer.service.judging.encoding import Encoding, split
from mirach_indexer.service.judging.intake import Arrival
from mirach_indexer.service.judging.ledger import Ledger, Write
from mirach_protocol.log.entries import Entry, Erased, Row
from mirach_protocol.rows import REJECT, STOP, UPSERT
from mirach_protocol.scalars import ABSENT
from mirach_protocol.versions import APPLIED, REFUSED, STALE, Verdict, judge


class Decision:
    """It gives each invalid arrival its fault. `traces` maps an arrival's trace to the one for its row."""

    def __init__(
        self,
        arrivals: list[Arrival],
        ledgers: Mapping[int, Ledger],
        encoding: Encoding,
        traces: Mapping[str, str],
    ) -> None:
        self.writes: list[Write] = []
        self._ledgers, self._encoding, self._traces, self._now_s = ledgers, encoding, traces, time.time()
        self._applied = 0
        by_kind: dict[str, list[Arrival]] = {}
        for arrival in arrivals:
            if thing := arrival.envelope.thing:
                by_kind.setdefault(thing[0], []).append(arrival)
            elif not arrival.fault:
                arrival.fault = (
                    read_message(arrival.envelope.key, arrival.value).fault or "it has no readable id"
                )
        for kind, alike in by_kind.items():
            self._decide(kind, alike)
        encoding.revise(self.writes, ledgers)
        self.rejected = [arrival for arrival in arrivals if arrival.fault]
        stale = len(arrivals) - self._applied - len(self.rejected)
        self.outcomes = Counter(applied=self._applied, stale=stale, rejected=len(self.rejected))

    def _decide(self, kind: str, arrivals: list[Arrival]) -> None:
        owners = (
            (thing[1], self._ledgers[each.partition]) for each in arrivals if (thing := each.envelope.thing)
        )
        heads, columns, reasons = self._encoding.columns(map(_record_to_encode, arrivals), owners)
        for at, reason in reasons.items():
            arrivals[at].fault = arrivals[at].fault or reason
        ids, actions = heads["id"].tolist(), heads["action"].tolist()
        stored = [
            self._ledgers[arrival.partition].versions[kind].get(number, ABSENT)
            for arrival, number in zip(arrivals, ids, strict=True)
        ]
        verdict = judge(heads, np.array(stored, np.int64))
        self._applied += int(np.count_nonzero(verdict.outcomes == APPLIED))
        heads["version"], heads["paused"] = verdict.versions, verdict.paused
        versions, packed = verdict.versions.tolist(), split(heads)
        turns_s = (_take_turns(kind, heads) * [each.envelope.turn_s for each in arrivals]).tolist()

        def write(at: int, version: int) -> Write:
            arrival = arrivals[at]
            body: tuple = (packed[at], *columns[at]) if actions[at] == UPSERT else ()
            row = Row(kind, ids[at], version, actions[at], *self._stamps(arrival), "", *body)
            row.reason, row.turn_s = shortened(arrival.fault), turns_s[at]
            return Write(arrival.partition, row, arrival.value if body else None)

        winners = [*verdict.upserts.tolist(), *verdict.deletes.tolist()]
        for at in _forerunners(heads, verdict, {ids[at]: at for at in winners if turns_s[at]}):
            self.writes.append(write(at, ABSENT))
            self._encoding.revise(self.writes[-1:], self._ledgers)
        self.writes += [write(at, versions[at]) for at in winners]
        if kind != "delivery":
            self._note_rejections(kind, arrivals, heads, stored, verdict)

    def _note_rejections(
        self, kind: str, arrivals: list[Arrival], heads: np.ndarray, stored: list[int], verdict: Verdict
    ) -> None:
        """A rejection has a key of its own, so that compaction keeps the last good row beside it."""
        refused = verdict.outcomes == REFUSED
        if not refused.any() and not any(ledger.rejections for ledger in self._ledgers.values()):
            return
        ids, stops = heads["id"].tolist(), (heads["action"] == STOP).tolist()
        winners = np.concatenate([verdict.upserts, verdict.deletes, verdict.stops]).tolist()
        versions = {ids[at]: int(verdict.versions[at]) for at in winners}
        latest: dict[int, tuple[int, bool | None]] = {}  # by id: a row, and None or whether it is stopped
        memos: dict[int, bytes] = {}
        for at in np.flatnonzero(refused | (verdict.outcomes == APPLIED)).tolist():
            ledger, number = self._ledgers[arrivals[at].partition], ids[at]
            was_stopped = latest.get(number, (at, ledger.rejections.get((kind, number))))[1]
            if refused[at] or was_stopped is not None:
                latest[number] = at, (stops[at] or bool(was_stopped) if refused[at] else None)
                earlier = memos.get(number, ledger.unencoded.get(number, b""))
                memos[number] = _unencoded(earlier, arrivals[at], stops[at]) if refused[at] else b""
        for number, (at, is_stopped) in latest.items():
            arrival = arrivals[at]
            entry: Entry = Erased((kind, number), True)
            if is_stopped is not None:
                version, action = versions.get(number, stored[at]), STOP if is_stopped else REJECT
                reason, memo = shortened(arrival.fault), memos[number]
                entry = Row(kind, number, version, action, *self._stamps(arrival), reason, memo=memo)
            self.writes.append(Write(arrival.partition, entry))

    def _stamps(self, arrival: Arrival) -> tuple[float, float, str]:
        return self._now_s, arrival.envelope.published_s, self._traces.get(arrival.envelope.trace, "")


def _take_turns(kind: str, heads: np.ndarray) -> np.ndarray:
    """Which rows could show an ad to the wrong people, if they overtook a change to another thing."""
    if kind == "delivery":
        return np.zeros(len(heads), bool)
    is_bound = heads["campaign_id"] != ABSENT if kind == "ad" else heads["pacing"] > 0
    return is_bound & (heads["action"] == UPSERT) & ~heads["paused"]


def _forerunners(heads: np.ndarray, verdict: Verdict, waiting: Mapping[int, int]) -> list[int]:
    """The rows that these winners, by id, replace. Until a winner's turn, its thing is as they leave it."""
    effective = np.flatnonzero((verdict.outcomes != STALE) & (heads["action"] != REJECT))
    pairs = zip(effective.tolist(), heads["id"][effective].tolist(), strict=True)
    return [at for at, number in pairs if at < waiting.get(number, at)]


def _unencoded(earlier: bytes, rejected: Arrival, is_stop: bool) -> bytes:
    """The ad's newest record that failed only for its vector. It must not undo a later stop."""
    if not (rejected.value and rejected.fault.startswith(("features", "embedding"))):
        return b"" if is_stop else earlier
    if earlier and not is_stop and ABSENT != _version(rejected.value) <= _version(earlier):
        return earlier
    return rejected.value


def _version(value: bytes) -> int:
    head = rejected_head(read_message(None, value).record)
    return head[1] if head else ABSENT


def _record_to_encode(arrival: Arrival) -> Mapping[str, Any]:
    thing, (read, record, fault) = arrival.envelope.thing, read_message(arrival.envelope.key, arrival.value)
    arrival.fault = arrival.fault or fault or ("" if read == thing else "its id cannot be read")
    if not (arrival.fault and thing):
        return record
    # An unknown field has the encoder reject it, and keep its version and its wish to stop.
    return {**record, "type": thing[0], "id": thing[1], "rejected": True}
