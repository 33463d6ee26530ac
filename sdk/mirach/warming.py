"""Compiles or loads the kernels that a server will need, so that no caller waits for that."""

import gc

import numpy as np

from mirach.index import Index

_NAMES = {"s": "string", "n": "integer", "at": "geo"}
_FACTS = {"s": ["a", "b"], "n": 3, "at": {"lat": 1, "lon": 2}}
_RULE = "s in [a] and (n in [1..5] or not at within [1, 2, 5km])"


def warm(index: Index) -> None:
    """Writes go to a scratch index, and leave this one as it is."""
    dim, is_cpu = index.shard.spec.dim, index.stats().backend == "cpu"
    request = {"k": 2, "experts": {"values": np.ones((8, dim), np.float32)}, "funnel": True, "details": True}
    scratch = Index(dim, _NAMES, _NAMES, backend="cpu" if is_cpu else "reference", threads=1)
    ad = {"targeting": _RULE, "labels": _FACTS, "embedding": [1] * dim, "campaign_id": 1, "advertiser_id": 1}
    scratch.apply([{"type": "campaign", "id": 1, "targeting": "true"}, *(ad | {"id": at} for at in range(3))])
    scratch.apply([{"id": 0, "version": 1, "deleted": True}, ad | {"id": 1, "targeting": "true"}])
    options = {"attributes": _FACTS, "filter": _RULE, "max_per_advertiser": 1, "time_zone": "UTC"}
    options["exclude"] = {"ads": [9], "campaigns": [9], "advertisers": [9]}
    scratch.search_many([request | options, request | {"withheld": ["s"]}])
    scratch.explain(2, request | options)
    index.search_many(
        [request, request | {"max_per_advertiser": 1, "filter": "true", "rank_by": "relevance"}]
    )
    index.search(request)
    # A full collection would walk the compiler's many objects, and stall every call for tens of ms.
    gc.collect()
    gc.freeze()
