"""The routers, their routes file, and the Services that clients call."""

from collections.abc import Sequence

from mirach_operator.children import workloads
from mirach_operator.children.names import ROUTES, address, router_name, selector, shard_name
from mirach_operator.children.network import service
from mirach_operator.children.programs import Program
from mirach_operator.index import Index, NodeSet
from mirach_operator.kinds import Manifest

_FINISHING_S = 30


def router_children(index: Index, routes: Sequence[tuple[NodeSet, int]]) -> list[Manifest]:
    """`routes` are sets and their shares."""
    spec, name, labels = index.spec, router_name(index), selector(index, "router")
    program = Program(index, "router", "router")
    program.file("routes", {"routes": [_route(program, nodes, share) for nodes, share in routes]})
    files = program.listen(verify_clients=bool(spec.tls and spec.tls.verify_clients))
    for part, file in zip(("cert", "key", "ca"), files, strict=False):
        program.option(f"node-tls-{part}", file)
    program.option("drain-delay", spec.handover_seconds)
    program.use_redis()
    program.annotations[ROUTES] = ",".join(nodes.name for nodes, _ in routes)
    template = workloads.pod_template(
        program,
        labels,
        spec.routers,
        index.images.cpu,
        workloads.allowance(spec.routers.resources, "500m", "1Gi" if spec.model else "512Mi"),
        workloads.HTTP_CHECKS,
        grace_s=spec.handover_seconds + _FINISHING_S,
    )
    return [
        *program.config_maps,
        service(index, index.name, labels),
        service(index, name, labels, clusterIP="None"),
        *workloads.deployed(index, name, labels, template, spec.routers.replicas, surge="50%"),
    ]


def _route(program: Program, nodes: NodeSet, share: int) -> dict[str, object]:
    index = program.index
    shards = [[address(index, shard_name(index, nodes, shard))] for shard in range(nodes.shards)]
    model = {"model": program.bundle(nodes.bundle)} if nodes.bundle else {}
    return {"name": nodes.name, "share": share, "shards": shards, **model}
