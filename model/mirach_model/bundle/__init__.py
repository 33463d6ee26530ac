"""A trained model as a folder of safetensors and JSON, and as it serves."""

from mirach_protocol.extras import naming_extras

with naming_extras():
    from mirach_model.bundle.folders import InvalidBundle
    from mirach_model.bundle.loading import load_model
    from mirach_model.bundle.model import Model

__all__ = ["InvalidBundle", "Model", "load_model"]
