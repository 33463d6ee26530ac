"""Runs a batch's programs, and then ranks its paths, those with like numbers of experts together."""

import contextlib

import numpy as np

from mirach_kernels.backend import DeviceFull
from mirach_kernels.batch import CANDIDATE, Batch, Ranking
from mirach_kernels.gpu.device import Device
from mirach_kernels.gpu.match import run_programs
from mirach_kernels.gpu.paths import pack_paths, users_of_paths
from mirach_kernels.gpu.resident import Resident
from mirach_kernels.gpu.selection import rank
from mirach_kernels.tables import PAGE_SLOTS, Changes, Tables

_PATHS_PER_PASS = 64  # each has its own room for candidates


class GpuBackend:
    name = "gpu"

    def __init__(self, device: Device) -> None:
        self.device, self.resident = device, Resident(device)
        self._eligible_share = 1.0  # of the last pass; it steers the speed alone

    def reserve(self, ads: int) -> None:
        """Raises DeviceFull, and changes no answer, if this many more ads would not fit."""
        with self.device.working_on(f"{ads:,} more ads"):
            self.resident.reserve(ads)

    def update(self, tables: Tables, changes: Changes) -> None:
        with contextlib.suppress(DeviceFull), self.device.working_on("the index"):
            self.resident.update(tables, changes)
        if not self.resident.is_current:  # copying afresh needs no room for old and new at once
            with self.device.working_on("the index"):
                self.resident.update(tables, changes)

    def search(self, batch: Batch) -> list[Ranking]:
        if not self.resident.is_current:
            # Programs that were planned on newer tables could pass ads outside their targeting.
            raise DeviceFull(
                f"the last update did not reach {self.device.name}; searches resume when one does"
            )
        rankings = [Ranking(np.empty(0, CANDIDATE), 0, 0)] * len(batch.paths)
        if self.resident.tables.page_count == 0:
            return rankings
        with self.device.working_on("a search"):
            failing, users = run_programs(self.device, self.resident, batch), users_of_paths(batch)
            shares = self._eligible_share >= self.device.settings.shared_from
            for experts in (8, 16):
                alike = np.flatnonzero((users["experts"] > experts - 8) & (users["experts"] <= experts))
                for first in range(0, len(alike), _PATHS_PER_PASS):
                    numbers = alike[first : first + _PATHS_PER_PASS]
                    paths = pack_paths(
                        batch, batch.paths[numbers], users[numbers], experts, self.resident.width
                    )
                    ranked = rank(self.device, self.resident, failing, paths, shares)
                    for number, ranking in zip(numbers.tolist(), ranked, strict=True):
                        rankings[number] = ranking
        slots = self.resident.tables.page_count * PAGE_SLOTS
        self._eligible_share = sum(each.eligible for each in rankings) / (slots * len(rankings))
        return rankings
