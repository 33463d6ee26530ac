"""Records after the indexer's work: valid, compiled and quantised, one array a field."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from mirach_protocol.blobs import Blobs

UPSERT = 0
DELETE = 1
STOP = 2  # a rejected record that said paused or deleted: the thing stays as it was, but stops serving
REJECT = 3  # any other rejected record with a readable id; it changes nothing, and explain reports it

# Optional ids and versions are ABSENT when missing, and an open flight reaches EARLIEST_US or LATEST_US.
_COMMON = [
    ("id", "i8"),
    ("version", "i8"),
    ("action", "u1"),
    ("paused", "?"),
    ("start_us", "i8"),
    ("end_us", "i8"),
]
# price: the eCPM at p = 1, before pacing. is_cpm: p does not count.
AD = np.dtype(
    [
        *_COMMON,
        ("campaign_id", "i8"),
        ("advertiser_id", "i8"),
        ("price", "f8"),
        ("is_cpm", "?"),
        ("bias", "f4"),
    ]
)
CAMPAIGN = np.dtype([*_COMMON, ("pacing", "f8")])
DELIVERY = np.dtype(_COMMON)


@dataclass(frozen=True)
class _Rows:
    heads: np.ndarray

    def __len__(self) -> int:
        return len(self.heads)

    def take(self, chosen: np.ndarray | slice) -> Self:
        columns: list[Any] = [getattr(self, field.name) for field in fields(self)]
        taken: list[Any] = [
            each.take(chosen) if isinstance(each, Blobs) else each[chosen] for each in columns
        ]
        return type(self)(*taken)


@dataclass(frozen=True)
class AdRows(_Rows):
    """`heads` are AD. The other columns mean something where the action is UPSERT."""

    targeting: Blobs  # programs
    labels: Blobs  # packed facts
    vectors: np.ndarray  # int8 [rows, dim]
    peaks: np.ndarray  # float32


@dataclass(frozen=True)
class CampaignRows(_Rows):
    """`heads` are CAMPAIGN."""

    targeting: Blobs


class VectorRows(NamedTuple):
    """What a model gives to distinct ads. It changes nothing else of them, and adds none."""

    ids: np.ndarray
    vectors: np.ndarray
    peaks: np.ndarray
    biases: np.ndarray

    def not_finite(self) -> list[int]:
        return np.flatnonzero(~(np.isfinite(self.peaks) & np.isfinite(self.biases))).tolist()


@dataclass(frozen=True)
class Rows:
    """A shard applies all of one at once. Rows of one type are in the order of their records."""

    ads: AdRows | None = None
    campaigns: CampaignRows | None = None
    deliveries: np.ndarray | None = None  # DELIVERY
    reasons: dict[int, str] | None = None  # why, for each row of `ads` that is STOP or REJECT
    vectors: VectorRows | None = None  # applied after `ads`
