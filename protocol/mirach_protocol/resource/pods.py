"""How many pods of each kind there are, how large, and where."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from mirach_protocol.resource.notation import Name, Part, about

_QUANTITY = r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$"
Quantity = Annotated[str, Meta(pattern=_QUANTITY, max_length=32)] | Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1, le=1000)]
Opaque = dict[str, Any]


class Resources(Part):
    requests: Annotated[Mapping[str, Quantity], about("As in a container.")] = {}
    limits: Annotated[Mapping[str, Quantity], about("As in a container.")] = {}


class Toleration(Part):
    key: str | None = None
    operator: Literal["Exists", "Equal"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    toleration_seconds: int | None = None


class Pods(Part):
    node_selector: Annotated[Mapping[str, str], about("As in a pod.")] = {}
    tolerations: Annotated[tuple[Toleration, ...], about("As in a pod.")] = ()
    affinity: Annotated[Opaque | None, about("As in a pod.")] = None
    priority_class_name: Annotated[Name | None, about("As in a pod.")] = None
    runtime_class_name: Annotated[Name | None, about("As in a pod.")] = None
    pod_labels: Annotated[Mapping[str, str], about("Added to the operator's own.")] = {}
    pod_annotations: Annotated[Mapping[str, str], about("Added to the operator's own.")] = {}


class Nodes(Pods):
    surge: Annotated[
        bool,
        about("Start a pod's replacement before stopping it. False needs no spare GPU, but two replicas."),
    ] = True
    fronts: Annotated[int, about("Processes that take gRPC off the engine's.", ge=0, le=256)] = 0
    max_staleness_seconds: Annotated[
        int, about("A node refuses searches once changes this old may be missing.", ge=1, le=31_536_000)
    ] = 60


class Routers(Pods):
    replicas: Annotated[Count, about("One router uses about one core.")] = 2
    resources: Annotated[Resources, about("Requests default to 500m and 512Mi, or 1Gi with a model.")] = (
        field(default_factory=Resources)
    )


class Indexers(Pods):
    replicas: Annotated[Count, about("For each model. They share the partitions.")] = 1
    resources: Annotated[Resources, about("Requests default to 500m and 1Gi.")] = field(
        default_factory=Resources
    )
