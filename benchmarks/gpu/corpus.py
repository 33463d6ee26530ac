"""The standard workload, encoded once and then repeated under fresh ids, so that it loads in seconds."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workload import Workload
from benchmarks.workload.attributes import TYPES
from mirach import Index
from mirach_indexer.columns import encode_table
from mirach_indexer.encoder import Encoder
from mirach_kernels.backend import Backend
from mirach_kernels.batch import Batch, Ranking
from mirach_node.search.planner import plan
from mirach_protocol.requests import parse_request
from mirach_protocol.rows import AdRows, Rows
from mirach_protocol.spec import parse_spec

DIM = 128
_UPDATES = 20_000


class Floats(NamedTuple):
    """The first ads, before rounding."""

    vectors: np.ndarray
    biases: np.ndarray
    bids: np.ndarray


class Encoded(NamedTuple):
    rows: list[AdRows]
    requests: list[dict[str, Any]]
    updates: list[dict[str, Any]]  # the first ads again, each with another's targeting
    floats: Floats


def encode(ads: int, eligible: float, seed: int, requests: int, k: int, float_ads: int) -> Encoded:
    workload = Workload(ads, eligible, seed, DIM)
    encoder = Encoder(parse_spec({"dim": DIM, "attributes": workload.attributes}))
    rows = [each.rows.ads for table in workload.tables() for each in encode_table(encoder, table)]
    records = list(workload.records(_UPDATES))
    updates = [ad | {"targeting": records[at - 1]["targeting"]} for at, ad in enumerate(records)]
    floats = Floats(*(part[:float_ads] for part in (workload.vectors, workload.biases, workload.bids)))
    return Encoded(rows, [workload.request(number, k) for number in range(requests)], updates, floats)


class Corpus:
    def __init__(self, encoded: Encoded, settings: Any) -> None:
        self.index, self.encoded = Index(DIM, TYPES, backend="gpu"), encoded
        self.requests, self.updates, self.floats = encoded[1:]
        self.backend: Any = self.index.shard._backend
        self.backend.device.settings = settings
        self._rows, self._applied, self.ads = encoded.rows, 0, 0
        self._noise = np.random.default_rng(0).integers(4, size=(2 * len(self._rows[0]), DIM), dtype=np.int8)

    def grow(self, ads: int) -> None:
        """A repeat keeps its targeting, takes other ads' bids and biases, and has its vector stirred."""
        while self.ads < ads:
            repeat, part = divmod(self._applied, len(self._rows))
            rows = self._rows[part].take(slice(ads - self.ads))
            heads, vectors = rows.heads.copy(), rows.vectors
            heads["id"] = self.ads + np.arange(len(rows))
            if repeat:
                heads["price"], heads["bias"] = (
                    np.roll(heads["price"], repeat),
                    np.roll(heads["bias"], -repeat),
                )
                vectors = np.maximum(vectors ^ self._noise[repeat % len(rows) :][: len(rows)], -127)
            self.index.shard.apply(Rows(replace(rows, heads=heads, vectors=vectors)))
            self.ads, self._applied = self.ads + len(rows), self._applied + 1

    def batch(self, requests: list[dict[str, Any]]) -> Batch:
        shard = self.index.shard
        questions = [each for request in requests for each in shard.check(parse_request(request)).questions]
        return plan(shard._contents, questions)[0]

    def check_against(self, other: Backend, batch: Batch) -> None:
        """The other backend reads the same tables."""
        other.update(self.backend.resident.tables, None)
        require_same(self.backend.search(batch), other.search(batch))


def require_same(rankings: list[Ranking], expected: list[Ranking]) -> None:
    for ours, theirs in zip(rankings, expected, strict=True):
        np.testing.assert_equal((ours.eligible, ours.counted), (theirs.eligible, theirs.counted))
        np.testing.assert_allclose(ours.best["score"], theirs.best["score"], rtol=1e-7)
        differs = ours.best["id"] != theirs.best["id"]  # allowed only where scores all but tie
        gaps = np.abs(np.diff(theirs.best["score"], prepend=np.inf, append=0))
        is_tied = np.minimum(gaps[1:], gaps[:-1]) <= 1e-9 * np.abs(theirs.best["score"])
        np.testing.assert_array_equal(np.flatnonzero(differs & ~is_tied), [], "the ids differ at these ranks")
