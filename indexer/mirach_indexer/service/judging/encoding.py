"""Records to the fields of the log's rows, with or without a model."""

from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import NamedTuple

import numpy as np

from mirach_indexer.encoder import BATCH_RECORDS, Encoded, Encoder
from mirach_indexer.service.judging.ledger import Ledger, Write
from mirach_indexer.tower import FEWEST_TIMED, Inputs, Model, Tower
from mirach_protocol.blobs import Blobs
from mirach_protocol.log.entries import Row
from mirach_protocol.rows import DELETE
from mirach_protocol.spec import Spec


class Columns(NamedTuple):
    heads: np.ndarray
    bodies: list[tuple]  # the fields that follow `Row.head`
    reasons: dict[int, str]


class Encoding:
    def __init__(self, spec: Spec, model: Model | None) -> None:
        self.model, self._tower = model, Tower(model) if model else None
        self.declare(spec)

    @property
    def batch_size(self) -> int:
        """About a second's work at most, or a slow text encoder would hold up heartbeats and rebalances."""
        return (
            min(BATCH_RECORDS, max(FEWEST_TIMED, self._tower.ads_a_second)) if self._tower else BATCH_RECORDS
        )

    def declare(self, spec: Spec) -> None:
        self.spec, self._encoder = spec, Encoder(spec, "features" if self.model else "embedding")

    def columns(self, records: Iterable[object], owners: Iterable[tuple[int, Ledger]]) -> Columns:
        """The records are of one type, and have readable ids. `owners` has each id and its ledger."""
        known = (
            {number: each.inputs.contents.get(number, b"") for number, each in owners} if self._tower else {}
        )
        parts: list[np.ndarray] = []
        bodies: list[tuple] = []
        reasons: dict[int, str] = {}
        for batch in self._encoder.encode(records):
            batch = self._tower.complete(batch, known) if self._tower else batch
            reasons |= {len(bodies) + each.position: each.reason for each in batch.rejected}
            heads, rest = _columns(batch)
            parts.append(heads)
            bodies += rest
        return Columns(np.concatenate(parts), bodies, reasons)

    def revise(self, writes: Iterable[Write], ledgers: Mapping[int, Ledger]) -> None:
        """Puts each vector that a context changes in its ad's row, or failing one, in the delivery's.

        Compaction keeps both rows in their order, so the later vector still wins.
        """
        if self._tower is None:
            return
        held, changes, carriers = Inputs(), Inputs(), dict[int, Row]()
        for partition, row, _ in writes:
            if isinstance(row, Row) and row.kind != "campaign" and row.action <= DELETE:
                (changes.contents if row.kind == "ad" else changes.contexts)[row.id] = row.memo
                held.copy_from(ledgers[partition].inputs, row.id)
                if row.kind == "ad" or row.id not in carriers:
                    carriers[row.id] = row
        if new := self._tower.revise(held, changes):
            columns = new.ids.tolist(), split(new.vectors), new.peaks.tolist(), new.biases.tolist()
            for number, vector, peak, bias in zip(*columns, strict=True):
                row = carriers[number]
                row.vector, row.peak, row.bias = vector, peak, bias


def split(array: np.ndarray) -> list[bytes]:
    return array.view(f"V{array.nbytes // len(array)}").reshape(-1).tolist()


def _columns(batch: Encoded) -> tuple[np.ndarray, Iterable[tuple]]:
    rows = batch.rows
    if ads := rows.ads:
        scoring = split(ads.vectors), ads.peaks.tolist(), ads.heads["bias"].tolist()
        memos = batch.contents or repeat(b"", len(ads))
        return ads.heads, zip(_strings(ads.targeting), _strings(ads.labels), *scoring, memos, strict=True)
    if rows.campaigns:
        return rows.campaigns.heads, zip(_strings(rows.campaigns.targeting))
    assert rows.deliveries is not None
    return rows.deliveries, ((b"", b"", b"", 0.0, 0.0, context) for context in batch.contexts)


def _strings(blobs: Blobs) -> list[bytes]:
    data = blobs.data.tobytes()
    return [
        data[at : at + size] for at, size in zip(blobs.starts.tolist(), blobs.lengths.tolist(), strict=True)
    ]
