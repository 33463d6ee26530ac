"""One step for one index. The status is written first, since the children follow from the sets in it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mirach_operator.children.indexers import indexer_children
from mirach_operator.children.names import BUILT_AS, COMPONENT, DIGEST, GENERATION, OWN_VECTORS, SET
from mirach_operator.children.network import policies
from mirach_operator.children.nodes import node_children
from mirach_operator.children.routers import router_children
from mirach_operator.definitions.status import IndexStatus
from mirach_operator.index import Index
from mirach_operator.kinds import BUDGET, CHILDREN, CONFIG_MAP, DEPLOYMENT, Kind, Manifest
from mirach_operator.planning.drift import has_drifted
from mirach_operator.planning.report import report
from mirach_operator.planning.rollout import Member, advance
from mirach_operator.planning.view import (
    View,
    annotation,
    is_ending,
    is_rolled_out,
    label,
    mounted,
    name_of,
)

_KINDS = {kind.name: kind for kind in CHILDREN}
Place = tuple[str, str]  # a child's kind and name


class Write(NamedTuple):
    """A creation has nothing `found`, and a deletion nothing `built`."""

    kind: Kind
    name: str
    built: Manifest | None
    found: Manifest | None

    @property
    def place(self) -> Place:
        return self.kind.name, self.name

    @property
    def changes_pods(self) -> bool:
        """Whether it starts pods that are unlike any that run."""
        if self.kind != DEPLOYMENT or not self.built:
            return False
        new, old = (
            each and annotation(each["spec"]["template"], DIGEST) for each in (self.built, self.found)
        )
        return new != old


class Plan(NamedTuple):
    status: IndexStatus
    writes: list[Write]


class Planner:
    """Of one index. Most steps follow a change of some pod, so it keeps what it has built and compared."""

    def __init__(self) -> None:
        self._inputs: object = None
        self._built: dict[Place, Manifest] = {}
        self._intact: dict[Place, Manifest] = {}

    def plan(self, index: Index, view: View) -> Plan:
        members = advance(index, view)
        sets = [(member.nodes, member.share, member.is_routed, member.has_served) for member in members]
        if (inputs := (index.generation, index.status.secrets, sets)) != self._inputs:
            self._inputs, self._built, self._intact = inputs, build(index, members), {}
        writes = []
        for place, child in self._built.items():
            found = view.children.get(place)
            if found and (found is self._intact.get(place) or not has_drifted(child, found)):
                self._intact[place] = found
            else:
                writes.append(Write(_KINDS[place[0]], place[1], child, found))
        status = report(index, view, members, list(self._built.values()))
        is_rolling = any(write.kind == DEPLOYMENT for write in writes)
        # Such a pod would hold its GPU without starting, and be replaced as soon as the Secret came.
        writes = [write for write in writes if not _secrets_of_new_pods(write) & view.missing_secrets.keys()]
        return Plan(status, [*_deletions(view, self._built, is_rolling), *writes])


def build(index: Index, members: Sequence[Member]) -> dict[Place, Manifest]:
    """With what a pod needs before its Deployment."""
    children = policies(index)
    for member in members:
        own = [*indexer_children(index, member.nodes), *node_children(index, member.nodes)]
        # A set that has served nobody, and may never find room for all of its pods, must not block a drain.
        children += [each for each in own if member.has_served or each["kind"] != BUDGET.name]
    children += router_children(index, [(each.nodes, each.share) for each in members if each.is_routed])
    children.sort(key=lambda child: CHILDREN.index(_KINDS[child["kind"]]))
    return {(child["kind"], name_of(child)): child for child in children}


def _secrets_of_new_pods(write: Write) -> set[str]:
    if not (write.built and write.changes_pods):
        return set()
    pod = write.built["spec"]["template"]
    sources = (each.get("valueFrom", {}).get("secretKeyRef") for each in pod["spec"]["containers"][0]["env"])
    return mounted(pod, "secret", "secretName") | {source["name"] for source in sources if source}


def _deletions(view: View, built: dict[Place, Manifest], is_rolling: bool) -> Iterator[Write]:
    # The status may not know every set, as after a restore from a backup.
    used = view.sets_in_use | {name.partition("-")[2] or OWN_VECTORS for name in view.sets_in_use}
    used -= {label(child, each) for child in built.values() for each in (SET, GENERATION)}
    rolling = {
        label(child, COMPONENT)
        for (kind, _), child in view.children.items()
        if kind == DEPLOYMENT.name and (is_rolling or not is_rolled_out(child))
    }
    files = {name for pod in view.pods for name in mounted(pod, "configMap", "name")}
    for (kind, name), found in view.children.items():
        if (kind, name) in built or is_ending(found) or used & {label(found, SET), label(found, GENERATION)}:
            continue
        is_needed = kind == CONFIG_MAP.name and (name in files or label(found, COMPONENT) in rolling)
        if not is_needed and annotation(found, BUILT_AS) == name:
            yield Write(_KINDS[kind], name, None, found)
