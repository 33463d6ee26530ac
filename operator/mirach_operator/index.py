"""A RetrievalIndex as the operator works with it, and the sets of nodes that it asks for."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from mirach_operator.definitions.status import IndexStatus
from mirach_operator.kinds import Manifest
from mirach_protocol.resource.index import Device, IndexSpec
from mirach_protocol.resource.models import Bundle
from mirach_protocol.resource.pods import Nodes, Resources
from mirach_protocol.resource.surroundings import Kafka
from mirach_protocol.shapes import to_shape
from mirach_protocol.spec import parse_spec


def digest(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:10]


class Images(NamedTuple):
    cpu: str
    gpu: str


class NodeSet(msgspec.Struct, omit_defaults=True):
    """One whole copy of the index: a Deployment for each shard. What its name covers never changes."""

    dim: int
    shards: int
    device: Device
    replicas: int
    resources: Resources
    pods: Nodes
    image: str
    bundle: Bundle | None = None

    @property
    def generation(self) -> str | None:
        """Names its index log, so it must stay the same in every release."""
        if not (bundle := self.bundle):
            return None
        return digest([bundle.claim_name, bundle.image, bundle.path.rstrip("/"), self.dim])[:8]

    @property
    def name(self) -> str:
        return "-".join(filter(None, [f"{self.device}{self.shards}", self.generation]))


@dataclass(frozen=True)
class Index:
    name: str
    namespace: str
    uid: str
    generation: int
    spec: IndexSpec
    status: IndexStatus
    images: Images

    @classmethod
    def of(cls, resource: Manifest, images: Images) -> "Index":
        """Raises InvalidInput for a fault that the API server could not see."""
        parse_spec(resource["spec"])
        names = [resource["metadata"][field] for field in ("name", "namespace", "uid", "generation")]
        name, namespace, uid, generation = names
        spec = to_shape(resource["spec"], IndexSpec)
        images = Images(spec.image or images.cpu, spec.gpu_image or images.gpu)
        return cls(name, namespace, uid, generation, spec, status_of(resource), images)

    @property
    def kafka(self) -> Kafka:
        assert self.spec.kafka, "the CRD requires it"
        return self.spec.kafka

    @property
    def topic_prefix(self) -> str:
        """Neither name can hold a dot, so no two indexes get the same one."""
        return self.kafka.topic_prefix or f"{self.kafka.topic}.{self.namespace}.{self.name}"

    @property
    def source(self) -> str:
        """Differs where an index is deleted, and applied again under its name with other ads."""
        return digest([self.kafka.topic, self.topic_prefix])

    def kafka_options(self) -> dict[str, str]:
        """As every command takes them."""
        brokers = self.kafka.brokers.replace(" ", "")
        return {"kafka": brokers, "topic": self.kafka.topic, "topic-prefix": self.topic_prefix}

    @property
    def main(self) -> NodeSet:
        model = self.spec.model
        return self._set(self.spec.dim, model and Bundle(model.path, model.claim_name, model.image))

    @property
    def canary(self) -> NodeSet | None:
        """None too if it is the main model, so that changing the path alone promotes it."""
        model = self.spec.model
        if not (model and (canary := model.canary)):
            return None
        source = canary if canary.claim_name or canary.image else model
        found = self._set(canary.dim or self.spec.dim, Bundle(canary.path, source.claim_name, source.image))
        return None if found.name == self.main.name else found

    @property
    def vectors(self) -> NodeSet | None:
        """Beside a model, the very set that is the main one without it."""
        own = self.spec.model and self.spec.model.own_vectors
        return self._set(own.dim, None) if own else None

    @property
    def canary_share(self) -> int:
        return self.spec.model.canary.share if self.spec.model and self.spec.model.canary else 0

    def _set(self, dim: int, bundle: Bundle | None) -> NodeSet:
        spec = self.spec
        image = self.images.gpu if spec.device == "gpu" else self.images.cpu
        return NodeSet(
            dim, spec.shards, spec.device, spec.replicas, spec.resources, spec.nodes, image, bundle
        )


def status_of(resource: Manifest) -> IndexStatus:
    return msgspec.convert(resource.get("status", {}), IndexStatus)
