"""Runs a batch's programs, as `schedule` lays them out.

programs  int64: the batch's `listed`, and then the arrays of each schedule
header    int64 [HEADER_WORDS]: a window's sizes, and where its schedule's arrays lie in `programs`
scratch   int32 [scratch rows, lines * LINE_WORDS]: covers `lines` lines from `first_line`
failing   int32 [batch.words], zero at first

Grids are fixed, and their programs take the tasks in turn.
"""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from mirach_kernels import tables
from mirach_kernels.batch import LABELS, Batch
from mirach_kernels.gpu import schedule as layout
from mirach_kernels.gpu.device import Device, Step

_LINE, _LIST_COLUMNS = tl.constexpr(tables.LINE_WORDS), tl.constexpr(layout.LIST_COLUMNS)
_FAIL, _SEND, _OR, _FLIP = map(tl.constexpr, (layout.FAIL, layout.SEND, layout.OR, layout.FLIP))
_ONES, _POOL = tl.constexpr(layout.ONES), tl.constexpr(layout.POOL)
_INSTRUCTIONS, _ROUNDS, _RESULTS, _LISTS, _JOBS, _LIST_COUNT = map(tl.constexpr, range(6))
_FIRST_LINE, _LINES, _SCRATCH_LINES = map(tl.constexpr, range(6, 9))
HEADER_WORDS = 10  # even, since a pointer that is not a multiple of 16 would compile another variant


class Window(NamedTuple):
    """All that the launches know of some programs, over some of their items."""

    on_labels: bool
    lists: int  # the sizes of tiles
    words: int


class Matching(NamedTuple):
    windows: tuple[Window, ...]
    headers: np.ndarray
    programs: np.ndarray
    scratch_words: int
    failing_words: int


def plan_matching(device: Device, held: tables.Tables, batch: Batch) -> Matching:
    alike: dict[tuple[bool, int], dict[int, int]] = {}
    for number, (first_step, end_step, source, _, words) in enumerate(batch.programs.tolist()):
        if end_step > first_step and words:
            alike.setdefault((source == LABELS, words // tables.LINE_WORDS), {})[number] = (
                end_step - first_step
            )
    listed = np.zeros((len(batch.listed) + 1) // 2, np.int64)
    listed.view(np.uint32)[: len(batch.listed)] = batch.listed
    settings, parts, end, most_lines = device.settings, [listed], len(listed), 0
    windows, headers = [], []
    for (on_labels, all_lines), lengths in alike.items():
        rows = held.label_rows if on_labels else held.targeting_rows
        plan = layout.schedule(
            batch, list(lengths), sum(lengths.values()), rows, settings.lanes, settings.programs_per_job
        )
        starts = []
        for part in plan[:4]:
            starts.append(end)
            parts.append(part)
            end += part.size
        window = max(settings.scratch_words // (max(plan.scratch_rows, 1) * tables.LINE_WORDS), 1)
        for first_line in range(0, all_lines, window):
            lines = min(window, all_lines - first_line)
            scratch_lines, lists = plan.scratch_rows * lines, len(plan.lists)
            headers += [*starts, len(plan.results), lists, first_line, lines, scratch_lines, 0]
            words = device.tile(settings.match_words, lines * tables.LINE_WORDS)
            windows.append(Window(on_labels, device.tile(settings.lists, lists), words))
            most_lines = max(most_lines, scratch_lines)
    arrays = np.array(headers, np.int64), np.concatenate(parts, axis=None)
    return Matching(tuple(windows), *arrays, most_lines * tables.LINE_WORDS, batch.words)


def steps(
    device: Device,
    window: Window,
    header: torch.Tensor,
    programs: torch.Tensor,
    pool: torch.Tensor,
    scratch: torch.Tensor,
    failing: torch.Tensor,
) -> list[Step]:
    settings, arguments = device.settings, (header, programs, pool, scratch)
    grid, items = device.processors * settings.matchers_per_processor, settings.list_items
    return [
        device.step(clear, grid, header, scratch, WORDS=settings.cleared_words),
        device.step(expand, grid, *arguments, LISTS=window.lists, ITEMS=items, WORKERS=settings.list_workers),
        device.step(
            match,
            grid,
            *arguments,
            failing,
            LANES=settings.lanes,
            WORDS=window.words,
            num_warps=settings.match_warps,
        ),
    ]


@triton.jit
def clear(header: tl.tensor, scratch: tl.tensor, WORDS: tl.constexpr) -> None:
    first, words = tl.program_id(0).to(tl.int64) * WORDS, tl.load(header + _SCRATCH_LINES) * _LINE
    while first < words:
        word = first + tl.arange(0, WORDS)
        tl.store(scratch + word, 0, word < words)
        first += tl.num_programs(0).to(tl.int64) * WORDS


@triton.jit
def expand(
    header: tl.tensor,
    programs: tl.tensor,
    pool: tl.tensor,
    scratch: tl.tensor,
    LISTS: tl.constexpr,
    ITEMS: tl.constexpr,
    WORKERS: tl.constexpr,
) -> None:
    lists, list_count = programs + tl.load(header + _LISTS), tl.load(header + _LIST_COUNT)
    words, first_word = tl.load(header + _LINES) * _LINE, tl.load(header + _FIRST_LINE) * _LINE
    listed, task = programs.to(tl.pointer_type(tl.int32)), tl.program_id(0).to(tl.int64)
    tiles = (list_count + LISTS - 1) // LISTS
    while task < tiles * WORKERS:
        number, first = task % tiles * LISTS + tl.arange(0, LISTS)[:, None], task // tiles * ITEMS
        task += tl.num_programs(0)
        entry, exists = lists + number * _LIST_COLUMNS, number < list_count
        count, row = tl.load(entry + 1, exists, 0), scratch + tl.load(entry + 2, exists, 0) * words
        items = tl.where(tl.load(entry + 3, exists, 0) != 0, listed, pool) + tl.load(entry, exists, 0)
        longest = tl.max(count)
        while first < longest:
            at = first + tl.arange(0, ITEMS)[None, :]
            item = tl.load(items + at, at < count, 0)
            word = (item.to(tl.uint32) >> 5).to(tl.int64) - first_word
            inside = (at < count) & (word >= 0) & (word < words)
            tl.atomic_or(row + word, 1 << (item & 31), inside, sem="relaxed")
            first += WORKERS * ITEMS


@triton.jit
def match(
    header: tl.tensor,
    programs: tl.tensor,
    pool: tl.tensor,
    scratch: tl.tensor,
    failing: tl.tensor,
    LANES: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    lane, task, jobs = tl.arange(0, LANES)[:, None], tl.program_id(0).to(tl.int64), tl.load(header + _JOBS)
    instructions, rounds = (
        programs + tl.load(header + _INSTRUCTIONS) + lane,
        programs + tl.load(header + _ROUNDS),
    )
    results = programs + tl.load(header + _RESULTS) + lane
    words, first_word = tl.load(header + _LINES) * _LINE, tl.load(header + _FIRST_LINE) * _LINE
    pool += first_word
    while task // jobs * WORDS < words:
        # Jobs vary fastest, so that the rows that they share come from the cache.
        job, word = task % jobs, task // jobs * WORDS + tl.arange(0, WORDS)[None, :]
        task += tl.num_programs(0)
        inside, x = word < words, tl.full((LANES, WORDS), 0, tl.int32)
        failed = x
        at, end = tl.load(rounds + job) * LANES, tl.load(rounds + job + 1) * LANES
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
        result = failing + tl.load(results + job * LANES) * _LINE + first_word
        tl.atomic_or(result + word, failed, inside & (failed != 0), sem="relaxed")
