"""One step for one index. The status is written first, since the children follow from the sets in it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mirach_operator.children.indexers import indexer_children
from mirach_operator.children.names import COMPONENT, GENERATION, SET
from mirach_operator.children.network import policies
from mirach_operator.children.nodes import node_children
from mirach_operator.children.routers import router_children
from mirach_operator.definitions.status import IndexStatus
from mirach_operator.index import Index
from mirach_operator.kinds import CHILDREN, CONFIG_MAP, DEPLOYMENT, Kind, Manifest
from mirach_operator.planning.drift import has_drifted
from mirach_operator.planning.report import report
from mirach_operator.planning.rollout import Member, advance
from mirach_operator.planning.view import View, is_ending, is_ready, is_rolled_out, label, name_of, routes_of

_KINDS = {kind.name: kind for kind in CHILDREN}


class Write(NamedTuple):
    """A creation has nothing `found`, and a deletion nothing `built`."""

    kind: Kind
    name: str
    built: Manifest | None
    found: Manifest | None


class Plan(NamedTuple):
    status: IndexStatus
    writes: list[Write]


def plan(index: Index, view: View) -> Plan:
    members = advance(index, view)
    built = build(index, members)
    status = report(index, view, members, list(built.values()))
    writes = [
        Write(_KINDS[kind], name, child, found)
        for (kind, name), child in built.items()
        if (found := view.children.get((kind, name))) is None or has_drifted(child, found)
    ]
    is_rolling = any(write.kind == DEPLOYMENT for write in writes)
    return Plan(status, [*_deletions(view, built, is_rolling), *writes])


def build(index: Index, members: Sequence[Member]) -> dict[tuple[str, str], Manifest]:
    """By kind and name, with what a pod needs before its Deployment."""
    children = policies(index)
    for member in members:
        children += [*indexer_children(index, member.nodes), *node_children(index, member.nodes)]
    children += router_children(index, [(each.nodes, each.share) for each in members if each.is_routed])
    children.sort(key=lambda child: CHILDREN.index(_KINDS[child["kind"]]))
    return {(child["kind"], name_of(child)): child for child in children}


def _deletions(view: View, built: dict[tuple[str, str], Manifest], is_rolling: bool) -> Iterator[Write]:
    # The status may not know every set, as after a restore from a backup.
    used = {name for router in view.routers if is_ready(router) for name in routes_of(router)}
    used |= {name.rpartition("-")[2] for name in used}
    rolling = {
        label(child, COMPONENT)
        for (kind, _), child in view.children.items()
        if kind == DEPLOYMENT.name and (is_rolling or not is_rolled_out(child))
    }
    mounted = {
        volume.get("configMap", {}).get("name") for pod in view.pods for volume in pod["spec"]["volumes"]
    }
    for (kind, name), found in view.children.items():
        if (kind, name) in built or is_ending(found) or used & {label(found, SET), label(found, GENERATION)}:
            continue
        if kind != CONFIG_MAP.name or not (name in mounted or label(found, COMPONENT) in rolling):
            yield Write(_KINDS[kind], name, None, found)
