"""Arrays grow by a constant factor, so that copying costs a constant per element."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mirach_kernels.tables import allocate

Aside = Callable[[Callable[[], Any]], Any]  # `Gate.aside`


def roomy(needed: int) -> int:
    """Room that is never written takes no memory, so it can be generous."""
    return 2 * needed + 256


def enlarged(array: np.ndarray, length: int, used: int | None = None) -> np.ndarray:
    larger = allocate((length, *array.shape[1:]), array.dtype)
    used = len(array) if used is None else used
    larger[:used].view(np.uint8)[:] = array[:used].view(np.uint8)
    return larger


def with_room(array: np.ndarray, needed: int, used: int, aside: Aside) -> np.ndarray:
    return array if needed <= len(array) else aside(lambda: enlarged(array, roomy(needed), used))
