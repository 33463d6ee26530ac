"""Which sets of nodes should run, and which of them routers should use.

    Starting ──ready──► Main, Canary or Vectors ──replaced──► Leaving ──no router has it──► gone

A set that never served goes as soon as it is unwanted, which frees its GPUs for the next.
"""

from typing import NamedTuple

import msgspec

from mirach_operator.children.names import router_name
from mirach_operator.definitions.status import Role, SetStatus
from mirach_operator.index import Index, NodeSet
from mirach_operator.planning.view import View, is_rolled_out, routes_of

_CAUGHT_UP_S = 2.0
_ROUTED = ("Main", "Canary", "Vectors")


class Member(NamedTuple):
    nodes: NodeSet
    role: Role
    share: int
    has_served: bool

    @classmethod
    def of(cls, status: SetStatus) -> "Member":
        return cls(msgspec.convert(status.settings, NodeSet), status.role, status.share, status.has_served)

    @property
    def is_routed(self) -> bool:
        return self.role in _ROUTED

    def to_status(self) -> SetStatus:
        nodes = self.nodes
        return SetStatus(
            name=nodes.name,
            role=self.role,
            share=self.share,
            shards=nodes.shards,
            device=nodes.device,
            has_served=self.has_served,
            model=nodes.bundle.path if nodes.bundle else None,
            generation=nodes.generation,
            settings=_without_nulls(msgspec.json.decode(msgspec.json.encode(nodes))),
        )


def advance(index: Index, view: View) -> list[Member]:
    """The Main set is first. Only wanted sets follow the spec: less memory may suit new shards, not old."""
    wanted = {nodes.name: nodes for nodes in (index.main, index.canary, index.vectors) if nodes}
    served = {
        member.nodes.name: member
        for member in map(Member.of, index.status.sets)
        if member.has_served or (member.is_routed and view.ready_replicas(index, member.nodes))
    }
    routed = [member for member in served.values() if member.is_routed]
    routed_names = {member.nodes.name for member in routed}

    def serving_for(nodes: NodeSet) -> NodeSet | None:
        """The set itself once it can take the load, and until then one with the same model."""
        needed = 1 if nodes.name in served else nodes.replicas
        is_joining = routed and nodes.name not in routed_names
        is_current = not is_joining or _has_caught_up(index, nodes, routed[0].nodes, view)
        if is_current and view.ready_replicas(index, nodes) >= needed:
            return nodes
        return next((each.nodes for each in routed if each.nodes.generation == nodes.generation), None)

    last_main = next((member.nodes for member in routed if member.role == "Main"), index.main)
    main, canary = serving_for(index.main) or last_main, index.canary and serving_for(index.canary)
    vectors = index.vectors and serving_for(index.vectors)
    if not main.bundle:  # there is no model, or it is not ready, and a canary alone would get every user
        main, canary = vectors or main, None
    roles: dict[str, tuple[Role, int]] = {main.name: ("Main", 100)}
    if canary and canary.name != main.name:
        roles = {main.name: ("Main", 100 - index.canary_share), canary.name: ("Canary", index.canary_share)}
    if vectors:
        roles.setdefault(vectors.name, ("Vectors", 100))
    for name in wanted:
        roles.setdefault(name, ("Starting", 0))
    for name in served:
        if _may_be_used(name, index, view):
            roles.setdefault(name, ("Leaving", 0))
    members = []
    for name, (role, share) in roles.items():
        nodes = wanted.get(name) or served[name].nodes
        if role in _ROUTED and _was_scaled_up(index):
            nodes = msgspec.structs.replace(nodes, replicas=max(nodes.replicas, index.spec.replicas))
        has_served = name in served or (role != "Starting" and view.ready_replicas(index, nodes) > 0)
        members.append(Member(nodes, role, share, has_served))
    return members


def _was_scaled_up(index: Index) -> bool:
    """While a new set starts. The load is on the old one, and that is what an autoscaler has seen."""
    earlier = (each.settings["replicas"] for each in index.status.sets if each.name == index.main.name)
    return index.spec.replicas > next(earlier, index.spec.replicas)


def _has_caught_up(index: Index, nodes: NodeSet, serving: NodeSet, view: View) -> bool:
    """A node is ready up to a minute behind, and a move to it would bring paused ads back."""
    known, own = view.staleness_s(serving), view.staleness_s(nodes)
    if own is None:
        return known is None
    is_lost = known is None and not view.ready_replicas(index, serving)  # and not just too busy to answer
    return is_lost or own <= (known or 0) + _CAUGHT_UP_S


def _may_be_used(name: str, index: Index, view: View) -> bool:
    """Until a rollout is over, a lost router of the old kind would be replaced by another."""
    routers = view.deployment(router_name(index))
    if routers is None or not is_rolled_out(routers):
        return True
    return any(name in routes_of(router) for router in (routers["spec"]["template"], *view.routers))


def _without_nulls(fields: dict) -> dict:
    return {
        name: _without_nulls(value) if isinstance(value, dict) else value
        for name, value in fields.items()
        if value is not None
    }
