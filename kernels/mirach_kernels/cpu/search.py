"""One search, run by any number of threads that each call `search` with the same arguments.

Threads claim the tasks of a phase one by one, and wait only for tasks that others have begun. So the caller
can do everything alone, and a thread that comes late finds nothing to do.

Without `matching`, `failing` and `pacing` are an earlier search's. With `sampling`, few of the slots count.
"""

import zlib
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import uint64

from mirach_kernels.batch import NO_PROGRAM, Batch
from mirach_kernels.cpu import isa
from mirach_kernels.cpu.atomics import fetch_add, wait_for
from mirach_kernels.cpu.codegen import inlined, kernel
from mirach_kernels.cpu.eligibility import (
    LIST_SLOTS,
    count_serving,
    interleave,
    keep_eligible,
    list_narrow_pages,
    list_targeted,
    pace_campaigns,
    program_of,
)
from mirach_kernels.cpu.match import BLOCK_WORDS, match_block, open_cursors
from mirach_kernels.cpu.scan import scan
from mirach_kernels.cpu.score import ads_of, pack_experts
from mirach_kernels.cpu.scratch import Scratch
from mirach_kernels.cpu.selection import ELIGIBLE, STATE_COLUMNS, Selections, keep_best
from mirach_kernels.tables import VECTOR_OFFSET, Tables

_MATCH, _PACE, _SCAN, _FINISH = range(4)
COUNTERS = 16 * 4  # for each phase, a cache line each for the tasks claimed and the tasks done
_SHARED_SLOTS = 2048  # their vectors fit in the second-level cache
_TASK_CAMPAIGNS = 16_384


@inlined
def _claim(counters: np.ndarray, phase: int, tasks: int) -> int:
    """The next task, or -1 once the whole phase is done."""
    task = fetch_add(counters, 16 * phase, 1)
    if task < tasks:
        return task
    wait_for(counters, 16 * phase + 8, tasks)
    return -1


@inlined
def _finish_and_claim(counters: np.ndarray, phase: int, tasks: int) -> int:
    fetch_add(counters, 16 * phase + 8, 1)
    return _claim(counters, phase, tasks)


@kernel
def _scan_pages(
    tables: Tables,
    batch: Batch,
    failing: np.ndarray,
    pacing: np.ndarray,
    selections: Selections,
    scratch: Scratch,
    narrow: np.ndarray,
    first_page: int,
    end_page: int,
    sampling: bool,
) -> None:
    """The first user's listing sets a stretch of pages, and the others follow while it is in the cache."""
    experts, listing, stages = scratch.experts, scratch.listing, scratch.stages
    enough = LIST_SLOTS if len(batch.users) == 1 else _SHARED_SLOTS
    while first_page < end_page:
        stretch_end = end_page
        for number in range(len(batch.users)):
            user, page = batch.users[number], first_page
            restricted = scored = False
            for path in range(user.first_path, user.end_path):
                scored |= batch.paths[path].k + batch.paths[path].counts > 0
                for column in range(4):
                    restricted |= program_of(batch.paths[path], column) != NO_PROGRAM
            controlled = restricted or (tables.has_controls and scored)
            while page < stretch_end:
                first_word = batch.programs[user.program].first_word
                count, page = list_targeted(
                    tables,
                    failing,
                    first_word,
                    narrow,
                    page,
                    stretch_end,
                    enough,
                    sampling,
                    listing.ads.slots,
                )
                if number == 0:
                    stretch_end = page
                if scored and len(batch.users) == 1:
                    interleave(listing.ads.slots, count, listing.labels)
                if controlled:
                    count = keep_eligible(tables, batch, user, failing, pacing[number], listing, count)
                elif tables.has_controls:
                    count = count_serving(tables, user, pacing[number], listing.ads.slots[:count])
                for path in range(user.end_path - user.first_path):
                    eligible = 0 if controlled else count
                    for at in range(uint64(count if controlled else 0)):
                        eligible += listing.ads.paths[at] >> path & 1
                    fetch_add(selections.state, (user.first_path + path) * STATE_COLUMNS + ELIGIBLE, eligible)
                if count and scored:
                    scan(
                        ads_of(tables),
                        batch,
                        number,
                        experts,
                        listing.ads,
                        count,
                        controlled,
                        stages,
                        selections,
                    )
        first_page = stretch_end


def _compile() -> Any:
    offset = 0 if isa.current().removes_offset else VECTOR_OFFSET
    # Numba's cache sees changes to this file alone, but its key covers the variables of a closure.
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    sources = zlib.crc32(b"".join(file.read_bytes() for file in files if "gpu" != file.parent.name))

    @numba.njit(nogil=True, cache=True, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)
    def search(
        tables: Tables,
        batch: Batch,
        counters: np.ndarray,
        failing: np.ndarray,
        pacing: np.ndarray,
        selections: Selections,
        task_pages: int,
        matching: bool,
        sampling: bool,
        scratch: Scratch,
    ) -> int:
        users, programs, blocks = len(batch.users), len(batch.programs), 0
        for number in range(users):
            pack_experts(batch, number, offset, scratch.experts)
        for number in range(programs if matching else 0):
            open_cursors(tables, batch, batch.programs[number], scratch.cursors)
            blocks = max(blocks, -(-batch.programs[number].words // BLOCK_WORDS))

        task = _claim(counters, _MATCH, blocks * programs)
        while task >= 0:
            program, first_word = batch.programs[task % programs], task // programs * BLOCK_WORDS
            if first_word < program.words:
                match_block(tables, batch, program, first_word, scratch.registers, scratch.cursors, failing)
            task = _finish_and_claim(counters, _MATCH, blocks * programs)

        tasks = -(-tables.campaign_count // _TASK_CAMPAIGNS) * users * matching
        task = _claim(counters, _PACE, tasks)
        while task >= 0:
            user, first = batch.users[task % users], task // users * _TASK_CAMPAIGNS
            end = min(first + _TASK_CAMPAIGNS, tables.campaign_count)
            first_word = batch.programs[user.program].first_word
            pace_campaigns(tables.campaigns, user, failing, first_word, first, end, pacing[task % users])
            task = _finish_and_claim(counters, _PACE, tasks)

        listed = list_narrow_pages(tables, batch, failing, scratch.narrow_pages)  # each thread finds the same
        narrow, pages = scratch.narrow_pages[: max(listed, 0)], tables.page_count if listed < 0 else listed
        tasks = -(-pages // task_pages)
        task = _claim(counters, _SCAN, tasks)
        while task >= 0:
            first, end = task * task_pages, min((task + 1) * task_pages, pages)
            _scan_pages(tables, batch, failing, pacing, selections, scratch, narrow, first, end, sampling)
            task = _finish_and_claim(counters, _SCAN, tasks)

        task = _claim(counters, _FINISH, len(batch.paths))
        while task >= 0:
            keep_best(selections, task, batch.paths[task], True, scratch.stages.stack)
            task = _finish_and_claim(counters, _FINISH, len(batch.paths))
        return sources

    return search


search = _compile()
