"""Delivery context as numbers."""

from collections.abc import Mapping, Sequence

import numpy as np

from mirach_model.inputs.fields import Features, to_number
from mirach_protocol.errors import InvalidInput, shown

MAX_NAMES = 64


def context_matrix(contexts: Sequence[Features], names: Sequence[str]) -> np.ndarray:
    """[contexts, names], with NaN for no value."""
    matrix = np.full((len(contexts), len(names)), np.nan)
    for at, context in enumerate(contexts):
        if context is None:
            continue
        if not isinstance(context, Mapping):
            raise InvalidInput(f"context: expected an object, got {shown(context)}")
        matrix[at] = [to_number(context.get(name), f"context.{name}") for name in names]
    return matrix
