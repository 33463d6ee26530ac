"""Indexes for benchmarks, and the check that comes before any timing."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mirach import Index


def loaded(index: Index, tables: Iterable[Any]) -> Index:
    for table in tables:
        if rejected := index.apply_table(table).rejected:
            raise ValueError(rejected[0].reason)
    return index


def twin(index: Index, backend: str, threads: int = 1) -> Index:
    """Searches the same arrays with another backend. Neither may be changed while the twin is in use."""
    spec = index.shard.spec
    labels = {name: kind.name for name, kind in spec.labels.items()}
    other = Index(spec.dim, index.attributes, labels, backend, threads)
    with index.shard.snapshot() as arrays:
        other.shard.restore(arrays)
    return other


def check_against_reference(index: Index, requests: Iterable[dict[str, Any]]) -> None:
    reference = twin(index, "reference")
    for request in requests:
        replies = index.search(request), reference.search(request)
        for name in request.get("paths", [None]):
            ours, right = (reply if name is None else reply.paths[name] for reply in replies)
            if (ours.ids, ours.eligible) != (right.ids, right.eligible) or not np.allclose(
                ours.scores, right.scores
            ):
                raise AssertionError("the answer differs from the reference's")
