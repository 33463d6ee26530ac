"""A shard's contents as named arrays of bytes, for snapshots.

Each part has `save`, which gives a tree of arrays and small JSON values, and `load`, which takes that
tree back with every array as bytes.
"""

from typing import Any

import msgspec
import numpy as np

from mirach_node.store.growth import enlarged

STATE_VERSION = 2  # changes whenever what any part saves does
State = dict[str, Any]
_JSON = ".json"


def flatten(state: State, prefix: str = "") -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for name, part in state.items():
        if isinstance(part, dict):
            arrays |= flatten(part, f"{prefix}{name}/")
        elif isinstance(part, np.ndarray):
            arrays[prefix + name] = part.reshape(-1).view(np.uint8)
        else:
            arrays[prefix + name + _JSON] = np.frombuffer(msgspec.json.encode(part), np.uint8)
    return arrays


def unflatten(arrays: dict[str, np.ndarray]) -> State:
    state: State = {}
    for path, array in arrays.items():
        *parents, name = path.split("/")
        branch = state
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name.removesuffix(_JSON)] = msgspec.json.decode(array.data) if name.endswith(_JSON) else array
    return state


def without_vectors(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A copy that a shard of any `dim` can take over. Its ads' vectors are then still to be written."""
    kept = (name for name in arrays if name != "ads/columns/vectors")
    return {name: enlarged(arrays[name], len(arrays[name]), len(arrays[name])) for name in kept}


def typed_like(template: Any, state: State) -> Any:
    """A named tuple of saved arrays, with the types that the template's have."""
    return template._replace(
        **{name: array.view(getattr(template, name).dtype) for name, array in state.items()}
    )
