"""Turns a batch into the inputs of a recording, runs that, and reads the rankings from its outputs."""

import contextlib
import threading

import numpy as np
import torch

from mirach_kernels.backend import DeviceFull
from mirach_kernels.batch import CANDIDATE, Batch, Ranking
from mirach_kernels.gpu.device import Device, power_of_two
from mirach_kernels.gpu.match import Matching, plan_matching
from mirach_kernels.gpu.paths import Paths, group_paths, pack_paths
from mirach_kernels.gpu.recording import Recording, Shape
from mirach_kernels.gpu.rerun import rerun
from mirach_kernels.gpu.resident import Resident
from mirach_kernels.gpu.selection import Overflow, Pass, plan_pass, read_rankings
from mirach_kernels.gpu.workspace import Workspace
from mirach_kernels.tables import PAGE_SLOTS, Changes, Tables

_LEAST_PROGRAM_WORDS = 1024  # a smaller copy is no quicker
_NOTHING = Ranking(np.empty(0, CANDIDATE), 0, 0)


class GpuBackend:
    """One search fills a card, so threads take turns on it. They prepare their batches meanwhile."""

    name = "gpu"

    def __init__(self, device: Device, storage: type[Resident] = Resident) -> None:
        self.device, self.workspace = device, Workspace(device)
        self.resident = storage(device, self.workspace.forget)
        self._turn = threading.Lock()
        self._eligible_share = 1.0  # of the last pass; it steers the speed alone

    def reserve(self, ads: int) -> None:
        """Raises DeviceFull, and changes no answer, if this many more ads would not fit."""
        with self._turn, self.device.working_on(f"{ads:,} more ads"):
            self.resident.reserve(ads)

    def update(self, tables: Tables, changes: Changes) -> None:
        with contextlib.suppress(DeviceFull), self.device.working_on("the index"):
            self.resident.update(tables, changes)
        if not self.resident.is_current:  # copying afresh needs no room for old and new at once
            with self.device.working_on("the index"):
                self.workspace.release()
                self.resident.update(tables, changes)

    def search(self, batch: Batch) -> list[Ranking]:
        device, resident = self.device, self.resident
        if not resident.is_current:
            # Programs that were planned on newer tables could pass ads outside their targeting.
            raise DeviceFull(f"the last update did not reach {device.name}; searches resume when one does")
        rankings, pages = [_NOTHING] * len(batch.paths), resident.tables.page_count
        if pages == 0:
            return rankings
        matching, groups = plan_matching(device, resident.tables, batch), group_paths(batch)
        shares = self._eligible_share >= device.settings.shared_from
        passes = [plan_pass(device, resident, group, shares) for group in groups]
        packed = [
            pack_paths(batch, group, each.padded_paths, resident.width, pages)
            for group, each in zip(groups, passes, strict=True)
        ]
        with self._turn, device.working_on("a search"):
            ran = self._run(matching, passes, packed)
            for group, each, paths, outputs in zip(groups, passes, packed, ran.outputs, strict=True):
                for row, found in enumerate(read_rankings(each, paths, *outputs)):
                    if isinstance(found, Overflow):
                        found = rerun(device, resident, ran.failing, group, paths.only(row), found)
                    rankings[group.numbers[row]] = found
        self._eligible_share = sum([each.eligible for each in rankings]) / (
            pages * PAGE_SLOTS * len(rankings)
        )
        return rankings

    def match(self, batch: Batch) -> np.ndarray:
        """The words of the programs' results."""
        with self._turn, self.device.working_on("a search"):
            ran = self._run(plan_matching(self.device, self.resident.tables, batch), [], [])
            return self.device.download(ran.failing[: batch.words])

    def _run(self, matching: Matching, passes: list[Pass], packed: list[Paths]) -> Recording:
        device, workspace = self.device, self.workspace
        program_words = power_of_two(max(len(matching.programs), _LEAST_PROGRAM_WORDS))
        failing_words = power_of_two(matching.failing_words)
        shape = Shape(device.settings, program_words, failing_words, matching.windows, tuple(passes))
        workspace.buffer("scratch", matching.scratch_words, torch.int32)
        recording = workspace.recording(shape, lambda: Recording(device, workspace, self.resident, shape))
        recording.run([matching.programs, matching.headers, *[part for paths in packed for part in paths]])
        return recording
