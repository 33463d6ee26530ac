"""The best K of some paths: a sample sets a threshold, the scan raises it, and finalists get exact scores."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from mirach_kernels.batch import CANDIDATE, Ranking
from mirach_kernels.gpu import paths as column
from mirach_kernels.gpu.device import Device, Step, power_of_two
from mirach_kernels.gpu.finalists import keep_best, score_exactly
from mirach_kernels.gpu.paths import Group, Paths
from mirach_kernels.gpu.resident import Ads, Resident
from mirach_kernels.gpu.scan import scan
from mirach_kernels.gpu.threshold import raise_threshold
from mirach_kernels.tables import PAGE_SLOTS

FINALIST_WORDS = CANDIDATE.itemsize // 8
_BUCKETS_PER_PLACE = 4  # which lets about 15% more than K ads through
_LEAST_K = 16
_MOST_DIMS = 128  # in one product
_NONE = np.empty(0, CANDIDATE)
_TALLIES = int(column.TALLIES)
_EVERY_BLOCK = range(1)


class Pass(NamedTuple):
    """All that the launches know of a group of paths."""

    paths: int  # at most
    experts: int
    has_controls: bool
    has_programs: bool
    tile: int  # paths that share each tile of ads
    block_slots: int
    rows: int
    warps: int
    workers: int
    bucket_count: int
    sample_stride: int  # 0 if there is room for every ad
    raises: bool  # the threshold, after the scan
    room: int  # for each path's candidates
    finalist_room: int

    @property
    def padded_paths(self) -> int:
        return max(self.paths, self.tile)

    @property
    def output_words(self) -> tuple[int, int]:
        """Of the tallies, and of the finalists."""
        return self.padded_paths * _TALLIES, max(self.paths * self.finalist_room, 1) * FINALIST_WORDS

    @property
    def buffers(self) -> dict[str, tuple[int, torch.dtype]]:
        return {
            "stacks": (self.workers * (self.block_slots + self.rows), torch.int64),
            "buckets": (self.paths * self.bucket_count, torch.int32),
            "candidates": (self.paths * self.room, torch.int64),
        }


class Memory(NamedTuple):
    """The tallies and buckets must be zero at first."""

    failing: torch.Tensor
    tallies: torch.Tensor
    finalists: torch.Tensor
    stacks: torch.Tensor
    buckets: torch.Tensor
    candidates: torch.Tensor


class Overflow(NamedTuple):
    """What is known of a path that must run again."""

    eligible: int
    threshold: int
    fitting_share: float  # of the slots, whose finalists would have fitted


def plan_pass(device: Device, resident: Resident, group: Group, shares: bool) -> Pass:
    settings, tables, paths = device.settings, resident.tables, power_of_two(len(group.numbers))
    slots, k = power_of_two(tables.page_count * PAGE_SLOTS), group.k and power_of_two(max(group.k, _LEAST_K))
    if paths == 1 or not shares:
        tile, block, rows, warps = 1, settings.block_slots, settings.rows, settings.warps
    else:
        # A loop over the dimensions leaves fewer registers for the sums.
        columns = settings.shared_columns // (2 if resident.width > _MOST_DIMS else 1)
        tile = device.tile(columns // group.experts, paths)
        block, rows, warps = settings.shared_block_slots, settings.shared_rows, settings.shared_warps
    block //= settings.controlled_divisor if group.has_programs or tables.has_controls else 1
    block, rows = device.tile(block, slots), device.tile(rows, slots)
    # The sample costs slots / stride, and leaves about k * stride candidates.
    stride = max(min(math.isqrt(slots // (4 * max(k, 1))), settings.sample_stride, slots // block // 2), 1)
    room = min(2 * stride * (k + block), slots)
    tiles = max(paths // tile, 1)
    finalist_room = k and min(2 * k + settings.spare_finalists, slots)
    return Pass(
        *(paths, group.experts, tables.has_controls, group.has_programs, tile, block, rows, warps),
        workers=max(min(device.processors * settings.workers_per_processor, tiles * slots // block), tiles),
        bucket_count=_BUCKETS_PER_PLACE * max(k, 64),
        sample_stride=stride if k and room < slots else 0,
        raises=0 < finalist_room < slots,
        room=room,
        finalist_room=finalist_room,
    )


def steps(
    device: Device,
    shape: Pass,
    ads: Ads,
    paths: Paths,
    memory: Memory,
    blocks: range = _EVERY_BLOCK,
    capped: tuple[torch.Tensor, int] | None = None,
) -> list[Step]:
    """Only the start and step of `blocks` count: they go on to the last page."""
    failing, tallies, finalists, stacks, buckets, candidates = memory
    settings, width, has_controls = device.settings, ads.vectors.shape[1], int(shape.has_controls)
    sizes = {"EXPERTS": shape.experts, "WIDTH": width, "STEP": min(max(power_of_two(width), 32), _MOST_DIMS)}

    def scanning(first_block: int, stride: int, is_sample: bool) -> Step:
        return device.step(
            scan,
            shape.workers,
            *(ads, paths, failing, stacks, tallies, buckets, candidates),
            *(has_controls, int(shape.has_programs), first_block, stride, int(is_sample)),
            *(shape.bucket_count, shape.room),
            BLOCK=shape.block_slots,
            ROWS=shape.rows,
            PATHS=shape.tile,
            CONTROLLED=shape.has_controls or shape.has_programs,
            num_warps=shape.warps,
            **sizes,
        )

    raising = device.step(
        raise_threshold,
        shape.paths,
        *(paths.rules, buckets, tallies, shape.bucket_count),
        BUCKETS=device.tile(settings.threshold_buckets, shape.bucket_count),
        num_warps=8,
    )
    capped_words, capped_count = capped or (tallies, 0)
    scoring = device.step(
        score_exactly,
        max(shape.workers, shape.paths),
        *(ads, paths, tallies, candidates, finalists, capped_words),
        *(has_controls, shape.room, shape.finalist_room, capped_count),
        ROWS=device.tile(settings.finalist_rows, shape.room),
        **sizes,
    )
    sampling = [scanning(0, shape.sample_stride, True), raising] if shape.sample_stride else []
    return [*sampling, scanning(blocks.start, blocks.step, False), *[raising] * shape.raises, scoring]


def read_rankings(
    shape: Pass, paths: Paths, tallies: np.ndarray, finalists: np.ndarray
) -> Iterator[Ranking | Overflow]:
    """They keep nothing of the outputs' memory."""
    count, room, ads = paths.counts[0], shape.finalist_room, finalists.view(CANDIDATE)
    rows = zip(paths.rules[:count].tolist(), tallies.reshape(-1, _TALLIES).tolist(), strict=False)
    for row, (rules, (eligible, sure, candidates, found, threshold, *_)) in enumerate(rows):
        counts = rules[column.COUNTS]
        if candidates > shape.room or (found > room and not counts):
            expected = found * max(candidates / shape.room, 1)
            yield Overflow(eligible, threshold, 1 if counts else min(room / max(expected, 1), 1))
        elif counts:
            yield Ranking(_NONE, eligible, sure + found)
        else:
            best = keep_best(ads[row * room : row * room + found], rules[column.K], rules[column.CAP])
            yield Ranking(best, eligible, 0)
