"""What the page asks for, as JSON. Ids are text, since a browser rounds long numbers."""

import time
from typing import Any

import msgspec
import numpy as np

from mirach_node.serving.meters import Meters
from mirach_node.serving.node import Node
from mirach_node.shard import Shard
from mirach_protocol.errors import InvalidInput
from mirach_protocol.replies import Explanation, Reply, source_of
from mirach_protocol.requests import parse_ad_id
from mirach_protocol.wire.documents import from_json
from mirach_protocol.wire.replies import decode_reply
from mirach_protocol.wire.requests import encode_request
from mirach_protocol.wire.schema import raw

_WINDOW_S = 5.0
_TIMEOUT_S = 10.0
_ROWS = 200


def status(node: Node, meters: Meters) -> dict[str, Any]:
    now, recent = time.monotonic(), meters.searches.copy()
    window_s = min(_WINDOW_S, now - recent[0][0]) if len(recent) == recent.maxlen else _WINDOW_S
    calls = [call for call in recent if call[0] >= now - window_s]
    durations = [duration_s for _, duration_s, ok in calls if ok]
    p50_ms, p99_ms = (np.percentile(durations, [50, 99]) * 1000).tolist() if durations else (None, None)
    return msgspec.structs.asdict(stats := node.stats(now + _TIMEOUT_S)) | {
        "fed": stats.staleness_s is not None,
        "rate": len(calls) / window_s,
        "failure_rate": (len(calls) - len(durations)) / window_s,
        "p50_ms": p50_ms,
        "p99_ms": p99_ms,
    }


def schema(shard: Shard) -> dict[str, Any]:
    """The declared names, and a request to start from."""
    spec = shard.spec
    values = np.random.default_rng(0).normal(0, spec.dim**-0.5, (2, spec.dim)).round(2).tolist()
    user = '"user": {"id": null, "features": {}}' if shard.towers else f'"experts": {{"values": {values}}}'
    return {
        "attributes": {name: kind.name.lower() for name, kind in spec.attributes.items()},
        "labels": {name: kind.name.lower() for name, kind in spec.labels.items()},
        "example": f'{{\n  "k": 10,\n  "attributes": {{}},\n  {user}\n}}',
    }


class _Form(msgspec.Struct):
    request: str
    ad_id: str


def trial(node: Node, body: bytes) -> dict[str, Any]:
    """For each path, its ranked ads and funnel, and the explanation of the given ad or else the best."""
    try:
        form = msgspec.json.decode(body, type=_Form)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInput(str(error)) from None
    request, deadline = from_json(form.request.removeprefix("\ufeff")), time.monotonic() + _TIMEOUT_S
    data, parsed = encode_request(
        request | {"funnel": True, "details": True} if isinstance(request, dict) else request
    )
    (outcome,) = node.search([data], deadline)
    if isinstance(outcome, Exception):
        raise outcome
    reply = decode_reply(outcome, parsed)
    paths = reply.paths or {"": reply}
    best = next((path.ids[0] for path in paths.values() if path.ids), None)
    explanations = {}
    if (ad_id := parse_ad_id(form.ad_id.strip()) if form.ad_id.strip() else best) is not None:
        explanation = node.explain(
            raw.ExplainRequest(ad_id=ad_id, request=data).SerializeToString(), deadline
        )
        explanations = explanation.paths or {"": explanation}
    return {
        "source": source_of(reply),
        "paths": [
            {
                "name": name,
                "rank_by": asked.rank_by,
                **_ranking(path),
                "explanation": _explanation(explanations.get(name)),
            }
            for (name, path), asked in zip(paths.items(), parsed.paths, strict=True)
        ],
    }


def _ranking(reply: Reply) -> dict[str, Any]:
    relevance, advertisers = reply.relevance or [], reply.advertiser_ids or []
    rows = [
        {
            "id": str(ad_id),
            "score": reply.scores[at],
            "relevance": relevance[at] if relevance else None,
            "advertiser": str(advertisers[at]) if advertisers and advertisers[at] is not None else None,
        }
        for at, ad_id in enumerate(reply.ids[:_ROWS])
    ]
    return {"ads": rows, "returned": len(reply.ids), "eligible": reply.eligible, "funnel": reply.funnel}


def _explanation(explanation: Explanation | None) -> dict[str, Any] | None:
    if explanation is None:
        return None
    shown = ("reason", "message", "rejection", "ecpm", "relevance", "cutoff", "experts")
    return {"ad_id": str(explanation.ad_id)} | {name: getattr(explanation, name) for name in shown}
