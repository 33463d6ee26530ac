"""One thread's working memory, kept from search to search."""

from typing import NamedTuple

import numpy as np

from mirach_kernels.batch import CANDIDATE, GATES, PATHS_PER_USER
from mirach_kernels.cpu import isa
from mirach_kernels.cpu.eligibility import LIST_ROOM, Listing
from mirach_kernels.cpu.lanes import LANES
from mirach_kernels.cpu.match import REGISTER_WORDS
from mirach_kernels.cpu.scan import SURVIVOR_ROOM, Survivors
from mirach_kernels.cpu.score import MIXTURE, USER_COLUMNS, Experts
from mirach_kernels.tables import allocate


class Scratch(NamedTuple):
    registers: np.ndarray
    cursors: np.ndarray
    experts: Experts
    listing: Listing
    survivors: Survivors


def new_scratch(steps: int, users: int, dim: int) -> Scratch:
    weights = allocate(users * USER_COLUMNS * (dim + isa.STEP_DIMS), isa.current().weight_type)
    return Scratch(
        registers=allocate((1 + GATES) * REGISTER_WORDS, np.uint32),
        cursors=np.zeros(steps, np.int64),
        experts=Experts(np.zeros(users, MIXTURE), weights),
        listing=Listing(*(allocate(LIST_ROOM, kind) for kind in ("u4", "i4", "f4", "u4", "u4", "u4", "u4"))),
        survivors=Survivors(
            slots=np.zeros(SURVIVOR_ROOM, np.uint32),
            paths=np.zeros(SURVIVOR_ROOM, np.int32),
            relevance=np.zeros(SURVIVOR_ROOM),
            ecpm=np.zeros(SURVIVOR_ROOM),
            offered=np.zeros(SURVIVOR_ROOM, CANDIDATE),
            bars=np.zeros((PATHS_PER_USER, 2), np.float32),
            columns=allocate(USER_COLUMNS * LANES, np.float64),
            stack=np.zeros(128, np.int64),
        ),
    )
