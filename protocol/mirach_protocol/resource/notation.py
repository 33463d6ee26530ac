"""How a resource's fields and rules are written down."""

from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
from msgspec import Meta

GROUP, VERSION = "mirach.dev", "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"


class Rule(NamedTuple):
    """The API server holds it. `cel` is true of a valid resource."""

    field: str
    message: str
    cel: str


class Part(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    rules: ClassVar[tuple[Rule, ...]] = ()


def about(description: str, **constraints: Any) -> Meta:
    return Meta(description=description, **constraints)


def in_cluster(**schema: Any) -> Meta:
    """More of the field's OpenAPI schema, which is checked locally in some other way, if at all."""
    return Meta(extra_json_schema=schema)


Name = Annotated[str, Meta(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=253)]
Word = Annotated[str, Meta(pattern=r"^[!-~]+$", max_length=1024)]


class SecretKey(Part):
    name: Annotated[Name, about("A Secret in the index's namespace.")]
    key: Annotated[str, about("The key in it.", pattern=r"^[-._a-zA-Z0-9]+$", max_length=253)]
