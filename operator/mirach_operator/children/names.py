"""The names, labels and ports by which children are found."""

from mirach_operator.index import Index, NodeSet, digest
from mirach_operator.kinds import INDEX, Kind, Manifest

GRPC_PORT, STATUS_PORT, METRICS_PORT = 7400, 7402, 9464
OPERATOR = "mirach-operator"
NAME, INSTANCE, COMPONENT, MANAGED_BY = (
    f"app.kubernetes.io/{label}" for label in ("name", "instance", "component", "managed-by")
)
SET, SHARD, GENERATION = "mirach.dev/set", "mirach.dev/shard", "mirach.dev/generation"
OWN_VECTORS = "own-vectors"  # the GENERATION of indexers without a model
SOURCE = "mirach.dev/source"  # of nodes: where their ads come from
DIGEST = "mirach.dev/digest"  # an annotation: of the child as it was built, or of a pod's template
BUILT_AS = "mirach.dev/built-as"  # an annotation: the child's name, which tells it from a copy
MAX_STALENESS = "mirach.dev/max-staleness"  # an annotation of nodes: their limit, in seconds
ROUTES = "mirach.dev/routes"  # an annotation of routers: the sets in their file, with commas between

Labels = dict[str, str]


def selector(index: Index, component: str | None = None) -> Labels:
    return {NAME: "mirach", INSTANCE: index.name} | ({COMPONENT: component} if component else {})


def shard_selector(index: Index, nodes: NodeSet, shard: int) -> Labels:
    return selector(index, "node") | {SET: nodes.name, SHARD: str(shard)}


def shard_name(index: Index, nodes: NodeSet, shard: int) -> str:
    return f"{index.name}-{nodes.name}-{shard}"


def router_name(index: Index) -> str:
    return f"{index.name}-routers"


def address(index: Index, service: str) -> str:
    return f"{service}.{index.namespace}.svc:{GRPC_PORT}"


def child(index: Index, kind: Kind, name: str, labels: Labels, **content: object) -> Manifest:
    """It does not block its owner's deletion."""
    owner = {"apiVersion": INDEX.api_version, "kind": INDEX.name, "name": index.name, "uid": index.uid}
    metadata = {
        "name": name,
        "namespace": index.namespace,
        "labels": labels | {MANAGED_BY: OPERATOR},
        "annotations": {DIGEST: digest(content), BUILT_AS: name},
        "ownerReferences": [owner | {"controller": True}],
    }
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **content}
