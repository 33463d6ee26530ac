"""What the operator sees of one index."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import msgspec

from mirach_operator.children.names import COMPONENT, ROUTES, SET, SHARD, shard_name
from mirach_operator.index import Index, NodeSet
from mirach_operator.kinds import DEPLOYMENT, Manifest

_LOST_AFTER = timedelta(minutes=1)


class Problem(NamedTuple):
    reason: str
    headline: str  # stays the same for as long as the problem does
    detail: str = ""


class RouteReading(msgspec.Struct):
    name: str
    model: str | None = None
    problem: str | None = None


class Reading(msgspec.Struct):
    """From a node's or router's status port."""

    ready: bool
    ads: int
    problem: str | None = None
    staleness_s: float | None = None
    model: str | None = None
    names: int | None = None
    routes: tuple[RouteReading, ...] = ()


@dataclass(frozen=True)
class View:
    now: datetime
    children: Mapping[tuple[str, str], Manifest]  # by kind and name
    all_pods: Sequence[Manifest]
    readings: Mapping[str, Reading] = field(default_factory=dict)  # by pod, of those that answered
    refusals: Sequence[Problem] = ()  # of writes
    missing_secrets: Mapping[str, Problem] = field(default_factory=dict)  # by name
    unshared_claims: Collection[str] = ()  # which one host at a time can mount

    @cached_property
    def pods(self) -> list[Manifest]:
        """Those that may have a process, even a stopping one. A pod on a lost host is never removed."""
        return sorted((pod for pod in self.all_pods if self._is_alive(pod)), key=name_of)

    @cached_property
    def routers(self) -> list[Manifest]:
        return [pod for pod in self.pods if label(pod, COMPONENT) == "router"]

    @cached_property
    def sets_in_use(self) -> set[str]:
        return {name for router in self.routers if is_ready(router) for name in routes_of(router)}

    def deployment(self, name: str) -> Manifest | None:
        found = self.children.get((DEPLOYMENT.name, name))
        return found if found and not is_ending(found) else None

    def ready_replicas(self, index: Index, nodes: NodeSet) -> int:
        """Of the shard that has the fewest."""
        shards = (self.deployment(shard_name(index, nodes, shard)) or {} for shard in range(nodes.shards))
        return min(shard.get("status", {}).get("readyReplicas", 0) for shard in shards)

    def readings_by_shard(self, nodes: NodeSet) -> list[list[Reading]]:
        """For each shard, those of its ready nodes, or else of any that have followed the log."""
        shards: dict[str | None, list[Reading]] = {}
        for pod in self.pods:
            reading = self.readings.get(name_of(pod))
            if reading and reading.staleness_s is not None and label(pod, SET) == nodes.name:
                shards.setdefault(label(pod, SHARD), []).append(reading)
        found = (shards.get(str(shard), []) for shard in range(nodes.shards))
        return [[reading for reading in shard if reading.ready] or shard for shard in found]

    def staleness_s(self, nodes: NodeSet) -> float | None:
        """The worst, if every shard has been heard."""
        shards = self.readings_by_shard(nodes)
        return max(each.staleness_s or 0 for shard in shards for each in shard) if all(shards) else None

    def _is_alive(self, pod: Manifest) -> bool:
        killed_at = pod["metadata"].get("deletionTimestamp")
        is_lost = killed_at and datetime.fromisoformat(killed_at) + _LOST_AFTER < self.now
        return not is_lost and pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


def name_of(manifest: Manifest) -> str:
    return manifest["metadata"]["name"]


def label(manifest: Manifest, name: str) -> str | None:
    return manifest["metadata"].get("labels", {}).get(name)


def annotation(manifest: Manifest, name: str) -> str:
    return manifest["metadata"].get("annotations", {}).get(name, "")


def mounted(pod: Manifest, source: str, field: str) -> set[str]:
    return {volume[source][field] for volume in pod["spec"].get("volumes", ()) if source in volume}


def routes_of(router: Manifest) -> list[str]:
    """The sets that a router's pod, or its template, sends requests to."""
    return annotation(router, ROUTES).split(",")


def condition(manifest: Manifest, kind: str) -> Manifest:
    return next(
        (each for each in manifest.get("status", {}).get("conditions", ()) if each["type"] == kind), {}
    )


def is_ending(manifest: Manifest) -> bool:
    return "deletionTimestamp" in manifest["metadata"]


def is_ready(pod: Manifest) -> bool:
    return condition(pod, "Ready").get("status") == "True" and not is_ending(pod)


def is_rolled_out(deployment: Manifest) -> bool:
    """Whether all of its pods are new and ready, but for those that are stopping."""
    status = deployment.get("status", {})
    counts = {status.get(count, 0) for count in ("replicas", "updatedReplicas", "readyReplicas")}
    is_seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return is_seen and counts == {deployment["spec"]["replicas"]}
