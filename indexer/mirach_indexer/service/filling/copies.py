"""Makes one partition of the log say what another generation's says, whatever it held before."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from mirach_indexer.messages import read_message, shortened
from mirach_indexer.service.envelopes import Envelope
from mirach_indexer.service.judging.decisions import Decision
from mirach_indexer.service.judging.encoding import Encoding
from mirach_indexer.service.judging.intake import Arrival
from mirach_indexer.service.judging.ledger import Ledger, Write
from mirach_protocol.log.entries import HEADS, Erased, Row, key_for
from mirach_protocol.log.things import Thing
from mirach_protocol.rows import DELETE, REJECT, STOP, UPSERT
from mirach_protocol.scalars import ABSENT

_ENCODED_FROM = {"ad": ("features", "embedding", "bias"), "delivery": ("context",)}
_PAUSED_AT = HEADS["ad"].fields["paused"][1]  # type: ignore[index]


class Copy:
    """Its writes count on the ledger's having taken the ones before."""

    def __init__(self, partition: int, ledger: Ledger) -> None:
        self.ledger, self._partition = ledger, partition
        self._unseen = ledger.standing()  # to be removed, unless the source has them too
        self._left_out: dict[int, str] = {}  # ads that cannot be encoded here, and why
        self._paused: set[int] = set()  # of those

    def take(self, entries: Iterable[tuple[Row | Erased, bytes | None]], encoding: Encoding) -> list[Write]:
        latest: dict[bytes, Write] = {}
        for entry, record in entries:
            latest.pop(key := key_for(entry), None)
            latest[key] = Write(self._partition, entry, record)
        writes = [self._noted(write) for write in latest.values()]
        for kind in _ENCODED_FROM:
            self._encode(kind, writes, encoding)
        return writes

    def closing(
        self, most: int, encoding: Encoding, check: Callable[[dict[int, str]], None]
    ) -> Iterator[list[Write]]:
        """The last writes, once the source is read. `check` hears why serving ads would not serve here."""
        removals = (each if each.is_rejection else _delete(each.thing) for each in self._unseen)
        yield from self._in_parts(removals, most)
        unencoded = iter(list(self.ledger.unencoded.items()))
        while part := list(islice(unencoded, most)):
            if writes := self._retried(part, encoding):
                yield writes
        left_out = {
            number: why for number, why in self._left_out.items() if not self.ledger.has(("ad", number))
        }
        idle = self._paused | {number for (_, number), stopped in self.ledger.rejections.items() if stopped}
        check({number: why for number, why in left_out.items() if number not in idle})
        unexplained = (each for each in left_out.items() if ("ad", each[0]) not in self.ledger.rejections)
        rows = (Row("ad", number, ABSENT, REJECT, time.time(), reason=why) for number, why in unexplained)
        yield from self._in_parts(rows, most)

    def _in_parts(self, entries: Iterator[Row | Erased], most: int) -> Iterator[list[Write]]:
        return iter(lambda: [Write(self._partition, entry) for entry in islice(entries, most)], [])

    def _retried(self, records: list[tuple[int, bytes]], encoding: Encoding) -> list[Write]:
        """Those that the source could not encode, so that no ad keeps older targeting than it need."""
        arrivals = [
            Arrival(self._partition, 0, Envelope("", "", 0, 0, 0, 0.0, None, "", ("ad", number)), record, "")
            for number, record in records
        ]
        return Decision(arrivals, {self._partition: self.ledger}, encoding, {}).writes

    def _noted(self, write: Write) -> Write:
        entry = write.entry
        if isinstance(entry, Row):
            removal = Erased((entry.kind, entry.id), entry.action >= STOP)
        else:
            assert isinstance(entry, Erased)
            removal = entry
        self._unseen.discard(removal)
        if removal.thing[0] == "ad" and not removal.is_rejection:
            self._left_out.pop(removal.thing[1], None)
            self._paused.discard(removal.thing[1])
        if entry is removal and not removal.is_rejection and self.ledger.has(removal.thing):
            return write._replace(entry=_delete(removal.thing))
        return write

    def _encode(self, kind: str, writes: list[Write], encoding: Encoding) -> None:
        """Only vectors are made again. Programs and labels are kept, since the source has checked them."""
        rows = {at: row for at, (_, row, _) in enumerate(writes) if isinstance(row, Row) and row.kind == kind}
        for row in rows.values():
            row.vector, row.trace, row.published_s = b"", "", 0.0
            row.memo = row.memo if row.action >= STOP else b""
        if not (rows := {at: row for at, row in rows.items() if row.action == UPSERT}):
            return
        records = (_to_encode(row, writes[at].record) for at, row in rows.items())
        _, bodies, reasons = encoding.columns(records, ((row.id, self.ledger) for row in rows.values()))
        for place, (at, row) in enumerate(rows.items()):
            if place not in reasons:
                row.vector, row.peak, row.bias, row.memo = bodies[place][2:]
            elif kind == "ad":  # whereas a context that the model cannot read counts as none
                writes[at] = Write(self._partition, self._leave_out(row, reasons[place]))

    def _leave_out(self, row: Row, reason: str) -> Row:
        """As after a stop, a corrected record of the same version applies."""
        self._left_out[row.id] = shortened(reason)
        if row.head[_PAUSED_AT]:
            self._paused.add(row.id)
        return _delete(("ad", row.id), max(ABSENT, row.version - 1))


def _delete(thing: Thing, version: int = ABSENT) -> Row:
    """Not a bare tombstone, which Kafka would forget sooner than a snapshot may be restored."""
    return Row(*thing, version, DELETE, time.time())


def _to_encode(row: Row, value: bytes | None) -> dict:
    record = read_message(None, value).record
    fields = {name: record.get(name) for name in _ENCODED_FROM[row.kind]}
    return {"type": row.kind, "id": row.id, **fields, **({"targeting": "true"} if row.kind == "ad" else {})}
