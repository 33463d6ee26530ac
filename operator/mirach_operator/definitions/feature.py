"""What is under a Feature's `spec`."""

from typing import Annotated

from mirach_features.definition.config import FORMAT, NAME_PATTERN
from mirach_features.definition.operations import OPERATIONS, Node
from mirach_features.limits import MAX_NODES
from mirach_protocol.resource.notation import Name, Part, Rule, about, in_cluster

_OPERATION = {"properties": {"op": {"enum": sorted(OPERATIONS)}}}


class FeatureConfig(Part, kw_only=True):
    format: Annotated[int, about("Of the config."), in_cluster(enum=[FORMAT])]
    name: Annotated[str, about("What readers call the feature.", pattern=f"^{NAME_PATTERN}$", max_length=200)]
    version: Annotated[str | None, about("If given, it must be the one that the nodes make.")] = None
    description: Annotated[str | None, about("For people.")] = None
    nodes: Annotated[
        tuple[Annotated[Node, in_cluster(**_OPERATION)], ...],
        about("The computation. The last node is the value.", min_length=1, max_length=MAX_NODES),
    ]

    rules = (Rule("name", "cannot change; apply another Feature", "self.name == oldSelf.name"),)


class FeatureSpec(Part):
    index: Annotated[Name, about("The RetrievalIndex, in this namespace, whose Redis it is released to.")]
    config: Annotated[FeatureConfig, about("As `mirach features check --out` writes it.")]

    rules = (Rule("index", "cannot change; apply another Feature", "self.index == oldSelf.index"),)
