"""The reference page, docs/resources.md."""

import json
from collections.abc import Iterator

from mirach_operator.definitions.crds import MAX_INDEX_NAME, crds
from mirach_operator.definitions.schemas import Schema

_HEAD = f"""# Resources

Every field of the two custom resources. [Kubernetes](kubernetes.md) says how to use them.
`make manifests` writes this page from the same types as the CRDs.

An index's name has up to {MAX_INDEX_NAME} lower-case letters, digits and hyphens, and begins with a letter.
It cannot end as another index's Services do, such as `-routers` or `-cpu2-0`.
"""


def reference() -> str:
    lines = [_HEAD]
    for crd in crds():
        kind, schema = crd["spec"]["names"]["kind"], crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        lines += [f"## {kind}\n", schema["description"] + "\n"]
        for part in ("spec", "status"):
            fields = list(_fields(schema["properties"][part], ""))
            lines += [f"### {kind} {part}\n", "| Field | Type | Default | Meaning |", "|---|---|---|---|"]
            lines += [
                f"| `{path}` | {_type(each)} | {default} | {each['description']} |"
                for path, each, default in fields
            ]
            holders = [("", schema["properties"][part]), *((path, each) for path, each, _ in fields)]
            rules = [
                f"- `{(path + rule['fieldPath']).lstrip('.')}`: {rule['message']}."
                for path, each in holders
                for rule in each.get("x-kubernetes-validations", ())
            ]
            lines += ["", "The API server also holds these rules:\n", *rules, ""] if rules else [""]
    return "\n".join(lines)


def _fields(schema: Schema, prefix: str) -> Iterator[tuple[str, Schema, str]]:
    """Fields without a description, such as a toleration's, are Kubernetes' own."""
    for name, field in schema.get("properties", {}).items():
        if "description" in field:
            given = field.get("default", {})
            default = "required" if name in schema.get("required", ()) else ""
            yield prefix + name, field, default if given == {} else f"`{json.dumps(given).strip(chr(34))}`"
            inside, mark = (field["items"], "[].") if "items" in field else (field, ".")
            yield from _fields(inside, prefix + name + mark)


def _type(schema: Schema) -> str:
    if "enum" in schema:
        return " or ".join(f"`{value}`" for value in schema["enum"])
    if "maximum" in schema:
        return f"{schema['minimum']:,} to {schema['maximum']:,}"
    if "additionalProperties" in schema:
        return f"map to {_type(schema['additionalProperties'])}"
    return schema.get("type", "integer or string").replace("array", "list")
