"""A set's nodes: for each shard a Deployment and a headless Service."""

from collections.abc import Iterator

from mirach_operator.children import workloads
from mirach_operator.children.names import MAX_STALENESS, SOURCE, shard_name, shard_selector
from mirach_operator.children.network import service
from mirach_operator.children.programs import POD_NAME, Program
from mirach_operator.index import Index, NodeSet
from mirach_operator.kinds import Manifest

_GRACE_S = 120  # to finish calls, and then to save a snapshot


def node_children(index: Index, nodes: NodeSet) -> Iterator[Manifest]:
    resources = workloads.allowance(nodes.resources, "1", "2Gi", gpus=int(nodes.device == "gpu"))
    # A drain takes the next replica as soon as this one's successor is ready, and DNS may not show that yet.
    linger_s = index.spec.handover_seconds
    for shard in range(nodes.shards):
        name, labels = shard_name(index, nodes, shard), shard_selector(index, nodes, shard)
        program = _program(index, nodes, shard, workloads.threads(resources))
        # The stopping nodes of a deleted index of this name are still in DNS, and may hold other ads.
        own = labels | {SOURCE: index.source}
        template = workloads.pod_template(
            program, own, nodes.pods, nodes.image, resources, workloads.HTTP_CHECKS, _GRACE_S, linger_s
        )
        yield from program.config_maps
        # Routers follow each node's health themselves, and so should learn of a new one early.
        yield service(index, name, own, clusterIP="None", publishNotReadyAddresses=True)
        yield from workloads.deployed(index, name, labels, template, nodes.replicas, int(nodes.pods.surge))


def _program(index: Index, nodes: NodeSet, shard: int, threads: int) -> Program:
    program = Program(index, "node", "serve")
    # The log brings the attributes, so a new one restarts no node.
    program.spec(dim=nodes.dim, deleteRetention=index.spec.delete_retention)
    program.use_kafka(nodes.generation)
    program.listen(verify_clients=True)
    program.option("shard", f"{shard}/{nodes.shards}")
    program.option("backend", nodes.device)
    program.option("threads", threads)
    program.option("fronts", nodes.pods.fronts or None)
    program.option("max-staleness", nodes.pods.max_staleness_seconds)
    program.annotations[MAX_STALENESS] = str(nodes.pods.max_staleness_seconds)
    program.args.append(f"--replica-name={POD_NAME}")
    if snapshots := index.spec.snapshots:
        claim = snapshots.claim_name
        source: Manifest = {"persistentVolumeClaim": {"claimName": claim}} if claim else {"emptyDir": {}}
        folder = program.mount("snapshots", "/var/lib/mirach/snapshots", source, is_writable=True)
        program.option("snapshots", f"{folder}/{index.name}-{nodes.name}")
        program.option("snapshot-interval", snapshots.interval_seconds)
    return program
