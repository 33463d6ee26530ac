"""Apply on every replica. An ad's records go to the shard that knows it, and a campaign's to all.

A new ad N goes to shard N modulo the count.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from grpc import StatusCode

from mirach_node.routing.fanout import answer_of, start_call
from mirach_node.routing.replicas import Replica, Replicas
from mirach_protocol.errors import InvalidInput
from mirach_protocol.records import record_type
from mirach_protocol.replies import ApplyReport, KnownAd, Rejection
from mirach_protocol.scalars import to_id
from mirach_protocol.wire.failures import ServiceError
from mirach_protocol.wire.records import encode_record
from mirach_protocol.wire.replies import add_report, decode_known_ads
from mirach_protocol.wire.schema import MAX_LOCATED_ADS, raw

_Calls = list[tuple[Any, Replica]]


def apply(shards: Sequence[Replicas], records: list[Any], deadline: float) -> ApplyReport:
    require_every_replica(shards)
    report, ad_ids = ApplyReport(), {}
    for position, record in enumerate(records):
        if isinstance(record, InvalidInput):
            report.rejected.append(Rejection(position, str(record)))
        else:
            ad_ids[position] = _ad_id(record)
    homes = _homes(shards, set(ad_ids.values()), deadline)
    # Campaigns go in calls of their own, to be counted once, and runs of them keep their place in the order.
    for _, run in groupby(ad_ids, key=lambda position: ad_ids[position] is None):
        groups: dict[tuple[Replicas, ...], list[int]] = {}
        for position in run:
            groups.setdefault(homes[ad_ids[position]], []).append(position)
        sent = [
            _send(
                home,
                "Apply",
                raw.ApplyRequest(records_json=[encode_record(records[at])[0] for at in group]),
                deadline,
            )
            for home, group in groups.items()
        ]
        for group, answers in zip(groups.values(), _answers(sent), strict=True):
            add_report(report, answers[0], group)
    report.rejected.sort(key=lambda rejection: rejection.position)
    return report


def joined(reports: Sequence[ApplyReport]) -> ApplyReport:
    """Of several routes on the same records. Each has its own spec and model, so any may reject one."""
    rejected = {each.position: each for report in reversed(reports) for each in report.rejected}
    taken = reports[0].applied + reports[0].stale + len(reports[0].rejected) - len(rejected)
    applied = min(taken, max(report.applied for report in reports))
    return ApplyReport(applied, taken - applied, [rejected[position] for position in sorted(rejected)])


def locate(shards: Sequence[Replicas], ad_ids: list[int], deadline: float) -> list[list[KnownAd]]:
    """By shard, what any of its replicas knows."""
    require_every_replica(shards)
    known: list[list[KnownAd]] = [[] for _ in shards]
    for first in range(0, len(ad_ids), MAX_LOCATED_ADS):
        message = raw.LocateRequest(ad_ids=ad_ids[first : first + MAX_LOCATED_ADS])
        sent = [_send([shard], "Locate", message, deadline) for shard in shards]
        for own, answers in zip(known, _answers(sent), strict=True):
            own += [ad for answer in set(answers) for ad in decode_known_ads(answer)]
    return known


def _homes(
    shards: Sequence[Replicas], ad_ids: set[int | None], deadline: float
) -> dict[int | None, tuple[Replicas, ...]]:
    """Every shard that stores the ad, or else the one that remembers its highest version."""
    homes = {ad: tuple(shards) if ad is None else (shards[ad % len(shards)],) for ad in ad_ids}
    if len(shards) == 1:
        return homes
    best: dict[int, tuple[bool, int]] = {}
    by_shard = locate(shards, [ad for ad in ad_ids if ad is not None], deadline)
    for shard, known in zip(shards, by_shard, strict=True):
        for ad in known:
            if ad.id not in best or (ad.stored, ad.version) > best[ad.id]:
                best[ad.id], homes[ad.id] = (ad.stored, ad.version), (shard,)
            elif ad.stored and shard not in homes[ad.id]:
                homes[ad.id] += (shard,)
    return homes


def _ad_id(record: Any) -> int | None:
    """None for a campaign. Any shard will do to reject a record without a readable type or id."""
    try:
        return None if record_type(record) == "campaign" else to_id(record.get("id"), "id")
    except InvalidInput:
        return 0


def require_every_replica(shards: Sequence[Replicas]) -> None:
    for number, shard in enumerate(shards):
        if not shard.current or shard.ready_count() < len(shard.current):
            raise ServiceError(
                StatusCode.UNAVAILABLE, f"shard {number}: apply needs every replica to be ready"
            )


def _send(shards: Sequence[Replicas], method: str, message: Any, deadline: float) -> _Calls:
    data = message.SerializeToString()
    replicas = [replica for shard in shards for replica in shard.current.values()]
    return [(start_call(replica, method, data, deadline), replica) for replica in replicas]


def _answers(sent: list[_Calls]) -> list[list[Any]]:
    """Raises only once every call has ended, so that none overlaps the next write."""
    answered = [[answer_of(*call) for call in calls] for calls in sent]
    for answers in answered:
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
    return answered
