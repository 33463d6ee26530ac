"""Compares each replica with a fresh `Index`: whole replies, and every ad's state through explain."""

from collections import Counter

from msgspec.structs import replace

from benchmarks.crashes.faults import Fleet
from mirach import Explanation, Index, Reason
from mirach_protocol.log.surveys import survey
from mirach_protocol.log.things import partition_of, shard_partitions
from tests.oracle import World

_SEARCHES = 30


def audit(fleet: Fleet, world: World) -> Counter[str]:
    counts: Counter[str] = Counter()
    with fleet.traffic.paused():
        fleet.settle()
        partitions = len(survey(fleet.site.broker.admin(), fleet.site.topics.log).ends)
        for place, node in fleet.nodes.items():
            own, expected = shard_partitions(*place, partitions), Index.from_file(fleet.site.spec_file, "cpu")
            things = [(record.get("type", "ad"), record["id"]) for record in fleet.traffic.records]
            pairs = zip(things, fleet.traffic.records, strict=True)
            expected.apply(record for thing, record in pairs if partition_of(thing, partitions) in own)
            with node.client() as client:
                for request in (world.request(paths=False) | {"k": 16_384} for _ in range(_SEARCHES)):
                    counts["searches"] += 1
                    reply = replace(client.search(request), staleness_s=None)
                    counts["different replies"] += reply != expected.search(request)
                for number in {number for kind, number in things if kind == "ad"}:
                    got, right = (_state(each.explain(number, request)) for each in (client, expected))
                    counts["ads"] += 1
                    if got != right:
                        difference = "lost" if right else "back from deletion"
                        counts["in another state" if got and right else difference] += 1
    return counts


def _state(explanation: Explanation) -> Explanation | None:
    """None if it is not stored. Which record of a scattered ad came last, and was rejected, is left open."""
    if explanation.score is None:
        return None
    if explanation.ad_id % 2 and explanation.reason is Reason.REJECTED:
        explanation = replace(explanation, reason=Reason.PAUSED, message="it is paused")
    return replace(explanation, rejection=None) if explanation.ad_id % 2 else explanation
