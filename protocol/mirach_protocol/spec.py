"""The index spec: one file describes an index on a laptop and in a cluster."""

import re
from collections.abc import Mapping
from enum import IntEnum
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import msgspec

from mirach_protocol.errors import InvalidInput, InvalidSpec, shown
from mirach_protocol.limits import MAX_DIM, MAX_NAME_BYTES, MAX_NAMES
from mirach_protocol.resource.index import DURATION_PART, KIND, NAME_RULE, Contents, IndexSpec
from mirach_protocol.resource.notation import API_VERSION
from mirach_protocol.scalars import to_choice
from mirach_protocol.schedules import CLOCK_PREFIX
from mirach_protocol.shapes import to_shape
from mirach_protocol.yaml_files import read_yaml

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}


class ValueType(IntEnum):
    STRING = 0
    INTEGER = 1
    GEO = 2


class Spec(msgspec.Struct, frozen=True):
    dim: int
    attributes: Mapping[str, ValueType]
    labels: Mapping[str, ValueType]
    delete_retention_s: float
    model: Path | None = None  # a bundle's folder

    def declaring(self, attributes: Mapping[str, str] | None, labels: Mapping[str, str] | None) -> "Spec":
        """This spec with more names. A name keeps its type, since stored rules depend on it."""
        more = parse_spec({"dim": self.dim, "attributes": attributes, "labels": labels})
        merged = {}
        for field in ("attributes", "labels"):
            old, new = getattr(self, field), getattr(more, field)
            for name in old.keys() & new.keys():
                if old[name] != new[name]:
                    raise InvalidSpec(f"{field}.{name}: already declared as {old[name].name.lower()}")
            merged[field] = {**old, **new}
        return msgspec.structs.replace(self, **merged)

    def __post_init__(self) -> None:
        if max(len(self.attributes), len(self.labels)) > MAX_NAMES:
            raise InvalidSpec(f"too many attributes or labels; the limit is {MAX_NAMES:,} of each")


class _Model(msgspec.Struct):
    path: Annotated[str, msgspec.Meta(min_length=1)]  # its other fields are a cluster's


# A cluster's fields may hold anything here: its operator may be of a later release than this reader.
_CLUSTER_FIELDS = [name for name in IndexSpec.__struct_fields__ if name not in Contents.__struct_fields__]
_Lenient: Any = msgspec.defstruct(
    "_Lenient", [(name, Any, None) for name in _CLUSTER_FIELDS], bases=(Contents,)
)


class _LocalSpec(_Lenient):
    model: _Model | None = None


class _Resource(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    api_version: str
    kind: str
    spec: _LocalSpec
    metadata: Any = None
    status: Any = None


def parse_spec(data: object) -> Spec:
    """From the fields under a resource's `spec`."""
    try:
        return _checked(to_shape(data, _LocalSpec), Path())
    except InvalidInput as error:
        raise InvalidSpec(str(error)) from None


def read_spec(path: str | PathLike[str]) -> Spec:
    def parse(document: object) -> Spec:
        resource = to_shape(document, _Resource)
        for field, given, wanted in (
            ("apiVersion", resource.api_version, API_VERSION),
            ("kind", resource.kind, KIND),
        ):
            if given != wanted:
                raise InvalidInput(f"{field}: expected {wanted!r}, got {shown(given)}")
        return _checked(resource.spec, Path(path).parent)

    return read_yaml(path, KIND, parse, _indexes_among)


def _indexes_among(documents: list) -> list:
    """A file may hold other Kubernetes resources too, or a List of them, as `kubectl get` prints."""
    resources: list[object] = []
    for document in documents:
        is_list = _kind(document) == "List" and isinstance(document.get("items"), list)
        resources += document["items"] if is_list else [document]
    # A lone resource of another kind is kept, since parsing it says more about what is wrong.
    return resources if len(resources) == 1 else [each for each in resources if _kind(each) == KIND]


def _kind(document: object) -> object:
    return document.get("kind") if isinstance(document, dict) else None


def _checked(given: _LocalSpec, folder: Path) -> Spec:
    if not 1 <= given.dim <= MAX_DIM:
        raise InvalidInput(f"dim: expected 1 to {MAX_DIM}, got {given.dim}")
    attributes, labels = _types(given.attributes, "attributes"), _types(given.labels, "labels")
    model = folder / given.model.path if given.model else None
    return Spec(
        given.dim, attributes, labels, to_duration_s(given.delete_retention, "deleteRetention"), model
    )


def _types(declared: dict[str, str], place: str) -> dict[str, ValueType]:
    types = {}
    for name, spelling in declared.items():
        if not name.isprintable() or not 1 <= len(name.encode()) <= MAX_NAME_BYTES or name[0] == CLOCK_PREFIX:
            raise InvalidInput(f"{place}: {shown(name)} cannot be a name; one has {NAME_RULE}")
        choice = to_choice(spelling, f"{place}.{name}", [kind.name.lower() for kind in ValueType])
        types[name] = ValueType[choice.upper()]
    return types


def to_duration_s(duration: str | float, place: str) -> float:
    if not isinstance(duration, str):
        if duration >= 0:
            return duration
    elif re.fullmatch(f"({DURATION_PART} ?)+", text := duration.strip().lower()):
        return sum(float(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(DURATION_PART, text))
    raise InvalidInput(f"{place}: expected seconds or a duration such as 7d or 1h30m, got {shown(duration)}")
