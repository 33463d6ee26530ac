"""Where an ad that is eligible, and reaches the floor, stands against a reply."""

from collections.abc import Callable

from mirach_protocol.replies import Explanation, Reason, Reply
from mirach_protocol.requests import Path


def state_standing(
    explanation: Explanation, path: Path, reply: Reply, count_ahead: Callable[[], int]
) -> bool:
    """The reply has `details`. Returns False if it cannot account for the ad, which must have changed."""
    explanation.cutoff = cutoff = reply.scores[-1] if len(reply.ids) == path.k else None
    if explanation.reason is Reason.BELOW_FLOOR:
        return True
    score, advertiser, cap = explanation.score, explanation.advertiser_id, path.max_per_advertiser
    if explanation.ad_id in reply.ids:
        explanation.reason, explanation.rank = Reason.SERVED, reply.ids.index(explanation.ad_id) + 1
        explanation.message = (
            f"served at rank {explanation.rank:,} of {len(reply.ids):,}, with a score of {score:.6g}"
        )
        return True
    explanation.rank = rank = count_ahead() + 1
    if advertiser is not None and (reply.advertiser_ids or []).count(advertiser) == cap:
        explanation.reason = Reason.CAPPED
        explanation.message = f"advertiser {advertiser} has reached its cap of {cap:,} with better ads"
        return True
    if cutoff is not None:
        explanation.reason = Reason.OUTRANKED
        explanation.message = (
            f"its score of {score:.6g} ranks {rank:,}, and the top {path.k:,} end at {cutoff:.6g}"
        )
    return cutoff is not None
