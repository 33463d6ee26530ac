"""Replies, explanations, stats and reports to messages and back."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from grpc import StatusCode
from msgspec.structs import asdict

from mirach_protocol.replies import (
    ApplyReport,
    ExpertShare,
    Explanation,
    Funnel,
    KnownAd,
    Reason,
    Rejection,
    Reply,
    RouteStats,
    ServerStats,
    WithoutHistory,
)
from mirach_protocol.requests import Path, Request
from mirach_protocol.scalars import ABSENT
from mirach_protocol.wire.failures import failure
from mirach_protocol.wire.schema import raw

ARRAYS = {
    "ids": np.dtype("<i8"),
    "scores": np.dtype("<f8"),
    "relevance": np.dtype("<f8"),
    "advertiser_ids": np.dtype("<i8"),
}
Outcome = bytes | Exception  # of one search: a serialised SearchReply, or why there is none


def encode_reply(reply: Reply, staleness_s: float | None) -> bytes:
    message = raw.SearchReply(staleness_s=staleness_s)
    if reply.model:
        message.MergeFrom(raw.SearchReply(model=reply.model, without_history=reply.without_history))
    if not reply.paths:
        _fill(message, reply)
    for name, path in reply.paths.items():
        _fill(message.paths.add(key=name).value, path)
    return message.SerializeToString()


def _fill(message: Any, reply: Reply) -> None:
    message.eligible = reply.eligible
    if count := len(reply.ids):
        integers, doubles = struct.Struct(f"<{count}q").pack, struct.Struct(f"<{count}d").pack
        message.ids.append(integers(*reply.ids))
        message.scores.append(doubles(*reply.scores))
        if reply.relevance and reply.advertiser_ids:
            message.relevance.append(doubles(*reply.relevance))
            message.advertiser_ids.append(
                integers(*[ABSENT if each is None else each for each in reply.advertiser_ids])
            )
    if reply.funnel:
        message.funnel.MergeFrom(raw.Funnel(**asdict(reply.funnel)))


def decode_reply(data: bytes, request: Request) -> Reply:
    message = raw.SearchReply.FromString(data)
    if request.names:
        parts = zip(request.names, path_replies(message, request), request.paths, strict=True)
        reply = Reply([], [], 0, paths={name: _reply(part, path) for name, part, path in parts})
    else:
        reply = _reply(message, request.paths[0])
    if message.HasField("staleness_s"):
        reply.staleness_s = message.staleness_s
    if message.missing_shards:
        reply.missing_shards = list(message.missing_shards)
    if message.model:
        reply.model, reply.without_history = message.model, _without_history(message)
    return reply


def _without_history(message: Any) -> WithoutHistory | None:
    return WithoutHistory(message.without_history) if message.without_history else None


def path_replies(message: Any, request: Request) -> list[Any]:
    """The part of a SearchReply that answers each of the request's paths."""
    by_name = {entry.key: entry.value for entry in message.paths}
    return [by_name[name] for name in request.names] or [message]


def array(message: Any, name: str) -> np.ndarray:
    return np.frombuffer(b"".join(getattr(message, name)[:]), ARRAYS[name])


def _reply(message: Any, path: Path) -> Reply:
    reply = Reply(array(message, "ids").tolist(), array(message, "scores").tolist(), message.eligible)
    if path.details:
        reply.relevance = array(message, "relevance").tolist()
        advertisers = array(message, "advertiser_ids").tolist()
        reply.advertiser_ids = [None if each == ABSENT else each for each in advertisers]
    if path.funnel:
        reply.funnel = Funnel(*(getattr(message.funnel, step) for step in Funnel.__struct_fields__))
    return reply


def encode_results(results: Sequence[bytes | tuple[StatusCode, str]]) -> bytes:
    message = raw.SearchResults()
    for result in results:
        if isinstance(result, bytes):
            message.results.add(reply=result)
        else:
            message.results.add(error=raw.Error(code=result[0].value[0], message=result[1]))
    return message.SerializeToString()


def decode_results(data: bytes) -> list[Outcome]:
    return [
        failure(result.error.code, result.error.message) if result.HasField("error") else result.reply
        for result in raw.SearchResults.FromString(data).results
    ]


def explanation_message(explanation: Explanation) -> Any:
    nested = {
        "reason": explanation.reason.value,
        "values": [
            {"key": name, "value": _values(held)} for name, held in (explanation.values or {}).items()
        ],
        "experts": [asdict(share) for share in explanation.experts],
        "paths": [
            {"key": name, "value": explanation_message(path)} for name, path in explanation.paths.items()
        ],
    }
    return raw.Explanation(**asdict(explanation) | nested)


def _values(held: list) -> dict[str, list]:
    return {{str: "strings", int: "integers", dict: "points"}[type(held[0])]: held} if held else {}


def decode_explanation(data: bytes) -> Explanation:
    return _explanation(raw.Explanation.FromString(data))


def _explanation(message: Any) -> Explanation:
    values = {
        entry.key: [
            *entry.value.strings,
            *entry.value.integers,
            *({"lat": point.lat, "lon": point.lon} for point in entry.value.points),
        ]
        for entry in message.values
    }
    nested: dict[str, Any] = {
        "reason": Reason(message.reason),
        "without_history": _without_history(message),
        "values": values if message.HasField("clause") else None,
        "experts": [ExpertShare(share.gate, share.value) for share in message.experts],
        "paths": {entry.key: _explanation(entry.value) for entry in message.paths},
    }
    return Explanation(**_plain_fields(message) | nested)


def encode_stats(stats: ServerStats) -> bytes:
    return raw.StatsReply(**asdict(stats) | {"routes": map(asdict, stats.routes)}).SerializeToString()


def decode_stats(data: bytes) -> ServerStats:
    fields = _plain_fields(raw.StatsReply.FromString(data))
    fields["routes"] = [RouteStats(**_plain_fields(each)) for each in fields["routes"]]
    return ServerStats(**fields)


def encode_known_ads(ads: Sequence[KnownAd]) -> bytes:
    return raw.LocateReply(ads=map(asdict, ads)).SerializeToString()


def decode_known_ads(data: bytes) -> list[KnownAd]:
    return [KnownAd(ad.id, ad.stored, ad.version) for ad in raw.LocateReply.FromString(data).ads]


def encode_report(report: ApplyReport) -> bytes:
    rejected = [asdict(rejection) for rejection in report.rejected]
    return raw.ApplyReport(applied=report.applied, stale=report.stale, rejected=rejected).SerializeToString()


def add_report(total: ApplyReport, data: bytes, positions: Sequence[int]) -> None:
    """Adds the report on a part of the records, which stand at these positions in the whole."""
    message = raw.ApplyReport.FromString(data)
    total.applied += message.applied
    total.stale += message.stale
    total.rejected += [Rejection(positions[each.position], each.reason) for each in message.rejected]


def _plain_fields(message: Any) -> dict[str, Any]:
    return {
        field.name: None
        if field.has_presence and not message.HasField(field.name)
        else getattr(message, field.name)
        for field in message.DESCRIPTOR.fields
    }
