"""The best K of some paths: a sample sets a threshold, the scan raises it, and finalists get exact scores.

The host waits once, for the finalists. If ties or caps let more ads through than there was room for, that
path runs again, piece by piece, with room for a whole piece and exact bars that rise after each.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
import triton

from mirach_kernels.batch import CANDIDATE, Ranking
from mirach_kernels.gpu import paths as column
from mirach_kernels.gpu.device import Device, power_of_two
from mirach_kernels.gpu.finalists import keep_best, places_within, score_exactly
from mirach_kernels.gpu.paths import Paths
from mirach_kernels.gpu.resident import Resident
from mirach_kernels.gpu.scan import scan
from mirach_kernels.gpu.threshold import raise_threshold
from mirach_kernels.tables import PAGE_SLOTS

_BUCKETS_PER_PLACE = 4  # which lets about 15% more than K ads through
_MOST_DIMS = 128  # in one product
_MOST_CAPPED = 1 << 16
_NONE = np.empty(0, CANDIDATE)
_TALLIES, _WORDS = int(column.TALLIES), CANDIDATE.itemsize // 8


def rank(
    device: Device, resident: Resident, failing: torch.Tensor, paths: Paths, shares: bool
) -> list[Ranking]:
    run = _Pass(device, resident, failing, paths, shares)
    tallies, finalists, room = run.over_everything()
    rankings = []
    for number, (rules, tally) in enumerate(zip(paths.rules.tolist(), tallies.tolist(), strict=True)):
        found, counts = tally[column.FINALISTS], rules[column.COUNTS]
        if tally[column.CANDIDATES] > room or (found > finalists.shape[1] and not counts):
            path = Paths(*[part[number : number + 1].copy() for part in paths])
            expected = found * max(tally[column.CANDIDATES] / room, 1)
            share = 1 if counts else min(finalists.shape[1] / max(expected, 1), 1)
            best, counted = _rerun(
                _Pass(device, resident, failing, path, False), tally[column.THRESHOLD], share
            )
        elif counts:
            best, counted = _NONE, tally[column.SURE] + found
        else:
            best, counted = keep_best(finalists[number, :found], rules[column.K], rules[column.CAP]), 0
        rankings.append(Ranking(best, tally[column.ELIGIBLE], counted))
    return rankings


def _rerun(run: "_Pass", threshold: int, first_share: float) -> tuple[np.ndarray, int]:
    """An ad that loses to K others, or to `cap` of its advertiser's, can never win its place back."""
    (rules,), (limits,) = run.paths.rules, run.paths.limits
    k, cap, best, counted, capped = int(rules[column.K]), int(rules[column.CAP]), _NONE, 0, _NONE
    most_blocks = max(run.device.settings.rerun_slots // run.block_slots, 1)
    for piece in _pieces(run.blocks, min(math.ceil(first_share * run.blocks), most_blocks), most_blocks):
        tally, finalists = run.over_piece(piece, threshold, capped)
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
    return best, counted


def _pieces(blocks: int, first_size: int, most: int) -> Iterator[range]:
    """Every block once, in pieces that double. Each is spread over all slots, so no order is slow."""
    stride = power_of_two(triton.cdiv(blocks, first_size))
    yield range(0, blocks, stride)
    while stride > 1:
        between = range(stride // 2, blocks, stride)
        parts = triton.cdiv(len(between), most)
        yield from (between[part::parts] for part in range(parts))
        stride //= 2


class _Pass:
    """The launches for paths that have the same number of experts."""

    def __init__(
        self, device: Device, resident: Resident, failing: torch.Tensor, paths: Paths, shares: bool
    ) -> None:
        self.device, self.paths, self._failing = device, paths, failing
        self._ads, self._tables, settings = resident.ads, resident.tables, device.settings
        self._count, _, experts, width = paths.weights.shape
        self._slots, self._k = self._tables.page_count * PAGE_SLOTS, int(paths.rules[:, column.K].max())
        self._shape = {
            "EXPERTS": experts,
            "WIDTH": width,
            "STEP": min(max(power_of_two(width), 32), _MOST_DIMS),
        }
        if self._count == 1 or not shares:
            self._tile, block, rows, self._warps = 1, settings.block_slots, settings.rows, settings.warps
        else:
            # A loop over the dimensions leaves fewer registers for the sums.
            columns = settings.shared_columns // (2 if width > _MOST_DIMS else 1)
            self._tile = device.tile(columns // experts, self._count)
            block, rows, self._warps = (
                settings.shared_block_slots,
                settings.shared_rows,
                settings.shared_warps,
            )
        self._has_programs = bool((paths.rules[:, int(column.FILTER) : int(column.NOW_US)] >= 0).any())
        self._is_controlled = self._has_programs or self._tables.has_controls
        block //= settings.controlled_divisor if self._is_controlled else 1
        self.block_slots, self._rows = device.tile(block, self._slots), device.tile(rows, self._slots)
        self.blocks = triton.cdiv(self._slots, self.block_slots)
        self._workers = device.processors * settings.workers_per_processor
        self._bucket_count = power_of_two(_BUCKETS_PER_PLACE * max(self._k, 64))

    def over_everything(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The tallies, the finalists, and how many candidates there was room for."""
        settings, k = self.device.settings, self._k
        finalist_room = min(2 * k + settings.spare_finalists, self._slots) if k else 0
        # The sample costs slots / stride, and leaves about k * stride candidates.
        stride = min(math.isqrt(self._slots // (4 * max(k, 1))), settings.sample_stride, self.blocks // 2)
        room = min(2 * max(stride, 1) * (k + self.block_slots), self._slots)
        padded = np.arange(triton.cdiv(self._count, self._tile) * self._tile)
        sent = self.device.upload(*[part.take(padded, axis=0, mode="clip") for part in self.paths])
        self._prepare(Paths(*sent), room, finalist_room)
        if k and room < self._slots:
            self._scan(range(0, self.blocks, max(stride, 1)), is_sample=True)
            self._raise_threshold()
        self._scan(range(self.blocks))
        if k and finalist_room < self._slots:
            self._raise_threshold()
        self._score_exactly(self._tallies, 0)
        words = self.device.download(self._results)
        tallies = words[: self._count * _TALLIES].reshape(-1, _TALLIES)
        return tallies, words[len(self._tallies) : -_WORDS].view(CANDIDATE).reshape(self._count, -1), room

    def over_piece(self, blocks: range, threshold: int, capped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        *paths, capped_words = self.device.upload(*self.paths, capped.view(np.int64))
        room = len(blocks) * self.block_slots
        self._prepare(Paths(*paths), room, room if self._k else 0)
        self._tallies[int(column.THRESHOLD)] = threshold
        self._scan(blocks)
        self._score_exactly(capped_words, len(capped))
        tally = self.device.download(self._tallies)
        found = min(tally[column.FINALISTS], self._finalist_room)
        return tally, self.device.download(self._finalists[: found * _WORDS]).view(CANDIDATE)

    def _prepare(self, sent: Paths, room: int, finalist_room: int) -> None:
        device, count = self.device, self._count
        self._sent, self._room, self._finalist_room = sent, room, finalist_room
        tally_words = triton.cdiv(count, self._tile) * self._tile * _TALLIES
        self._results = device.zeros(tally_words + (count * finalist_room + 1) * _WORDS, torch.int64)
        self._tallies, self._finalists = self._results[:tally_words], self._results[tally_words:]
        self._buckets = device.zeros((count, self._bucket_count), torch.int32)
        self._candidates = device.empty((count, room), torch.int64)

    def _scan(self, blocks: range, is_sample: bool = False) -> None:
        tiles, has_controls = triton.cdiv(self._count, self._tile), self._tables.has_controls
        workers = min(max(self._workers // tiles, 1), len(blocks))
        stacks = self.device.empty((tiles * workers, self.block_slots + self._rows), torch.int64)
        self.device.launch(
            scan,
            (tiles, workers),
            *(self._ads, self._sent, self._failing, stacks, self._tallies, self._buckets, self._candidates),
            *(self._count, self._tables.page_count, int(has_controls), int(self._has_programs)),
            *(blocks.start, blocks.step, len(blocks), int(is_sample), self._bucket_count, self._room),
            BLOCK=self.block_slots,
            ROWS=self._rows,
            PATHS=self._tile,
            CONTROLLED=self._is_controlled,
            num_warps=self._warps,
            **self._shape,
        )

    def _raise_threshold(self) -> None:
        arguments = self._sent.rules, self._buckets, self._tallies, self._bucket_count
        tile = self.device.tile(self.device.settings.threshold_buckets, self._bucket_count)
        self.device.launch(raise_threshold, (self._count,), *arguments, BUCKETS=tile, num_warps=8)

    def _score_exactly(self, capped: torch.Tensor, capped_count: int) -> None:
        rows = self.device.tile(self.device.settings.finalist_rows, self._room)
        self.device.launch(
            score_exactly,
            (self._count, min(max(self._workers // self._count, 1), triton.cdiv(self._room, rows))),
            *(self._ads, self._sent, self._tallies, self._candidates, self._finalists, capped),
            *(int(self._tables.has_controls), self._room, self._finalist_room, capped_count),
            ROWS=rows,
            **self._shape,
        )
