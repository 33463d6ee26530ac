"""All the work of one shape of batch, as fixed steps on fixed buffers, which a card replays as a CUDA graph.

    copy in, run the programs, rank each pass, copy out

The steps are made from the shape, and never see a batch. What differs between batches of one shape, such as
the numbers of paths, programs and pages, reaches the kernels in the inputs.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from mirach_kernels.gpu import match, selection
from mirach_kernels.gpu.device import Device, Step
from mirach_kernels.gpu.paths import Paths
from mirach_kernels.gpu.resident import Resident
from mirach_kernels.gpu.settings import Settings
from mirach_kernels.gpu.workspace import Workspace

_WORD = np.dtype(np.int64)


class Shape(NamedTuple):
    """Sizes are rounded up to powers of two, so that few shapes serve all batches."""

    settings: Settings
    program_words: int
    failing_words: int
    windows: tuple[match.Window, ...]
    passes: tuple[selection.Pass, ...]


class Recording:
    def __init__(self, device: Device, workspace: Workspace, resident: Resident, shape: Shape) -> None:
        self._device, self._runs, self._uses_graph = device, 0, shape.settings.graphs
        self.graph: Step | None = None
        passes, parts = shape.passes, len(Paths._fields)
        sent = [(shape.program_words, _WORD), (len(shape.windows) * match.HEADER_WORDS, _WORD)]
        for each in passes:
            sent += Paths.sizes_for(each.padded_paths, each.experts, resident.width, resident.vector_type)
        inputs = workspace.mirrored("inputs", sent)
        outputs = workspace.mirrored("outputs", [(n, _WORD) for each in passes for n in each.output_words])
        self._inputs, self.outputs = inputs.arrays, list(zip(*[iter(outputs.arrays)] * 2, strict=True))
        self.failing = workspace.buffer("failing", shape.failing_words, torch.int32)[: shape.failing_words]
        scratch = workspace.buffer("scratch", 0, torch.int32)

        programs, headers, *paths = inputs.tensors
        steps: list[Step] = [_copy(inputs.on_device, inputs.on_host), self.failing.zero_]
        for number, window in enumerate(shape.windows):
            header, pool = headers[number * match.HEADER_WORDS :], resident.pool(window.on_labels)
            steps += match.steps(device, window, header, programs, pool, scratch, self.failing)
        for number, each in enumerate(passes):
            tallies, finalists = outputs.tensors[2 * number :][:2]
            room = {name: workspace.buffer(name, n, dtype)[:n] for name, (n, dtype) in each.buffers.items()}
            memory = selection.Memory(self.failing, tallies, finalists, **room)
            steps += [tallies.zero_, memory.buckets.zero_]
            steps += selection.steps(
                device, each, resident.ads, Paths(*paths[parts * number :][:parts]), memory
            )
        self._steps = [*steps, _copy(outputs.on_host, outputs.on_device)]

    def run(self, inputs: Sequence[np.ndarray]) -> None:
        """Waits once, after which `outputs` holds each pass's tallies and finalists."""
        for target, array in zip(self._inputs, inputs, strict=True):
            target[: array.size] = array.ravel()
        # The first run compiles and loads the kernels, and a shape that never returns costs no capture.
        if self._runs == 1 and self._uses_graph:
            self.graph = self._device.capture(self._steps)
        try:
            for step in [self.graph] if self.graph else self._steps:
                step()
        finally:
            self._device.wait()  # even if interrupted, since the buffers pass to the next search
        self._runs += 1


def _copy(target: torch.Tensor, source: torch.Tensor) -> Step:
    return functools.partial(target.copy_, source, non_blocking=True)
