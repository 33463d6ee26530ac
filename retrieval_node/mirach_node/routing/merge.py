"""Shards' replies to the reply that one index of all their ads would give.

A cap is exact too. An ad that wins overall has no more ads ahead of it on its own shard, in all or from its
advertiser, so that shard returned it.
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from grpc import StatusCode

from mirach_protocol.replies import Funnel
from mirach_protocol.requests import Path, Request
from mirach_protocol.scalars import ABSENT
from mirach_protocol.wire.failures import ServiceError
from mirach_protocol.wire.replies import ARRAYS, path_replies
from mirach_protocol.wire.requests import decode_request, read
from mirach_protocol.wire.schema import raw


def for_shards(data: bytes) -> tuple[bytes, Request]:
    """The request with one clock for all shards and the details that merging needs, and as it was asked."""
    message = read("SearchRequest", data)
    request = decode_request(message)
    message.details = True
    for entry in message.paths:
        entry.value.ClearField("details")
    if not message.HasField("now"):
        message.now.seconds, message.now.nanos = divmod(time.time_ns(), 10**9)
    return message.SerializeToString(), request


def merge(replies: Sequence[bytes], request: Request, missing_shards: Sequence[int]) -> bytes:
    """Each reply must have `details`."""
    parts = [raw.SearchReply.FromString(reply) for reply in replies]
    staleness_s = max((part.staleness_s for part in parts if part.HasField("staleness_s")), default=None)
    whole = raw.SearchReply(staleness_s=staleness_s, missing_shards=missing_shards)
    if any(models := {part.model for part in parts}):
        if len(models) > 1:
            named = " and ".join(sorted(model or "none" for model in models))
            raise ServiceError(StatusCode.FAILED_PRECONDITION, f"the shards hold different models: {named}")
        whole.model = models.pop()
        if causes := [part.without_history for part in parts if part.without_history]:
            whole.without_history = causes[0]
    targets = [whole.paths.add(key=name).value for name in request.names] or [whole]
    by_path = zip(*(path_replies(part, request) for part in parts), strict=True)
    for target, path, path_parts in zip(targets, request.paths, by_path, strict=True):
        _merge_path(target, path, path_parts)
    return whole.SerializeToString()


def _merge_path(target: Any, path: Path, parts: Sequence[Any]) -> None:
    columns = {
        name: np.frombuffer(b"".join([chunk for part in parts for chunk in getattr(part, name)[:]]), dtype)
        for name, dtype in ARRAYS.items()
    }
    _require_distinct(columns["ids"])
    order = _ranking(columns["ids"], columns["scores"], columns["relevance"])
    if path.max_per_advertiser:
        order = order[_within_cap(columns["advertiser_ids"][order], path.max_per_advertiser)]
    order = order[: path.k]
    for name in ARRAYS if path.details else ("ids", "scores"):
        getattr(target, name).append(columns[name][order].tobytes())
    target.eligible = sum(part.eligible for part in parts)
    if path.funnel:
        for step in Funnel.__struct_fields__:
            setattr(target.funnel, step, sum(getattr(part.funnel, step) for part in parts))
        target.funnel.returned = len(order)


def _ranking(ids: np.ndarray, scores: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    order = (-scores).argsort(kind="stable")  # which merges the sorted runs
    ranked = scores[order]
    return np.lexsort((ids, -relevance, -scores)) if (ranked[1:] == ranked[:-1]).any() else order


def _within_cap(advertisers: np.ndarray, cap: int) -> np.ndarray:
    grouping = advertisers.argsort(kind="stable")
    grouped = advertisers[grouping]
    better_of_own = np.empty(len(advertisers), np.int64)
    better_of_own[grouping] = np.arange(len(grouped)) - grouped.searchsorted(grouped)
    return (better_of_own < cap) | (advertisers == ABSENT)


def _require_distinct(ids: np.ndarray) -> None:
    ids = np.sort(ids)
    if len(repeated := ids[1:][ids[1:] == ids[:-1]]):
        advice = "shards must hold different ads, and replicas of one shard belong together"
        raise ServiceError(StatusCode.FAILED_PRECONDITION, f"ad {repeated[0]} is on two shards; {advice}")
