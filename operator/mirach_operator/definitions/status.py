"""What the operator reports. An index's `sets` are also its whole memory of a rollout."""

from collections.abc import Mapping
from typing import Annotated, Literal

from mirach_protocol.resource.index import Device
from mirach_protocol.resource.notation import Part, about, in_cluster
from mirach_protocol.resource.pods import Opaque

Time = Annotated[str, in_cluster(format="date-time")]
Role = Literal["Starting", "Main", "Canary", "Vectors", "Leaving"]


class Condition(Part):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    observed_generation: int
    last_transition_time: Time


Conditions = Annotated[
    tuple[Condition, ...],
    in_cluster(**{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
]


class SetStatus(Part, kw_only=True, omit_defaults=True):
    name: Annotated[str, about("In its pods' names and their mirach.dev/set label.")]
    role: Annotated[Role, about("Routers use Main, Canary and Vectors. Some may still use Leaving.")]
    share: Annotated[int, about("Percent of the requests. Vectors has all of those with experts.")]
    shards: Annotated[int, about("Its shard count.")]
    device: Annotated[Device, about("Its device.")]
    has_served: Annotated[bool, about("Whether it has had requests. If not, it may go at once.")]
    model: Annotated[str | None, about("Its bundle's path.")] = None
    generation: Annotated[str | None, about("With a model, the name of its index log.")] = None
    settings: Annotated[Opaque, about("The part of the spec that it keeps once the spec has moved on.")]


class IndexStatus(Part, omit_defaults=True):
    observed_generation: Annotated[int, about("Of the spec that this status describes.")] = 0
    conditions: Annotated[Conditions, about("Ready, Serving and Degraded.")] = ()
    address: Annotated[str | None, about("Where clients search.")] = None
    topic_prefix: Annotated[str | None, about("Begins the names of the index's own topics and groups.")] = (
        None
    )
    publish_options: Annotated[str | None, about("What `mirach publish` needs to find this index.")] = None
    ads: Annotated[int | None, about("Stored ads, serving or not.")] = None
    lag_seconds: Annotated[int | None, about("The worst staleness of a serving node, rounded down.")] = None
    model: Annotated[str | None, about("The name of the model that the Main set serves.")] = None
    measured_at: Annotated[Time | None, about("When ads or lagSeconds last changed.")] = None
    replicas: Annotated[int | None, about("Ready nodes of the shard that has the fewest.")] = None
    selector: Annotated[str | None, about("One shard's pods, by which an autoscaler judges all.")] = None
    sets: Annotated[tuple[SetStatus, ...], about("Each whole copy of the index that is running.")] = ()
    secrets: Annotated[
        Mapping[str, str], about("Salted digests of the Secrets that pods read at their start.")
    ] = {}


class FeatureStatus(Part, omit_defaults=True):
    observed_generation: Annotated[int, about("Of the spec that this status describes.")] = 0
    conditions: Annotated[Conditions, about("Ready: whether this config is the live one.")] = ()
    live_version: Annotated[str | None, about("What Redis had when it last answered.")] = None
    pinned_by: Annotated[tuple[str, ...], about("Models that pin some version of it.")] = ()
