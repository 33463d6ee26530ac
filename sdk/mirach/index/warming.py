"""Compiles or loads the kernels that a server will need, so that no caller waits for that."""

import gc
import itertools
from typing import Any

import numpy as np

from mirach.index import Index

_NAMES = {"s": "string", "n": "integer", "at": "geo"}
_FACTS = {"s": ["a", "b"], "n": 3, "at": {"lat": 1, "lon": 2}}
_RULE = "s in [a] and (n in [1..5] or not at within [1, 2, 5km])"
_SPRAWLING_RULE = " or ".join(f"(s in [a{at}] and n in [{at}])" for at in range(500))
_ADS = 2000  # enough to make every table grow


def warm(index: Index) -> None:
    """Writes go to a scratch index, and leave this one as it is."""
    dim, backend = index.shard.spec.dim, "cpu" if index.stats().backend == "cpu" else "reference"
    request = {"k": 2, "experts": {"values": np.ones((8, dim), np.float32)}, "funnel": True, "details": True}
    _exercise(Index(dim, _NAMES, _NAMES, backend, threads=1), request, np.ones(dim, np.float32))
    if index.stats().backend == "gpu":
        _launch_variants(dim)
    index.search_many(
        [request, request | {"max_per_advertiser": 1, "filter": "true", "rank_by": "relevance"}]
    )
    index.search(request)
    # A full collection would walk the compiler's many objects, and stall every call for tens of ms.
    gc.collect()
    gc.freeze()


def _launch_variants(dim: int) -> None:
    """A card has kernels for few experts or many, for one path or several, and with a filter or without."""
    scratch, embeddings = Index(dim, _NAMES, _NAMES, "gpu"), np.random.default_rng(0).random((_ADS, dim))
    scratch.apply(
        {"id": at, "targeting": f"s in [a, v{at}]", "embedding": embedding, "bid": at}
        for at, embedding in enumerate(embeddings)
    )
    for experts, paths, options in itertools.product((8, 16), (1, 2), ({}, {"filter": "true"})):
        request = {"k": 2, "attributes": _FACTS, "experts": {"values": embeddings[:experts]}}
        scratch.search_many([request | options] * paths)


def _exercise(scratch: Index, request: dict[str, Any], embedding: np.ndarray) -> None:
    ad = {"targeting": _RULE, "labels": _FACTS, "embedding": embedding, "campaign_id": 1, "advertiser_id": 1}
    scratch.apply([{"type": "campaign", "id": 1, "targeting": "true"}, ad | {"id": 0}, ad | {"id": 1}])
    scratch.apply(ad | {"id": at, "targeting": f"s in [v{at}, w{at}]"} for at in range(2, _ADS))
    scratch.apply({"id": at, "version": 1, "deleted": True} for at in range(3, _ADS))
    scratch.apply([ad | {"id": 2, "targeting": _SPRAWLING_RULE}])
    options = {"attributes": _FACTS, "filter": _RULE, "max_per_advertiser": 1, "time_zone": "UTC"}
    options["exclude"] = {"ads": [9], "campaigns": [9], "advertisers": [9]}
    scratch.search_many([request | options, request | {"withheld": ["s"]}])
    scratch.explain(1, request | options)
