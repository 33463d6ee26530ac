"""The indexers of one generation. Sets that differ only in shards or device share them."""

from mirach_operator.children import workloads
from mirach_operator.children.names import GENERATION, OWN_VECTORS, STATUS_PORT, selector
from mirach_operator.children.programs import Program
from mirach_operator.index import Index, NodeSet
from mirach_operator.kinds import Manifest


def indexer_children(index: Index, nodes: NodeSet) -> list[Manifest]:
    spec, generation = index.spec, nodes.generation
    program = Program(index, "indexer", "indexer")
    program.spec(
        dim=nodes.dim, attributes=spec.attributes, labels=spec.labels, deleteRetention=spec.delete_retention
    )
    program.use_kafka(generation)
    program.option("model", nodes.bundle and program.bundle(nodes.bundle))
    program.option("partitions", index.kafka.partitions)
    program.option("port", STATUS_PORT)
    if index.kafka.accept_partial:
        program.args.append("--accept-partial")
    name = "-".join(filter(None, [index.name, "indexers", generation]))
    labels = selector(index, "indexer") | {GENERATION: generation or OWN_VECTORS}
    resources = workloads.allowance(spec.indexers.resources, "500m", "1Gi")
    template = workloads.pod_template(
        program, labels, spec.indexers, index.images.cpu, resources, workloads.GRPC_CHECKS, grace_s=30
    )
    return [
        *program.config_maps,
        *workloads.deployed(index, name, labels, template, spec.indexers.replicas, surge=1),
    ]
