"""The log's rows as the columns that a shard applies."""

import numpy as np

from mirach_protocol.blobs import Blobs
from mirach_protocol.errors import InvalidInput
from mirach_protocol.log.entries import HEADS, Row
from mirach_protocol.rows import DELETE, STOP, AdRows, CampaignRows, Rows, VectorRows
from mirach_protocol.scalars import ABSENT


def to_rows(rows: list[Row], dim: int) -> Rows:
    ads, campaigns = ([row for row in rows if row.kind == kind] for kind in HEADS)
    return Rows(
        _ad_rows(ads, dim) if ads else None,
        CampaignRows(_heads(campaigns), Blobs.of([row.targeting for row in campaigns]))
        if campaigns
        else None,
        reasons={at: row.reason for at, row in enumerate(ads) if row.action >= STOP},
        vectors=_vector_rows(rows, dim) if len(ads) + len(campaigns) < len(rows) else None,
    )


def _vector_rows(rows: list[Row], dim: int) -> VectorRows | None:
    latest: dict[int, Row] = {}
    for row in rows:
        if row.kind == "delivery" and row.vector:
            latest[row.id] = row
        elif row.kind == "ad" and row.action <= DELETE:
            latest.pop(row.id, None)
    if not (kept := list(latest.values())):
        return None
    return VectorRows(np.array(list(latest), np.int64), *_scoring(kept, dim))


def _ad_rows(rows: list[Row], dim: int) -> AdRows:
    heads = _heads(rows)
    vectors, peaks, heads["bias"] = _scoring(rows, dim)
    targeting, labels = Blobs.of([row.targeting for row in rows]), Blobs.of([row.labels for row in rows])
    return AdRows(heads, targeting, labels, vectors, peaks)


def _scoring(rows: list[Row], dim: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    blank = bytes(dim)
    vectors = [row.vector or blank for row in rows]
    if wrong := set(map(len, vectors)) - {dim}:
        raise InvalidInput(f"the index log holds vectors of dim {wrong.pop()}, and the spec says {dim}")
    return (
        np.frombuffer(bytearray().join(vectors), np.int8).reshape(-1, dim),
        np.array([row.peak for row in rows], np.float32),
        np.array([row.bias for row in rows], np.float32),
    )


def _heads(rows: list[Row]) -> np.ndarray:
    layout = HEADS[rows[0].kind]
    blank = bytes(layout.itemsize)
    heads = np.frombuffer(bytearray().join([row.head or blank for row in rows]), layout)
    heads["id"], heads["action"] = [row.id for row in rows], [row.action for row in rows]
    # The writer has judged them. A second opinion, by another clock, could only make replicas differ.
    heads["version"] = ABSENT
    return heads
