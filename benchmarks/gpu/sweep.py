"""Tries launch settings one group at a time, keeps the fastest, and checks that the answers stay the same."""

from collections.abc import Callable
from typing import Any

from benchmarks.gpu.corpus import require_same
from benchmarks.gpu.timing import Stopwatch
from mirach_kernels.batch import Batch
from mirach_kernels.gpu.backend import GpuBackend

Choices = dict[str, list[tuple]]  # the names of some settings, and values to try for them

ALONE: Choices = {
    "workers_per_processor": [(2,), (3,), (4,), (6,), (12,), (24,)],  # first, since it compiles nothing
    "rows warps block_slots": [(64, 4, 1024), (128, 4, 2048), (256, 4, 1024), (256, 8, 2048)],
    "sample_stride": [(16,), (32,)],
}
SHARED: Choices = {
    "shared_columns shared_rows shared_warps shared_block_slots": [
        (32, 64, 4, 512),
        (64, 64, 4, 1024),
        (64, 128, 8, 1024),
    ],
}
SHARING: Choices = {"shared_from": [(0.0,), (0.15,), (2.0,)]}
MATCHING: Choices = {
    "lanes match_words match_warps": [(4, 256, 4), (4, 512, 4), (8, 128, 4), (8, 256, 8), (16, 128, 4)],
    "list_items list_workers": [(128, 1), (256, 1), (512, 8)],
    "matchers_per_processor": [(8,), (32,), (64,)],
}


def sweep(
    backend: GpuBackend, batch: Batch, choices: Choices, stopwatch: Stopwatch, has_time: Callable[[], bool]
) -> list[dict[str, Any]]:
    """Leaves the best settings on the backend's device, and returns the seconds that each trial took."""
    device, expected = backend.device, backend.search(batch)

    def measure() -> dict[str, float]:
        return stopwatch.on_card(lambda: require_same(backend.search(batch), expected), device)

    best, trials = device.settings, [{"change": {}, "seconds": measure()}]
    least = trials[0]["seconds"]["kernels"]
    try:
        for names, options in choices.items():
            for values in options:
                change = dict(zip(names.split(), values, strict=True))
                device.settings = best._replace(**change)
                trials.append({"change": change, "seconds": (seconds := measure())})
                if seconds["kernels"] < 0.98 * least:
                    best, least = device.settings, seconds["kernels"]
                if not has_time():
                    return trials
    finally:
        device.settings = best
    return trials
