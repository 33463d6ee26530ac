"""An eligible ad's own shard knows its score. Its rank and the cut-off depend on every shard."""

import functools
from typing import Any

from grpc import StatusCode
from msgspec.structs import replace

from mirach_node.routing.merge import for_shards, merge
from mirach_node.routing.route import Route
from mirach_node.routing.translation import Translated
from mirach_node.search.standing import state_standing
from mirach_protocol.replies import Explanation, Reason
from mirach_protocol.wire.failures import ServiceError
from mirach_protocol.wire.replies import decode_explanation, decode_reply
from mirach_protocol.wire.requests import read, read_explain
from mirach_protocol.wire.schema import raw

_SCORED = (Reason.BELOW_FLOOR, Reason.CAPPED, Reason.OUTRANKED, Reason.SERVED)


def explain(route: Route, data: bytes, deadline: float) -> Explanation:
    ad_id, message = read_explain(data)
    translated = _translated(route, message.request, deadline)
    message.request, request = for_shards(translated.data)
    found = map(decode_explanation, route.ask_all("Explain", message.SerializeToString(), deadline))
    own = min(found, key=lambda explanation: explanation.reason is Reason.UNKNOWN)
    by_path = [own.paths[name] for name in request.names] or [own]
    if any(each.reason in _SCORED for each in by_path):
        detailed = replace(request, paths=[replace(path, details=True) for path in request.paths])
        reply = decode_reply(
            merge(route.ask_all("Search", message.request, deadline), detailed, ()), detailed
        )
        for name, path, each in zip(request.names or [""], request.paths, by_path, strict=True):
            if each.reason not in _SCORED:
                continue
            rival = raw.CountAheadRequest(
                request=message.request, path=name, ad_id=ad_id, score=each.score, relevance=each.relevance
            )
            count = functools.partial(_count, route, rival, deadline)
            if reply.model != own.model or not state_standing(
                each, path, reply.paths.get(name, reply), count
            ):
                raise ServiceError(
                    StatusCode.ABORTED, "the ad changed while it was being explained; ask again"
                )
    without_history = translated.without_history or own.without_history
    return replace(by_path[0], paths=own.paths, model=own.model, without_history=without_history)


def count_ahead(route: Route, data: bytes, deadline: float) -> int:
    message = read("CountAheadRequest", data)
    message.request = for_shards(_translated(route, message.request, deadline).data)[0]
    return _count(route, message, deadline)


def _count(route: Route, message: Any, deadline: float) -> int:
    answers = route.ask_all("CountAhead", message.SerializeToString(), deadline)
    return sum(raw.CountAheadReply.FromString(answer).count for answer in answers)


def _translated(route: Route, request: bytes, deadline: float) -> Translated:
    (outcome,) = (
        route.translator.translate([request], deadline) if route.translator else [Translated(request)]
    )
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
