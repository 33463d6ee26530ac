"""Apply on every replica: ad N goes to shard N modulo the count, and a campaign to all."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from grpc import StatusCode

from mirach_node.routing.fanout import answer_of, start_call
from mirach_node.routing.replicas import Replica, Replicas
from mirach_protocol.errors import InvalidInput
from mirach_protocol.records import record_type
from mirach_protocol.replies import ApplyReport, Rejection
from mirach_protocol.scalars import to_id
from mirach_protocol.wire.documents import record_json
from mirach_protocol.wire.failures import ServiceError
from mirach_protocol.wire.replies import add_report
from mirach_protocol.wire.schema import raw


def apply(shards: Sequence[Replicas], records: list[Any], deadline: float) -> ApplyReport:
    for number, shard in enumerate(shards):
        if not shard.current or shard.ready_count() < len(shard.current):
            raise ServiceError(
                StatusCode.UNAVAILABLE, f"shard {number}: apply needs every replica to be ready"
            )
    report, placed = ApplyReport(), []
    for position, record in enumerate(records):
        if isinstance(record, InvalidInput):
            report.rejected.append(Rejection(position, str(record)))
        else:
            placed.append((_home(record, len(shards)), position))
    # Campaigns go in calls of their own, to be counted once, and runs of them keep their place in the order.
    for _, run in groupby(placed, key=lambda pair: pair[0] is None):
        groups: dict[int | None, list[int]] = {}
        for home, position in run:
            groups.setdefault(home, []).append(position)
        sent = [
            _send(shards if home is None else [shards[home]], [records[at] for at in group], deadline)
            for home, group in groups.items()
        ]
        answered = [[answer_of(*call) for call in calls] for calls in sent]
        for group, answers in zip(groups.values(), answered, strict=True):
            for answer in answers:
                if isinstance(answer, Exception):
                    raise answer
            add_report(report, answers[0], group)  # type: ignore[arg-type]
    report.rejected.sort(key=lambda rejection: rejection.position)
    return report


def _send(shards: Sequence[Replicas], records: list[Any], deadline: float) -> list[tuple[Any, Replica]]:
    data = raw.ApplyRequest(records_json=map(record_json, records)).SerializeToString()
    replicas = [replica for shard in shards for replica in shard.current.values()]
    return [(start_call(replica, "Apply", data, deadline), replica) for replica in replicas]


def _home(record: Any, count: int) -> int | None:
    """None for every shard. Any shard will do to reject a record without a readable type or id."""
    try:
        return None if record_type(record) == "campaign" else to_id(record.get("id"), "id") % count
    except InvalidInput:
        return 0
