"""Makes one partition of the log say what another generation's says, whatever it held before."""

import time
from collections.abc import Iterable

from mirach_indexer.service.encoding import Encoding
from mirach_indexer.service.ledger import Ledger, Write
from mirach_indexer.service.messages import read_message, shortened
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
        self._is_read = False

    def take(self, entries: Iterable[tuple[Row | Erased, bytes | None]], encoding: Encoding) -> list[Write]:
        latest: dict[bytes, Write] = {}
        for entry, record in entries:
            latest.pop(key := key_for(entry), None)
            latest[key] = Write(self._partition, entry, record)
        writes = [self._noted(write) for write in latest.values()]
        for kind in _ENCODED_FROM:
            self._encode(kind, writes, encoding)
        return writes

    def take_losses(self) -> dict[int, str]:
        """Once the source is read, and only once: the ads that serve there, and would not here."""
        is_first, self._is_read = not self._is_read, True
        return {
            number: reason
            for number, reason in (self._left_out.items() if is_first else ())
            if not (number in self._paused or self.ledger.rejections.get(("ad", number)))
        }

    def closing(self, most: int) -> list[Write]:
        """Once the source is read: the next of the last writes."""
        entries: list[Row | Erased] = []
        while self._unseen and len(entries) < most:
            erased = self._unseen.pop()
            entries.append(erased if erased.is_rejection else _delete(erased.thing))
        while self._left_out and len(entries) < most:
            number, reason = self._left_out.popitem()
            entries.append(Row("ad", number, ABSENT, REJECT, time.time(), reason=reason))
        return [Write(self._partition, entry) for entry in entries]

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
            row.vector, row.memo, row.trace, row.published_s = b"", b"", "", 0.0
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
