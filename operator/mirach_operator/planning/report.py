"""An index's status, and the events that its changes call for."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from mirach_operator.children.names import DIGEST, address, shard_selector
from mirach_operator.definitions.status import IndexStatus
from mirach_operator.index import Index, NodeSet
from mirach_operator.kinds import DEPLOYMENT, Manifest
from mirach_operator.planning.conditions import find, restated, timestamp
from mirach_operator.planning.drift import is_as_built
from mirach_operator.planning.problems import worst_problem
from mirach_operator.planning.rollout import Member
from mirach_operator.planning.view import (
    Problem,
    View,
    annotation,
    is_ready,
    is_rolled_out,
    name_of,
)

FIGURES_INTERVAL = timedelta(seconds=10)


class Event(NamedTuple):
    type: str
    reason: str
    message: str


def report(index: Index, view: View, members: Sequence[Member], built: Sequence[Manifest]) -> IndexStatus:
    main, problem = members[0].nodes, worst_problem(view)
    serving = _serving(index, view, members)
    # Pods and Deployments come by separate watches, so either may be ahead.
    waiting = next(_waits(index, view, members, built), None if serving else "new pods to be ready")
    not_ready = problem or (Problem("Progressing", f"Waiting for {waiting}") if waiting else None)
    uncovered = Problem("NotServing", "No ready router has a ready node of every shard")
    covered = Problem("Serving", f"Requests go to set {' and '.join(serving)}")
    facts = (
        ("Ready", not not_ready, not_ready or Problem("Ready", "The whole spec is in effect")),
        ("Serving", bool(serving), covered if serving else uncovered),
        ("Degraded", bool(problem), problem or Problem("NoProblem", "Nothing is known to be wrong")),
    )
    old, busiest = index.status, max(members, key=lambda each: (each.role != "Vectors", each.share)).nodes
    status = replace(
        old,
        observed_generation=index.generation,
        conditions=tuple(restated(old.conditions, *fact, index.generation, view.now) for fact in facts),
        address=address(index, index.name),
        topic_prefix=index.topic_prefix,
        publish_options=" ".join(f"--{name}={value}" for name, value in index.kafka_options().items()),
        replicas=view.ready_replicas(index, main),
        selector=",".join(f"{name}={value}" for name, value in shard_selector(index, busiest, 0).items()),
        sets=tuple(member.to_status() for member in members),
    )
    return _with_figures(status, old, main, view)


def refused(old: IndexStatus, generation: int, fault: str, now: datetime) -> IndexStatus:
    """For a spec that cannot be read. What runs is left as it is."""
    why = Problem("InvalidSpec", "The spec cannot be used", fault)
    said = {
        kind: restated(old.conditions, kind, kind == "Degraded", why, generation, now)
        for kind in ("Ready", "Degraded")
    }
    conditions = {each.type: each for each in old.conditions} | said
    return replace(old, observed_generation=generation, conditions=tuple(conditions.values()))


def events(old: IndexStatus, new: IndexStatus) -> Iterator[Event]:
    before, after = ({each.name: (each.role, each.share) for each in status.sets} for status in (old, new))
    for name, (role, share) in after.items():
        if before and before.get(name) != (role, share):
            part = f"is {role.lower()}, with {share}% of the requests"
            part = "serves the requests with their own vectors" if role == "Vectors" else part
            yield Event("Normal", f"Set{role}", f"Set {name} {part}.")
    for name in sorted(before.keys() - after.keys()):
        yield Event("Normal", "SetRemoved", f"Set {name} is removed, as no router uses it.")
    for kind, severity in (("Degraded", "Warning"), ("Ready", "Normal")):
        was, now = find(old.conditions, kind), find(new.conditions, kind)
        if now and now.status == "True" and (not was or was.message != now.message):
            yield Event(severity, now.reason, now.message)


def _serving(index: Index, view: View, members: Sequence[Member]) -> list[str]:
    """The sets that answer. There are none unless both users and vectors are answered, where both are."""
    routed = [each for each in members if each.nodes.name in view.sets_in_use]
    whole = [each.nodes for each in routed if view.ready_replicas(index, each.nodes)]
    needed = {not each.nodes.bundle for each in routed if each.is_routed}
    return [nodes.name for nodes in whole] if needed <= {not nodes.bundle for nodes in whole} else []


def _waits(index: Index, view: View, members: Sequence[Member], built: Sequence[Manifest]) -> Iterator[str]:
    deployments = [child for child in built if child["kind"] == DEPLOYMENT.name]
    for member in members:
        if member.role == "Starting":
            yield f"set {member.nodes.name} to be ready, while set {members[0].nodes.name} serves"
    for child in built:
        found = view.children.get((child["kind"], name_of(child)))
        if not (found and is_as_built(child, found)) or (
            child["kind"] == DEPLOYMENT.name and not is_rolled_out(found)
        ):
            yield "new pods to be ready"
    templates = {annotation(child["spec"]["template"], DIGEST) for child in deployments}
    is_leaving = any(member.role == "Leaving" for member in members)
    if is_leaving or any(annotation(pod, DIGEST) not in templates for pod in view.pods):
        yield "old pods to stop"
    names = len(index.spec.attributes) + len(index.spec.labels)
    for pod in filter(is_ready, view.pods):
        reading = view.readings.get(name_of(pod))
        if reading and reading.names is not None and reading.names < names:
            yield "nodes to learn the new attributes and labels"


def _with_figures(status: IndexStatus, old: IndexStatus, main: NodeSet, view: View) -> IndexStatus:
    shards = view.readings_by_shard(main)
    is_same_set = bool(old.sets) and old.sets[0].name == main.name
    models = (reading.model for shard in shards for reading in shard if reading.model)
    status = replace(status, model=next(models, old.model if is_same_set else None))
    ads = lag_s = None
    if (staleness_s := view.staleness_s(main)) is not None:
        ads = sum(max(reading.ads for reading in shard) for shard in shards)
        lag_s = int(staleness_s)
    since = datetime.fromisoformat(old.measured_at) if old.measured_at else None
    if (ads, lag_s) == (old.ads, old.lag_seconds) or (since and abs(view.now - since) < FIGURES_INTERVAL):
        return status
    return replace(status, ads=ads, lag_seconds=lag_s, measured_at=timestamp(view.now))
