"""An eligible ad's own shard knows its score. Its rank and the cut-off depend on every shard."""

from collections.abc import Callable

from grpc import StatusCode

from mirach_protocol.replies import Explanation, Reason, Reply
from mirach_protocol.requests import Path
from mirach_protocol.wire.failures import ServiceError

SCORED = (Reason.BELOW_FLOOR, Reason.CAPPED, Reason.OUTRANKED, Reason.SERVED)


def restate(explanation: Explanation, path: Path, reply: Reply, count_ahead: Callable[[], int]) -> None:
    """Rewrites one shard's explanation against the merged reply, which has `details`."""
    explanation.cutoff = cutoff = reply.scores[-1] if len(reply.ids) == path.k else None
    if explanation.reason is Reason.BELOW_FLOOR:
        return
    score, advertiser, cap = explanation.score, explanation.advertiser_id, path.max_per_advertiser
    if explanation.ad_id in reply.ids:
        explanation.reason, explanation.rank = Reason.SERVED, reply.ids.index(explanation.ad_id) + 1
        explanation.message = (
            f"served at rank {explanation.rank:,} of {len(reply.ids):,}, with a score of {score:.6g}"
        )
        return
    explanation.rank = rank = count_ahead() + 1
    if advertiser is not None and (reply.advertiser_ids or []).count(advertiser) == cap:
        explanation.reason = Reason.CAPPED
        explanation.message = f"advertiser {advertiser} has reached its cap of {cap:,} with better ads"
    elif cutoff is not None:
        explanation.reason = Reason.OUTRANKED
        explanation.message = (
            f"its score of {score:.6g} ranks {rank:,}, and the top {path.k:,} end at {cutoff:.6g}"
        )
    else:
        raise ServiceError(StatusCode.ABORTED, "the ad changed while it was being explained; ask again")
