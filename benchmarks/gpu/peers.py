"""What the fused kernel is compared with on the card. Both read the backend's own tensors."""

import functools
from collections.abc import Callable

import numpy as np
import torch
import triton
import triton.language as tl

from benchmarks.peers.unfused import _score_by_row
from mirach_kernels.batch import Batch
from mirach_kernels.gpu.backend import GpuBackend
from mirach_kernels.reference import eligible_slots
from mirach_kernels.tables import PAGE_SLOTS

PLAIN_SHAPES = [(64, 4), (128, 4), (256, 4), (256, 8)]  # rows, warps
_CHUNKS = (1 << 17, 1 << 20, 1 << 23)


def plain_dot(backend: GpuBackend, weights: torch.Tensor, rows: int, warps: int) -> torch.Tensor:
    """The best score of each tile, by the first of 16 rows of weights alone."""
    ads, slots = backend.resident.ads, backend.resident.tables.page_count * PAGE_SLOTS
    best = backend.device.empty(triton.cdiv(slots, rows), torch.float32)
    arguments = ads.vectors, ads.scoring, weights, best, slots
    backend.device.launch(
        dot, (len(best),), *arguments, ROWS=rows, DIM=backend.resident.width, num_warps=warps
    )
    return best


@triton.jit
def dot(vectors, scoring, weights, best, slots, ROWS: tl.constexpr, DIM: tl.constexpr):
    slot, dim = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, DIM)
    exists, column = slot < slots, tl.arange(0, 16)[None, :]
    tile = tl.load(vectors + slot[:, None] * DIM + dim[None, :], exists[:, None], 0)
    halves, price = tl.split(
        tl.load(scoring + slot[:, None] * 2 + tl.arange(0, 2)[None, :], exists[:, None], 0)
    )
    dots = tl.sum(tl.where(column == 0, tl.dot(tile, tl.load(weights + column * DIM + dim[:, None])), 0), 1)
    peak = halves.to(tl.int32).to(tl.float32, bitcast=True)
    score = dots * peak * price.to(tl.float64, bitcast=True).to(tl.float32)
    tl.store(best + tl.program_id(0), tl.max(score, 0))


def unfused_searches(backend: GpuBackend, batch: Batch) -> dict[str, Callable[[], np.ndarray]]:
    """Ways to get the first path's scores from separate torch operations. Its eligible ads come free."""
    device, ads, tables = backend.device, backend.resident.ads, backend.resident.tables
    failing = np.unpackbits(backend.match(batch).view(np.uint8), bitorder="little").view(bool)
    slots = eligible_slots(tables, [failing], batch.users[0], batch.paths[0])
    scoring = tables.scoring[: tables.page_count * PAGE_SLOTS]
    facts = np.stack([scoring["peak"] / 127, scoring["bias"], scoring["price"]], axis=1, dtype=np.float32)
    arrays = slots, facts, batch.experts, batch.peaks / 127, batch.biases
    slots, facts, *user = (torch.tensor(array, device=device.place) for array in arrays)

    def search(score: Callable[..., torch.Tensor], chunk: int) -> np.ndarray:
        parts = slots.tensor_split(triton.cdiv(len(slots), chunk))
        scores = torch.cat([score(ads.vectors, facts, part, *user) for part in parts])
        best = scores.topk(min(int(batch.paths["k"][0]), len(scores)))
        slots[best.indices].cpu()
        return best.values.cpu().numpy()

    ways = {"eager": _gather_and_score} | ({"compiled": _compiled()} if device.is_card else {})
    return {
        f"{name}, chunks of {chunk:,}": functools.partial(search, score, chunk)
        for name, score in ways.items()
        for chunk in _CHUNKS
    }


def _gather_and_score(
    vectors: torch.Tensor, facts: torch.Tensor, slots: torch.Tensor, *user: torch.Tensor
) -> torch.Tensor:
    # Eight bytes at a time gather faster than one.
    codes = vectors.view(torch.int64).index_select(0, slots).view(torch.int8)
    return _score_by_row(codes, facts.index_select(0, slots), *user)


@functools.cache
def _compiled() -> Callable[..., torch.Tensor]:
    return torch.compile(_gather_and_score, dynamic=True)
