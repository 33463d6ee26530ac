"""Time on the card, kernel by kernel, and time as a caller sees it."""

import statistics
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks.gpu.graphs import launching
from mirach_kernels.gpu.device import Device


class _HostEvent:
    """Stands in for a CUDA event in the interpreter."""

    def __init__(self, enable_timing: bool) -> None:
        self._ms = 0.0

    def record(self) -> None:
        self._ms = 1e3 * time.perf_counter()

    def elapsed_time(self, later: "_HostEvent") -> float:
        return later._ms - self._ms


class Stopwatch:
    def __init__(self, device: Device, repeats: int) -> None:
        self._device, self._repeats = device, repeats
        self._event = torch.cuda.Event if device.is_card else _HostEvent
        self._ballast = device.zeros(1 << (29 if device.is_card else 10), torch.float32)

    def copy_bandwidth(self) -> float:
        """Bytes a second, read and written."""
        source, target = self._ballast.chunk(2)
        return self._ballast.nbytes / self.on_card(lambda: target.copy_(source))["all"]

    def on_card(self, work: Callable[[], Any], device: Device | None = None) -> dict[str, float]:
        """Median seconds of `all` the work, and of each kernel that it launches on `device`.

        A kernel's name gives its longest launch, and `kernels` adds up all launches. Reading the ballast
        first empties the cache, and lets the host get ahead, so that the card does not wait for it.
        Kernels inside a graph cannot be timed one by one, so `device` uses none meanwhile.
        """
        with launching(device := device or self._device, graphs=False):
            self._warm([work])
            runs = [self._once(work, device) for _ in range(self._repeats)]
        return {name: statistics.median(run[name] for run in runs) for name in runs[0]}

    def for_caller(self, works: list[Callable[[], Any]]) -> tuple[float, float, float]:
        """The mean, p50 and p99 in seconds."""
        self._warm(works)
        seconds = []
        for work in works * self._repeats:
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
        return statistics.mean(seconds), *np.quantile(seconds, [0.5, 0.99]).tolist()

    def _warm(self, works: list[Callable[[], Any]]) -> None:
        """The first call compiles, and the second captures."""
        for work in works * 2 * self._device.is_card:
            work()

    def _once(self, work: Callable[[], Any], device: Device) -> Counter:
        spans, launch = [], device.launch

        def timed(name: str, call: Callable[[], Any]) -> None:
            start, end = self._event(enable_timing=True), self._event(enable_timing=True)
            start.record()
            call()
            end.record()
            spans.append((name, start, end))

        device.launch = lambda kernel, *rest, **constants: timed(
            kernel.__name__, lambda: launch(kernel, *rest, **constants)
        )
        try:
            for _ in range(4):
                self._ballast.sum()
            timed("all", work)
        finally:
            device.launch = launch
        device.wait()
        seconds = [(name, start.elapsed_time(end) / 1e3) for name, start, end in spans]
        return Counter(dict(sorted(seconds), kernels=sum(each for _, each in seconds[:-1])))
