"""For a path on which ties or caps let more ads through than there was room for.

It runs again, piece by piece, with room for a whole piece and exact bars that rise after each.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch

from mirach_kernels.batch import CANDIDATE, Ranking
from mirach_kernels.gpu import paths as column
from mirach_kernels.gpu.device import Device, power_of_two
from mirach_kernels.gpu.finalists import keep_best, places_within
from mirach_kernels.gpu.paths import Group, Paths
from mirach_kernels.gpu.resident import Ads, Resident
from mirach_kernels.gpu.selection import FINALIST_WORDS, Memory, Overflow, Pass, plan_pass, steps
from mirach_kernels.tables import PAGE_SLOTS

_MOST_CAPPED = 1 << 16
_NONE = np.empty(0, CANDIDATE)


def rerun(
    device: Device, resident: Resident, failing: torch.Tensor, group: Group, path: Paths, overflow: Overflow
) -> Ranking:
    """An ad that loses to K others, or to `cap` of its advertiser's, can never win its place back."""
    (rules,), (limits,) = path.rules, path.limits
    k, cap, best, counted, capped = int(rules[column.K]), int(rules[column.CAP]), _NONE, 0, _NONE
    shape = plan_pass(device, resident, group._replace(numbers=[0], k=k), shares=False)
    blocks = math.ceil(resident.tables.page_count * PAGE_SLOTS / shape.block_slots)
    most_blocks = max(device.settings.rerun_slots // shape.block_slots, 1)
    for piece in _pieces(blocks, min(math.ceil(overflow.fitting_share * blocks), most_blocks), most_blocks):
        tally, finalists = _run(device, shape, resident.ads, failing, path, piece, overflow.threshold, capped)
        if rules[column.COUNTS]:
            counted += int(tally[column.SURE] + tally[column.FINALISTS])
            continue
        best = keep_best(np.concatenate([best, finalists]), k, cap)
        if len(best) == k:
            limits[column.BAR_SCORE], limits[column.BAR_RELEVANCE], rules[column.BAR_ID], _ = best[-1].item()
        if cap:
            last = best[(places_within(best["advertiser"]) == cap - 1) & (best["advertiser"] != 0)]
            capped = np.zeros(min(last["advertiser"].max(initial=0) + 1, _MOST_CAPPED), CANDIDATE)
            capped[last["advertiser"] % len(capped)] = last
    return Ranking(best, overflow.eligible, counted)


def _pieces(blocks: int, first_size: int, most: int) -> Iterator[range]:
    """Every block once, in pieces that double. Each is spread over all slots, so no order is slow."""
    stride = power_of_two(math.ceil(blocks / first_size))
    yield range(0, blocks, stride)
    while stride > 1:
        between = range(stride // 2, blocks, stride)
        parts = math.ceil(len(between) / most)
        yield from (between[part::parts] for part in range(parts))
        stride //= 2


def _run(
    device: Device,
    shape: Pass,
    ads: Ads,
    failing: torch.Tensor,
    path: Paths,
    piece: range,
    threshold: int,
    capped: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    room, tally = len(piece) * shape.block_slots, np.zeros(int(column.TALLIES), np.int64)
    # No more workers than blocks, or their stride could pass 32 bits.
    shape = shape._replace(sample_stride=0, raises=False, workers=min(shape.workers, len(piece)))
    shape = shape._replace(room=room, finalist_room=room if shape.finalist_room else 0)
    tally[column.THRESHOLD] = threshold
    *sent, tallies, capped_words = device.upload(*path, tally, capped.view(np.int64))
    buffers = {name: device.empty(*kind) for name, kind in shape.buffers.items()}
    memory = Memory(failing, tallies, device.empty(shape.output_words[1], torch.int64), **buffers)
    memory.buckets.zero_()
    for step in steps(device, shape, ads, Paths(*sent), memory, piece, (capped_words, len(capped))):
        step()
    tally = device.download(tallies)
    found = min(tally[column.FINALISTS], shape.finalist_room)
    return tally, device.download(memory.finalists[: found * FINALIST_WORDS]).view(CANDIDATE)
