"""The questions of one pass over the tables, and their answers.

A program computes a bitmap of the items that FAIL it. It runs on a register `x` and numbered gates, all
bitmaps that start empty, and its result is gate 0. A step is `op << 40 | gate << 32 | row`.
"""

from typing import NamedTuple

import numpy as np

OR = 0  # x |= row
FLIP = 1  # x ^= row
ROUTE = 2  # gate |= x & row; x &= ~row
PUT = 3  # gate |= x; x = 0
TAKE = 4  # x = gate; gate = 0
NOT = 5  # x = ~x
LISTED = 6  # x |= the sorted items at listed[row + 1:], of which there are listed[row]
OP_SHIFT, GATE_SHIFT, ROW_MASK = 40, 32, 0xFFFFFFFF
GATES = 136

TARGETING, LABELS = 0, 1  # whose rows a program reads
NO_PROGRAM = -1
PATHS_PER_USER = 32


def _fields(names: str, kind: str = "i8") -> list[tuple[str, str]]:
    return [(name, kind) for name in names.split()]


# first_word: where the result lies among all the programs' results.
PROGRAM = np.dtype(_fields("first_step end_step source first_word words"))

# Paths that share a targeting program, a time and experts. The experts' rows are values, then keys.
USER = np.dtype(_fields("program now_us check_flights first_expert experts first_path end_path"))

# The first four are programs: over label sets, slots, campaigns and advertisers.
# A path keeps the best `k` ads that reach `floor`, at most `cap` an advertiser unless that is 0.
# With `counts`, it counts instead those that reach `floor` and beat the bar. With neither, nothing is scored.
PATH = np.dtype(
    _fields("filter excluded_ads excluded_campaigns excluded_advertisers k cap by_relevance counts")
    + _fields("floor bar_score bar_relevance", "f8")
    + _fields("bar_id")
)

# Better is a higher score, then a higher relevance, then a lower id.
CANDIDATE = np.dtype(_fields("score relevance", "f8") + _fields("id advertiser"))


class Batch(NamedTuple):
    steps: np.ndarray  # int64
    listed: np.ndarray  # uint32
    programs: np.ndarray  # PROGRAM
    users: np.ndarray  # USER
    paths: np.ndarray  # PATH
    experts: np.ndarray  # int8 [2 * all experts, dim]; a user's begin at row 2 * first_expert
    peaks: np.ndarray  # float32 [2 * all experts]: max|x| before rounding
    biases: np.ndarray  # float32 [all experts]
    words: int  # of all the programs' results


class Ranking(NamedTuple):
    """One path's answer."""

    best: np.ndarray  # CANDIDATE, best first
    eligible: int
    counted: int


def step(op: int, gate: int = 0, row: int = 0) -> int:
    return op << OP_SHIFT | gate << GATE_SHIFT | row
