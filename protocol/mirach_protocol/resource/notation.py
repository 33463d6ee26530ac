"""How a resource's fields and rules are written down."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
from msgspec import Meta

GROUP, VERSION = "mirach.dev", "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"


class Rule(NamedTuple):
    """`cel` is for the API server. `holds` says the same in Python, unless only a cluster can tell."""

    field: str
    message: str
    cel: str
    holds: Callable[[Any], object] = lambda _: True


class Part(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    rules: ClassVar[tuple[Rule, ...]] = ()

    def __post_init__(self) -> None:
        for rule in self.rules:
            if not rule.holds(self):
                raise ValueError(f"{rule.field}: {rule.message}")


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
