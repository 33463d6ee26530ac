"""What is under a RetrievalIndex's `spec`."""

from typing import Annotated, Literal

from msgspec import field

from mirach_protocol.limits import MAX_DIM, MAX_NAME_BYTES, MAX_NAMES
from mirach_protocol.resource.models import Model
from mirach_protocol.resource.notation import Name, Part, Rule, Word, about, in_cluster
from mirach_protocol.resource.pods import Count, Indexers, Nodes, Opaque, Resources, Routers
from mirach_protocol.resource.surroundings import Kafka, NetworkPolicy, Redis, Snapshots, Tls, Tracing
from mirach_protocol.schedules import CLOCK_PREFIX

KIND = "RetrievalIndex"
DURATION_PART = r"([0-9]+(?:\.[0-9]+)?) ?(ms|s|m|h|d)"
NAME_RULE = f"1 to {MAX_NAME_BYTES} printable bytes, and does not begin with '{CLOCK_PREFIX}'"

Device = Literal["cpu", "gpu"]
_Types = Annotated[
    dict[str, Annotated[str, in_cluster(enum=["string", "integer", "geo"], maxLength=7)]],
    in_cluster(maxProperties=MAX_NAMES),
]


def _name_rules(place: str) -> tuple[Rule, ...]:
    fits = rf"size(bytes(n)) <= {MAX_NAME_BYTES} && n.matches(r'^[^{CLOCK_PREFIX}\pC][^\pC]*$')"
    return (
        Rule(place, f"a name has {NAME_RULE}", f"self.{place}.all(n, {fits})"),
        Rule(
            place,
            "a name cannot be true or false, which kubectl makes of y, n, yes, no, on and off; quote those",
            f"!('true' in self.{place} || 'false' in self.{place})",
        ),
        Rule(
            place,
            "a name cannot be removed or change its type, since stored ads may use it; add another",
            f"oldSelf.{place}.all(n, n in self.{place} && self.{place}[n] == oldSelf.{place}[n])",
        ),
    )


def _own_dim(spec: str) -> str:
    """CEL for the length of the ads' own embeddings, or 0 if they are not served."""
    return (
        f"(!has({spec}.model) ? {spec}.dim : has({spec}.model.ownVectors) ? {spec}.model.ownVectors.dim : 0)"
    )


_OWN_DIM, _OLD_OWN_DIM = _own_dim("self"), _own_dim("oldSelf")


class Contents(Part):
    """What means the same on a laptop."""

    dim: Annotated[int, about("The length of every vector."), in_cluster(minimum=1, maximum=MAX_DIM)]
    attributes: Annotated[_Types, about("Facts about the user, which ads target: a type by name.")] = field(
        default_factory=dict
    )
    labels: Annotated[_Types, about("Facts about the ad, which requests filter: a type by name.")] = field(
        default_factory=dict
    )
    delete_retention: Annotated[
        str | float,
        about("How long a deleted thing's version is remembered: seconds, or a duration such as 36h."),
        in_cluster(pattern=f"^({DURATION_PART} ?)+$", maxLength=64, minimum=0),
    ] = "7d"


class IndexSpec(Contents):
    model: Annotated[Model | None, about("Encodes ads and users. Without one, callers send vectors.")] = None
    kafka: Annotated[Kafka | None, about("Where the ads come from."), in_cluster(isRequired=True)] = None
    shards: Annotated[int, about("How many parts the ads are split into.", ge=1, le=1024)] = 1
    replicas: Annotated[Count, about("Nodes for each shard. `kubectl scale` and autoscalers set it.")] = 1
    device: Annotated[Device, about("With gpu, each node asks for one nvidia.com/gpu.")] = "cpu"
    resources: Annotated[
        Resources, about("Of each node. Requests default to 1 CPU and 2Gi. The CPUs set its threads.")
    ] = field(default_factory=Resources)
    nodes: Annotated[Nodes, about("More about the nodes' pods.")] = field(default_factory=Nodes)
    routers: Annotated[Routers, about("The pods that clients call.")] = field(default_factory=Routers)
    indexers: Annotated[Indexers, about("The pods that write the index log.")] = field(
        default_factory=Indexers
    )
    redis: Annotated[Redis | None, about("The feature store, for routers and Feature resources.")] = None
    snapshots: Annotated[Snapshots | None, about("Shorten a node's start. By default there are none.")] = None
    tls: Annotated[Tls | None, about("For routers and nodes. By default there is none.")] = None
    tracing: Annotated[Tracing | None, about("Where traces go. By default nowhere.")] = None
    network_policy: Annotated[NetworkPolicy, about("Who may connect to the pods.")] = field(
        default_factory=NetworkPolicy
    )
    ipv6: Annotated[
        bool, about("Listen on IPv6 too, as probes need where that is a pod's first address.")
    ] = False
    image: Annotated[Word | None, about("For pods without a GPU. By default the operator's --image.")] = None
    gpu_image: Annotated[Word | None, about("For GPU nodes. By default the operator's --gpu-image.")] = None
    image_pull_secrets: Annotated[tuple[Name, ...], about("Names of Secrets, for every pod.")] = ()
    service_account_name: Annotated[Name | None, about("For every pod. Its token is not mounted.")] = None
    pod_security_context: Annotated[
        Opaque | None,
        about("Replaces the user, group and fsGroup of 65532. An empty one leaves them to OpenShift."),
    ] = None
    handover_seconds: Annotated[
        int,
        about("How long a stopping node or router serves on. It must outlast DNS caches.", ge=0, le=3600),
    ] = 35

    rules = (
        *_name_rules("attributes"),
        *_name_rules("labels"),
        Rule(
            "shards",
            "cannot be more than kafka.partitions",
            "self.shards <= self.kafka.partitions",
        ),
        Rule(
            "replicas",
            "must be 2 or more while nodes.surge is false, or an update would leave a shard uncovered",
            "self.nodes.surge || self.replicas > 1",
        ),
        Rule(
            "dim",
            "the length of the ads' own embeddings cannot change: it is dim, or beside a model "
            "model.ownVectors.dim; for another length, apply a second index with another kafka.topic",
            f"{_OWN_DIM} == {_OLD_OWN_DIM} || {_OWN_DIM} == 0 || {_OLD_OWN_DIM} == 0",
        ),
        Rule(
            "model",
            "can be added only with model.ownVectors.dim set to the present dim, since callers still send "
            "vectors; remove that once they all send users",
            f"has(oldSelf.model) || {_OWN_DIM} > 0",
        ),
        Rule(
            "model",
            "can be removed only after model.ownVectors has been added, since callers still send users; "
            "remove it once they all send vectors",
            f"has(self.model) || {_OLD_OWN_DIM} > 0",
        ),
        Rule(
            "tls",
            "cannot be added or removed, since an address speaks either TLS or plain text; apply a second "
            "index with kafka.topicPrefix set to this one's status.topicPrefix, move the clients to its "
            "address, and delete this one",
            "has(self.tls) == has(oldSelf.tls)",
        ),
    )
