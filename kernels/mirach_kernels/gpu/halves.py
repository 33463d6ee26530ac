"""FP16 storage, to measure INT8 against. No index uses it, since the contract fixes INT8 for answers.

A half-precision vector has the scale of an INT8 one, and is not rounded to whole numbers. So the same kernels
run on it, with the same peaks.
"""

from collections.abc import Callable

import numpy as np
import torch

from mirach_kernels.gpu.backend import GpuBackend
from mirach_kernels.gpu.device import Device
from mirach_kernels.gpu.resident import Resident
from mirach_kernels.tables import Tables


def halves(vectors: np.ndarray) -> np.ndarray:
    floats = torch.from_numpy(vectors)  # NumPy converts far more slowly
    peaks = floats.abs().amax(dim=1, keepdim=True)
    return (floats / peaks.where(peaks > 0, 1) * 127).half().numpy()


def half_backend(device: Device, vectors_of: Callable[[np.ndarray], np.ndarray]) -> GpuBackend:
    """The tables hold only INT8, so it asks for float32 vectors by id. A batch's experts must be `halves`."""

    class HalfResident(Resident):
        vector_type = np.dtype(np.float16)

        def read_vectors(self, tables: Tables, slots: slice | np.ndarray) -> np.ndarray:
            return halves(vectors_of(tables.ids[slots]))

    return GpuBackend(device, HalfResident)
