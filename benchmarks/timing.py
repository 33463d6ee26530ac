"""Latencies of several calls over the same inputs, taken in turns so that a noisy moment hits all alike."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Latency(NamedTuple):
    p50_ms: float
    p99_ms: float

    def __str__(self) -> str:
        return f"p50 {self.p50_ms:.3f} ms, p99 {self.p99_ms:.3f} ms"


def latencies(
    calls: dict[str, Callable[[Any], object]], inputs: Sequence[Any], turn: int = 10
) -> dict[str, Latency]:
    """Each call takes `turn` inputs in a row, after an untimed one that warms the cache for it."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for first in range(0, len(inputs), turn):
        for name, call in calls.items():
            call(inputs[first - 1])
            for each in inputs[first : first + turn]:
                start = time.perf_counter()
                call(each)
                seconds[name].append(time.perf_counter() - start)
    return {
        name: Latency(*(1000 * np.percentile(taken, [50, 99])).tolist()) for name, taken in seconds.items()
    }
