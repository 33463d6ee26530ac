"""Feature resources, from configs."""

import re

from mirach_features import Config
from mirach_operator.index import digest
from mirach_operator.kinds import FEATURE, Manifest


def feature_resource(config: Config, index: str) -> Manifest:
    """A resource's name allows fewer characters, so a digest keeps `ctr_7d` and `ctr.7d` apart."""
    name = "-".join([index, *re.findall(r"[a-z0-9]+", config.name.lower())])
    metadata = {"name": f"{name[:240].rstrip('-')}-{digest(config.name)[:6]}"}
    spec = {"index": index, "config": config.to_dict()}
    return {"apiVersion": FEATURE.api_version, "kind": FEATURE.name, "metadata": metadata, "spec": spec}
