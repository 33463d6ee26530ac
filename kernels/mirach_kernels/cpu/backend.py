"""Hands a batch to the kernel, on the caller's thread and on as many more as the work deserves."""

import contextlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from mirach_kernels.batch import Batch, Ranking
from mirach_kernels.cpu import guesses
from mirach_kernels.cpu.scratch import new_scratch
from mirach_kernels.cpu.search import COUNTERS, search
from mirach_kernels.cpu.selection import new_selections
from mirach_kernels.tables import Changes, Tables

_PAGES_PER_THREAD = 1024  # less is done before another thread has woken
_USUAL_STEPS, _USUAL_USERS = 1 << 17, 128  # each thread keeps scratch for this much


class CpuBackend:
    name = "cpu"

    def __init__(self, threads: int | None) -> None:
        self._threads = threads or numba.config.NUMBA_DEFAULT_NUM_THREADS
        self._pool, self._pool_process = ThreadPoolExecutor(1), 0
        self._local = threading.local()
        self._search: Callable[..., int] | None = None
        self._last_eligible = 0  # says whether a guess is likely to pay

    def reserve(self, ads: int) -> None:
        """The tables are read where they are."""

    def update(self, tables: Tables, changes: Changes) -> None:
        self._tables = tables

    def search(self, batch: Batch) -> list[Ranking]:
        rankings = self._rank_with_guesses(batch)
        self._last_eligible = rankings[0].eligible
        return rankings

    def _rank_with_guesses(self, batch: Batch) -> list[Ranking]:
        pacing = np.empty((len(batch.users), self._tables.campaign_count), np.float32)
        matches = np.empty(batch.words, np.uint32), pacing
        sample = guesses.sample_paths(batch.paths, self._last_eligible)
        if sample is None:
            return self._rank(batch, matches, matching=True)
        sampled = self._rank(batch._replace(paths=sample), matches, matching=True, sampling=True)
        bars = guesses.guessed_bars(sample, sampled)
        rankings = self._rank(batch, matches, bars=bars)
        if short := [number for number in bars if len(rankings[number].best) < batch.paths["k"][number]]:
            again = self._rank(batch._replace(paths=guesses.only(batch.paths, short)), matches)
            for number in short:
                rankings[number] = again[number]
        return rankings

    def _rank(
        self,
        batch: Batch,
        matches: tuple[np.ndarray, np.ndarray],
        matching: bool = False,
        sampling: bool = False,
        bars: dict[int, np.void] | None = None,
    ) -> list[Ranking]:
        tables, selections = self._tables, new_selections(batch.paths, bars or {})
        threads = min(self._threads, 1 + tables.page_count * len(batch.users) // _PAGES_PER_THREAD)
        task_pages = min(max(tables.page_count // (32 * threads), 64), 1024) * (8 if sampling else 1)
        counters = np.zeros(COUNTERS, np.int64)
        shared = (tables, batch, counters, *matches, selections, task_pages, matching, sampling)
        if threads > 1:
            self._call_helpers(threads - 1, batch, shared)
        self._work(batch, shared)
        return [
            Ranking(selections.candidates[first : first + count], eligible, counted)
            for _, count, eligible, counted, first, *_ in selections.state.tolist()
        ]

    def _call_helpers(self, count: int, batch: Batch, shared: tuple[Any, ...]) -> None:
        if self._pool_process != os.getpid():  # threads do not survive a fork
            self._pool, self._pool_process = (
                ThreadPoolExecutor(self._threads - 1, "mirach-kernel"),
                os.getpid(),
            )
        with contextlib.suppress(RuntimeError):  # no pool works once the main thread has ended
            for _ in range(count):
                self._pool.submit(self._work, batch, shared)

    def _work(self, batch: Batch, shared: tuple[Any, ...]) -> None:
        steps, users, dim = len(batch.steps), len(batch.users), batch.experts.shape[1]
        if steps > _USUAL_STEPS or users > _USUAL_USERS:
            scratch = new_scratch(steps, users, dim)
        elif hasattr(self._local, "scratch"):
            scratch = self._local.scratch
        else:
            scratch = self._local.scratch = new_scratch(_USUAL_STEPS, _USUAL_USERS, dim)
        if self._search is None:  # the types never change, and Numba would spend 7 µs a call finding them
            self._search = search.compile(tuple(map(numba.typeof, (*shared, scratch))))
        self._search(*shared, scratch)
