"""Whether a child is as it was built, though the API server has added its defaults."""

from collections.abc import Iterator
from typing import Any

from kubernetes.utils.quantity import parse_quantity

from mirach_operator.children.names import DIGEST, OPERATOR
from mirach_operator.kinds import Manifest
from mirach_operator.planning.view import annotation, is_ending

_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"  # how `kubectl rollout restart` works
_CONTENT = ("spec", "data", "binaryData")


def is_as_built(built: Manifest, found: Manifest) -> bool:
    """Whether it was written from this very manifest, and is not one that a deleted index left behind."""
    is_own = _is_within(built["metadata"]["ownerReferences"], found["metadata"].get("ownerReferences"))
    return is_own and not is_ending(found) and annotation(built, DIGEST) == annotation(found, DIGEST)


def has_drifted(built: Manifest, found: Manifest) -> bool:
    parts = {part: built[part] for part in ("metadata", *_CONTENT) if part in built}
    return not _is_within(parts, found) or any(_additions(found))


def replacement(built: Manifest, found: Manifest) -> Manifest:
    """It keeps others' labels and annotations, and is refused if `found` is out of date."""
    ours, theirs = built["metadata"], found["metadata"]
    kept = {field: theirs[field] for field in ("resourceVersion", "finalizers") if field in theirs}
    merged = {field: theirs.get(field, {}) | ours[field] for field in ("labels", "annotations")}
    result = built | {"metadata": ours | kept | merged}
    if (old := found.get("spec", {}).get("template")) and (when := annotation(old, _RESTARTED_AT)):
        template = built["spec"]["template"]
        annotations = template["metadata"]["annotations"] | {_RESTARTED_AT: when}
        template = template | {"metadata": template["metadata"] | {"annotations": annotations}}
        result["spec"] = built["spec"] | {"template": template}
    return result


def essence(found: Manifest) -> list[Any]:
    """What a replacement could change."""
    return [*map(found.get, _CONTENT), *map(found["metadata"].get, ("labels", "ownerReferences"))]


def _is_within(built: Any, found: Any, field: str = "") -> bool:
    if built == found:
        return True
    if found is None:
        return not built  # empty values are not stored
    if field in ("requests", "limits"):
        return all(
            name in found and parse_quantity(found[name]) == parse_quantity(built[name]) for name in built
        )
    if isinstance(built, dict):
        return all(_is_within(value, found.get(name), name) for name, value in built.items())
    if isinstance(built, list):
        return len(built) == len(found) and all(map(_is_within, built, found))
    return False


def _additions(found: Manifest) -> Iterator[str]:
    """Fields that somebody else has set. Only the record of their owners tells them from defaults."""
    for entry in found["metadata"].get("managedFields", ()):
        if entry.get("manager") != OPERATOR:
            content = {part: each for part, each in entry.get("fieldsV1", {}).items() if part[2:] in _CONTENT}
            yield from (leaf for leaf in _leaves(content) if leaf[2:] != _RESTARTED_AT)


def _leaves(fields: dict[str, Any]) -> Iterator[str]:
    for name, inside in fields.items():
        yield from _leaves(inside) if inside else [name]
