"""Runs a batch's programs, as `schedule` lays them out.

scratch  int32 [scratch rows, lines * LINE_WORDS], zero at first: covers `lines` lines from `first_line`
failing  int32 [batch.words], zero at first
"""

import numpy as np
import torch
import triton
import triton.language as tl

from mirach_kernels import tables
from mirach_kernels.batch import LABELS, Batch
from mirach_kernels.gpu import schedule as layout
from mirach_kernels.gpu.device import Device
from mirach_kernels.gpu.resident import Resident

_LINE, _LIST_COLUMNS = tl.constexpr(tables.LINE_WORDS), tl.constexpr(layout.LIST_COLUMNS)
_FAIL, _SEND, _OR, _FLIP = map(tl.constexpr, (layout.FAIL, layout.SEND, layout.OR, layout.FLIP))
_ONES, _POOL = tl.constexpr(layout.ONES), tl.constexpr(layout.POOL)


def run_programs(device: Device, resident: Resident, batch: Batch) -> torch.Tensor:
    failing = device.zeros(max(batch.words, 1), torch.int32)
    alike: dict[tuple[bool, int], list[int]] = {}
    for number, (first_step, end_step, source, _, words) in enumerate(batch.programs.tolist()):
        if end_step > first_step and words:
            alike.setdefault((source == LABELS, words // tables.LINE_WORDS), []).append(number)
    for (on_labels, lines), numbers in alike.items():
        rows = resident.tables.label_rows if on_labels else resident.tables.targeting_rows
        settings = device.settings
        plan = layout.schedule(
            batch, batch.programs[numbers], rows, settings.lanes, settings.programs_per_job
        )
        if plan.rounds[-1]:
            _run(device, plan, batch.listed, resident.pool(on_labels), lines, failing)
    return failing


def _run(
    device: Device,
    plan: layout.Schedule,
    listed: np.ndarray,
    pool: torch.Tensor,
    all_lines: int,
    failing: torch.Tensor,
) -> None:
    settings, jobs, scratch_rows = device.settings, len(plan.results), max(plan.scratch_rows, 1)
    *program, lists, items = device.upload(*plan[:4], listed.view(np.int32))
    window = max(settings.scratch_words // (scratch_rows * tables.LINE_WORDS), 1)
    for first_line in range(0, all_lines, window):
        lines = min(window, all_lines - first_line)
        scratch = device.zeros((scratch_rows, lines * tables.LINE_WORDS), torch.int32)
        if count := len(plan.lists):
            tile = device.tile(settings.lists, count)
            grid = triton.cdiv(count, tile), settings.list_workers
            arguments = lists, count, pool, items, scratch, first_line, lines
            device.launch(expand, grid, *arguments, LISTS=tile, ITEMS=settings.list_items)
        words = device.tile(settings.match_words, lines * tables.LINE_WORDS)
        device.launch(
            match,
            (jobs * triton.cdiv(lines * tables.LINE_WORDS, words),),
            *(*program, jobs, pool, scratch, failing, first_line, lines),
            LANES=settings.lanes,
            WORDS=words,
            num_warps=settings.match_warps,
        )


@triton.jit(do_not_specialize=["list_count", "first_line", "lines"])
def expand(
    lists: tl.tensor,
    list_count: tl.tensor,
    pool: tl.tensor,
    listed: tl.tensor,
    scratch: tl.tensor,
    first_line: tl.tensor,
    lines: tl.tensor,
    LISTS: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(tl.int64) * LISTS + tl.arange(0, LISTS)[:, None]
    entry, exists, words = lists + number * _LIST_COLUMNS, number < list_count, lines.to(tl.int64) * _LINE
    count, row = tl.load(entry + 1, exists, 0), scratch + tl.load(entry + 2, exists, 0) * words
    items = tl.where(tl.load(entry + 3, exists, 0) != 0, listed, pool) + tl.load(entry, exists, 0)
    first, longest = tl.program_id(1).to(tl.int64) * ITEMS, tl.max(count)
    while first < longest:
        at = first + tl.arange(0, ITEMS)[None, :]
        item = tl.load(items + at, at < count, 0)
        word = (item.to(tl.uint32) >> 5).to(tl.int64) - first_line.to(tl.int64) * _LINE
        tl.atomic_or(row + word, 1 << (item & 31), (at < count) & (word >= 0) & (word < words), sem="relaxed")
        first += tl.num_programs(1).to(tl.int64) * ITEMS


@triton.jit(do_not_specialize=["jobs", "first_line", "lines"])
def match(
    instructions: tl.tensor,
    rounds: tl.tensor,
    results: tl.tensor,
    jobs: tl.tensor,
    pool: tl.tensor,
    scratch: tl.tensor,
    failing: tl.tensor,
    first_line: tl.tensor,
    lines: tl.tensor,
    LANES: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    # Jobs vary fastest, so that the rows that they share come from the cache.
    job, lane = (tl.program_id(0) % jobs).to(tl.int64), tl.arange(0, LANES)[:, None]
    word = (tl.program_id(0) // jobs).to(tl.int64) * WORDS + tl.arange(0, WORDS)[None, :]
    words, first_word = lines.to(tl.int64) * _LINE, first_line.to(tl.int64) * _LINE
    inside, pool = word < words, pool + first_word
    x = tl.full((LANES, WORDS), 0, tl.int32)
    failed = x
    at, end = tl.load(rounds + job) * LANES, tl.load(rounds + job + 1) * LANES
    instructions += lane
    while at < end:
        instruction = tl.load(instructions + at)
        at += LANES
        op, source, number = instruction & 3, instruction >> 2 & 3, instruction >> 32
        start = tl.where(source == _POOL, pool + number * _LINE, scratch + number * words)
        row = tl.load(start + word, inside & (source != _ONES), -1, cache_modifier=".cg")
        both = x & row
        x = tl.where(op == _OR, x | row, x ^ tl.where(op == _FLIP, row, both))
        failed = tl.where(op == _FAIL, failed | both, failed)
        gate = scratch + (instruction >> 4 & 0xFFFFFFF) * words
        tl.atomic_or(gate + word, both, inside & (op == _SEND) & (both != 0), sem="relaxed")
        tl.debug_barrier()  # another lane may take this gate in the next round
    result = failing + tl.load(results + job * LANES + lane) * _LINE + first_word
    tl.atomic_or(result + word, failed, inside & (failed != 0), sem="relaxed")
