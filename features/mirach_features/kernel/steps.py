"""A plan's steps, and the buffer that they work in.

steps    int32 [steps + 1, 8], in running order and closed by END. OUT, A, B and C are places in the buffer.
         AT and SIZE give the step's parameters among the plan's constants.
buffer   int64: the scratch areas below, the stored fields, and then one slot a node:
           a value         1 word, or COLUMN words if there is one per event, newest first
           a condition     a word that says whether it failed, then 1 word (0 or -1) or a bit per event
           a window        how many of the newest events are in it; -1 if the store did not answer
           a sequence      SIZE words
"""

from enum import IntEnum

from mirach_features.kernel.words import FAILED, FAILED_NUMBER, MISSING, MISSING_NUMBER
from mirach_features.limits import HISTORY_EVENTS
from mirach_protocol.jit import inner

OP, FLAGS, OUT, A, B, C, AT, SIZE = range(8)
STEP = 8
EACH_A, EACH_B, EACH_OUT, NUMERIC = 1, 2, 4, 8  # what has a value per event; whether the values are numbers

COLUMN = HISTORY_EVENTS + 8  # off a power of two, or all columns would compete for the same cache sets
MASK_WORDS = HISTORY_EVENTS // 64
CODE_SLOTS = 2 * HISTORY_EVENTS

TIMES = 0
ROW_STARTS = TIMES + COLUMN
SELECTED = ROW_STARTS + COLUMN
SEEN = SELECTED + COLUMN
RANKS = SEEN + COLUMN
REPEATED = RANKS + 2 * MASK_WORDS
CODES = REPEATED + 64
FIELDS = CODES + 2 * CODE_SLOTS  # an event field: COLUMN categories, then COLUMN numbers
SINGLE_FIELD = 3  # a profile or request field: its category, its number, and when it was set


class Op(IntEnum):
    """Each family runs from its first member up to the next family's. These numbers are never stored."""

    EVENT_FIELD = 0
    SINGLE_FIELD = 1
    CONSTANT = 2
    NOW = 3
    AGE = 4
    WINDOW = 5
    CODES = 6

    ADD = 10
    SUBTRACT = 11
    MULTIPLY = 12
    DIVIDE = 13
    MODULO = 14
    LEAST = 15
    GREATEST = 16
    DECAY = 17
    LOG = 18
    LOG1P = 19
    SQRT = 20

    BUCKET = 30
    HASH = 31
    CROSS = 32
    OTHERWISE = 33
    WHEN = 34
    AS_NUMBER = 35

    EVERY = 40
    AND = 41
    OR = 42
    NOT = 43
    IS_IN = 44
    EXISTS = 45
    EQUAL = 46
    LESS = 47
    AT_MOST = 48

    COUNT = 50
    SUM = 51
    MEAN = 52
    MIN = 53
    MAX = 54
    DISTINCT = 55
    LAST = 56

    END = 60


@inner
def marks(flags: int) -> tuple[int, int]:
    """The words for missing and for failed, in the type that a step works on."""
    return (MISSING_NUMBER, FAILED_NUMBER) if flags & NUMERIC else (MISSING, FAILED)
