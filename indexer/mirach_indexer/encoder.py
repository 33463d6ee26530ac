"""Records to rows. Each record is checked in Python; expressions and vectors are then done as a batch.

Ads that carry features get blank vectors, for a `Tower` to fill.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from mirach_indexer import fields, heads
from mirach_protocol import rows
from mirach_protocol.blobs import Blobs
from mirach_protocol.errors import InvalidInput
from mirach_protocol.facts import NO_FACTS, FactPacker
from mirach_protocol.quantise import quantise
from mirach_protocol.records import SHAPES, Ad, record_type
from mirach_protocol.replies import Rejection
from mirach_protocol.rows import AdRows, CampaignRows, Rows
from mirach_protocol.schedules import schedule_clause
from mirach_protocol.shapes import to_shape
from mirach_protocol.spec import Spec
from mirach_protocol.targeting.compiler import Compiler, to_utf8
from mirach_protocol.targeting.program import with_clause
from mirach_protocol.vectors import not_finite, vector_bytes

# Searches wait while a shard applies one batch.
BATCH_RECORDS = 2048
BATCH_BYTES = 1 << 20
_ANYONE = b"true"
Takes = Literal["embedding", "features", "either"]  # "either" only checks, for indexes of both kinds
_Entry = tuple[int, tuple, bytes, bytes, bytes, bytes]  # position, head, targeting, labels, vector, fields


class Encoded(NamedTuple):
    rows: Rows
    rejected: list[Rejection]
    records: int
    # For a model, by row of ads or of deliveries:
    positions: Mapping[str, Sequence[int]] = {}
    features: Sequence[bytes] = ()
    contents: Sequence[bytes] = ()
    contexts: Sequence[bytes] = ()


class _Draft:
    """A batch's records after their own checks. Nothing here refers to the caller's objects."""

    def __init__(self) -> None:
        self.entries: dict[str, list[_Entry]] = {kind: [] for kind in SHAPES}
        self.schedules: dict[int, list] = {}  # by position
        self.reasons: dict[int, str] = {}
        self.count = self.size = 0


class Encoder:
    def __init__(self, spec: Spec, takes: Takes = "embedding") -> None:
        self.spec, self.takes = spec, takes
        self.labels = FactPacker(spec.labels, "label")
        self._compiler = Compiler(spec.attributes, "attribute")
        self._blank = _ANYONE, NO_FACTS, bytes(4 * spec.dim), b""

    def encode(self, records: Iterable[object]) -> Iterator[Encoded]:
        """In batches. An InvalidInput in place of a record, as for a line that is not JSON, is rejected."""
        draft = _Draft()
        try:
            for data in records:
                self._add(draft, data)
                if draft.count == BATCH_RECORDS or draft.size > BATCH_BYTES:
                    full, draft = draft, _Draft()
                    yield self._finish(full)
        except Exception:  # from the caller's iterable; what it gave before still counts
            yield self._finish(draft)
            raise
        if draft.count:
            yield self._finish(draft)

    def ad_rows(
        self, ad_heads: np.ndarray, texts: Blobs, labels: Blobs, embeddings: np.ndarray
    ) -> tuple[AdRows, dict[int, str]]:
        """The batch work, and the reason for each row that it refused."""
        programs, errors = self._programs(texts)
        vectors, peaks, finite = quantise(embeddings)
        if not finite:
            errors = (
                dict.fromkeys(np.flatnonzero(~np.isfinite(peaks)).tolist(), not_finite("embedding")) | errors
            )
        return AdRows(refusing(ad_heads, errors), programs, labels, vectors, peaks), errors

    def _programs(self, texts: Blobs) -> tuple[Blobs, dict[int, str]]:
        programs, errors = self._compiler.compile_many(texts)
        return programs, {row: f"targeting, {error}" for row, error in errors.items()}

    def _add(self, draft: _Draft, data: object) -> None:
        position, kind = draft.count, None
        try:
            if isinstance(data, InvalidInput):
                raise data
            kind = record_type(data)
            draft.entries[kind].append(entry := self._entry(draft, kind, to_shape(data, SHAPES[kind])))
            draft.size += len(entry[2]) + len(entry[3]) + len(entry[5])
        except InvalidInput as error:
            draft.reasons[position] = str(error)
            if kind and isinstance(data, Mapping) and (head := heads.rejected_head(data)):
                if kind == "delivery":  # it does not serve, so there is nothing to stop
                    head = (*head[:2], rows.REJECT, *head[3:])
                draft.entries[kind].append((position, head + heads.EMPTY_TAILS[kind], *self._blank))
        draft.count += 1

    def _entry(self, draft: _Draft, kind: str, record: Any) -> _Entry:
        head, (text, labels, vector, packed) = heads.common_head(record), self._blank
        if record.deleted:
            return draft.count, head + heads.EMPTY_TAILS[kind], *self._blank
        if kind == "delivery":
            if self.takes != "embedding" and record.context is not None:
                packed = fields.pack(record.context, "context")
            return draft.count, head, text, labels, vector, packed
        if kind == "ad":
            vector, packed = self._source_of(record)
            head += heads.ad_tail(record)
            labels = self.labels.pack(record.labels) if record.labels else labels
        else:
            head += heads.campaign_tail(record)
        try:
            text = to_utf8(record.targeting)
        except InvalidInput as error:
            raise InvalidInput(f"targeting, {error}") from None
        if record.schedule is not None:
            draft.schedules[draft.count] = schedule_clause(record.schedule)
        return draft.count, head, text, labels, vector, packed

    def _source_of(self, ad: Ad) -> tuple[bytes, bytes]:
        """Its vector and its features. An ad may carry both, for indexes with and without a model."""
        if ad.features is not None and self.takes != "embedding":
            return self._blank[2], fields.pack(ad.features, "features")
        if self.takes == "features":
            raise InvalidInput("features is required: this index has a model, which makes the embeddings")
        if ad.embedding is not None:
            return vector_bytes(ad.embedding, self.spec.dim, "embedding"), b""
        if ad.features is not None:
            raise InvalidInput("features: this index has no model; give the ad an embedding")
        raise InvalidInput("embedding is required")

    def _finish(self, draft: _Draft) -> Encoded:
        ads, campaigns, deliveries, ad_reasons = None, None, None, {}
        places: dict[str, Sequence[int]] = {}
        features = contexts = tuple[bytes, ...]()
        if draft.entries["ad"]:
            positions, tuples, texts, labels, vectors, features = zip(*draft.entries["ad"], strict=True)
            places["ad"] = positions
            matrix = np.frombuffer(bytearray().join(vectors), np.float32).reshape(len(positions), -1)
            ads, errors = self.ad_rows(
                np.array(list(tuples), rows.AD), Blobs.of(texts), Blobs.of(labels), matrix
            )
            ads = replace(ads, targeting=_settled(draft, positions, ads.targeting, errors))
            refused = np.flatnonzero(ads.heads["action"] >= rows.STOP).tolist()
            ad_reasons = {row: draft.reasons[positions[row]] for row in refused}
        if draft.entries["campaign"]:
            positions, tuples, texts, *_ = zip(*draft.entries["campaign"], strict=True)
            programs, errors = self._programs(Blobs.of(texts))
            campaign_heads = refusing(np.array(list(tuples), rows.CAMPAIGN), errors)
            campaigns = CampaignRows(campaign_heads, _settled(draft, positions, programs, errors))
        if draft.entries["delivery"]:
            places["delivery"], tuples, *_, contexts = zip(*draft.entries["delivery"], strict=True)
            deliveries = np.array(list(tuples), rows.DELIVERY)
        rejected = [Rejection(*pair) for pair in sorted(draft.reasons.items())]
        all_rows = Rows(ads, campaigns, deliveries, ad_reasons)
        return Encoded(all_rows, rejected, draft.count, places, features, (), contexts)


def refusing(row_heads: np.ndarray, errors: dict[int, str]) -> np.ndarray:
    if errors:
        refused = list(errors)
        row_heads["action"][refused] = np.where(row_heads["paused"][refused], rows.STOP, rows.REJECT)
    return row_heads


def _settled(draft: _Draft, positions: tuple[int, ...], programs: Blobs, errors: dict[int, str]) -> Blobs:
    """Notes the batch's errors in the draft, and adds the draft's schedules to the programs."""
    draft.reasons |= {positions[row]: reason for row, reason in errors.items()}
    scheduled = (
        row for row, position in enumerate(positions) if position in draft.schedules and row not in errors
    )
    return programs.replacing(
        {row: with_clause(programs.at(row), draft.schedules[positions[row]]) for row in scheduled}
        if draft.schedules
        else {}
    )
