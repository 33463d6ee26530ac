"""One thread's working memory, kept from search to search."""

from typing import NamedTuple

import numpy as np

from mirach_kernels.batch import CANDIDATE, GATES, PATHS_PER_USER
from mirach_kernels.cpu import isa
from mirach_kernels.cpu.dots import STEP_WEIGHTS
from mirach_kernels.cpu.eligibility import LIST_ROOM, NARROW_PAGES, Listing, Queue
from mirach_kernels.cpu.lanes import LANES
from mirach_kernels.cpu.match import CURSOR, REGISTER_WORDS
from mirach_kernels.cpu.ordering import BUCKETS, STACK_ROOM
from mirach_kernels.cpu.scan import Stages
from mirach_kernels.cpu.score import GROUP, GROUPS, Experts
from mirach_kernels.cpu.sift import FIELDS, PRODUCTS, QUEUE_ROOM, STRETCH
from mirach_kernels.tables import allocate


class Scratch(NamedTuple):
    registers: np.ndarray
    cursors: np.ndarray
    narrow_pages: np.ndarray
    experts: Experts
    listing: Listing
    stages: Stages


def new_scratch(steps: int, users: int, dim: int) -> Scratch:
    weights = allocate(users * GROUPS * (dim // isa.STEP_DIMS + 1) * STEP_WEIGHTS, isa.current().weight_type)
    return Scratch(
        registers=allocate((1 + GATES) * REGISTER_WORDS, np.uint32),
        cursors=allocate(steps, CURSOR),
        narrow_pages=allocate(NARROW_PAGES, np.int32),
        experts=Experts(np.zeros(users * GROUPS, GROUP), weights, allocate(PRODUCTS, np.int32)),
        listing=Listing(_queue(LIST_ROOM), *allocate((4, LIST_ROOM), np.uint32)),
        stages=Stages(
            promising=_queue(QUEUE_ROOM),
            close=_queue(QUEUE_ROOM),
            fetching=np.zeros(2, np.int64),
            fields=allocate(FIELDS, np.float32),
            places=np.zeros(2 * STRETCH, np.uint32),
            relevance=np.zeros(QUEUE_ROOM),
            ecpm=np.zeros(QUEUE_ROOM),
            offered=np.zeros(QUEUE_ROOM, CANDIDATE),
            bars=np.zeros((PATHS_PER_USER, 2), np.float32),
            tie=np.zeros(2),
            columns=allocate(GROUPS * 2 * isa.COLUMNS * LANES, np.float64),
            stack=np.zeros(STACK_ROOM + BUCKETS, np.int32),
        ),
    )


def _queue(room: int) -> Queue:
    slots, paths, pacing = allocate((3, room), np.uint32)
    return Queue(slots, paths.view(np.int32), pacing.view(np.float32))
