"""The CustomResourceDefinitions."""

from typing import Any

from mirach_operator.definitions.feature import FeatureSpec
from mirach_operator.definitions.schemas import Schema, schema_of
from mirach_operator.definitions.status import FeatureStatus, IndexStatus
from mirach_operator.kinds import FEATURE, INDEX, Kind, Manifest
from mirach_protocol.resource.index import IndexSpec
from mirach_protocol.resource.notation import GROUP, VERSION

MAX_INDEX_NAME = 40  # its children's names add up to 23 characters, and may have 63
_INDEX_NAME = {"type": "string", "maxLength": MAX_INDEX_NAME, "pattern": "^[a-z]([-a-z0-9]*[a-z0-9])?$"}
# Its Service has its name, and would take the place of another index's.
_UNLIKE_A_CHILD = {
    "rule": "!self.metadata.name.matches('-(routers|[cg]pu[0-9]+(-[0-9a-f]{8})?-[0-9]+)$')",
    "message": "metadata.name cannot end as another index's Services do, such as -routers or -cpu2-0",
}
_SCALE = {
    "specReplicasPath": ".spec.replicas",
    "statusReplicasPath": ".status.replicas",
    "labelSelectorPath": ".status.selector",
}


def crds() -> list[Manifest]:
    index = _root("An exact, real-time index of ads, with the pods that serve it.", IndexSpec, IndexStatus)
    index["properties"]["metadata"]["properties"] = {"name": _INDEX_NAME}
    index["x-kubernetes-validations"] = [_UNLIKE_A_CHILD]
    index_columns = [
        _column("Ready", _of_condition("Ready", "status")),
        _column("Serving", _of_condition("Serving", "status")),
        _column("Shards", ".spec.shards", "integer"),
        _column("Replicas", ".spec.replicas", "integer"),
        _column("Ads", ".status.ads", "integer"),
        _column("Lag", ".status.lagSeconds", "integer"),
        _column("Model", ".status.model"),
    ]
    feature = _root("One feature's config, released to an index's Redis.", FeatureSpec, FeatureStatus)
    feature_columns = [
        _column("Ready", _of_condition("Ready", "status")),
        _column("Index", ".spec.index"),
        _column("Feature", ".spec.config.name"),
        _column("Live", ".status.liveVersion"),
    ]
    return [
        _crd(INDEX, "ri", index, index_columns, {"scale": _SCALE}),
        _crd(FEATURE, "feat", feature, feature_columns, {}),
    ]


def _root(description: str, spec: type, status: type) -> Schema:
    properties = {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        "spec": {"description": "What is wanted.", **schema_of(spec)},
        "status": {"description": "What the operator has seen.", **schema_of(status)},
    }
    return {"description": description, "type": "object", "required": ["spec"], "properties": properties}


def _crd(kind: Kind, short: str, schema: Schema, columns: list[Any], subresources: Schema) -> Manifest:
    columns = [
        *columns,
        _column("Reason", _of_condition("Ready", "reason")),
        _column("Age", ".metadata.creationTimestamp", "date"),
        _column("Message", _of_condition("Ready", "message")) | {"priority": 1},
    ]
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "additionalPrinterColumns": columns,
        "subresources": {"status": {}, **subresources},
        "schema": {"openAPIV3Schema": schema},
    }
    names = {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower()}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": names | {"shortNames": [short], "categories": ["mirach"]},
            "versions": [version],
        },
    }


def _column(name: str, path: str, kind: str = "string") -> dict[str, Any]:
    return {"name": name, "type": kind, "jsonPath": path}


def _of_condition(kind: str, field: str) -> str:
    return f'.status.conditions[?(@.type=="{kind}")].{field}'
