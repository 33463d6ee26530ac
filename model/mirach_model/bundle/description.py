"""A bundle's files, and what its JSON says."""

from typing import Any

import msgspec

from mirach_features import Config
from mirach_model.inputs.fields import Field
from mirach_model.towers.sizes import Sizes

KIND = "model bundle"
DESCRIPTION, WEIGHTS, TEXT_ENCODER = "model.json", "weights.safetensors", "text"


class Description(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    sizes: Sizes
    ad_fields: list[Field]
    context: list[str]
    training: dict[str, Any]  # how it was made, which serving does not need
    features: list[Config]
