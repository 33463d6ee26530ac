"""The resident arrays that kernels read.

An ad lives in a slot, and 64 slots make a page. Ads that share an expression share its number, and 256
consecutive numbers make a segment. All ads of a page take their expressions from one segment, so a page is
matched by looking 64 bytes up in 256 bits, which a register holds.

Campaign, advertiser and label set 0 stand for none. Campaign 0 always serves.
"""

import contextlib
import math
import mmap
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

PAGE_SLOTS = 64
SEGMENT_ITEMS = 256
VECTOR_OFFSET = 128  # x86 multiplies unsigned bytes by signed ones
DENSE = -1
LINE_WORDS = 16  # bitmaps begin and end at multiples of this
CHUNK_WORDS = 256  # the unit in which changes to a pool are reported

# price: the eCPM at p = 1, before pacing. Its sign bit is set if p does not count, as for a CPM bid.
SCORING = np.dtype([("peak", "f4"), ("bias", "f4"), ("price", "f8")])
CONTROLS = np.dtype([("campaign", "i4"), ("advertiser", "i4"), ("labels", "i4"), ("has_flight", "i4")])
FLIGHT = np.dtype([("start_us", "i8"), ("end_us", "i8")])
# serving: a bit for each slot that holds an ad that is not paused. previous: the segment's page before this.
PAGE = np.dtype([("serving", "u8"), ("segment", "i4"), ("previous", "i4")])
# Its pages are full, but for the last.
SEGMENT = np.dtype([("ads", "i4"), ("last_page", "i4")])
# pacing: 0 if the campaign is paused or missing.
CAMPAIGN = np.dtype([("pacing", "f8"), ("start_us", "i8"), ("end_us", "i8"), ("expression", "i8")])
# A set of `count` items at `pool[start:]`: a bitmap if `room` is DENSE, and otherwise a sorted list.
ROW = np.dtype([("start", "i8"), ("count", "i4"), ("room", "i4")])


class Tables(NamedTuple):
    """Arrays may be longer than their counts say. A page's worth of padding follows the last vector."""

    vectors: np.ndarray  # uint8 [slots, dim]: the INT8 value plus VECTOR_OFFSET
    scoring: np.ndarray  # SCORING [slots]
    ids: np.ndarray  # int64 [slots]
    expressions: np.ndarray  # uint8 [slots]: the expression's place in the page's segment
    controls: np.ndarray  # CONTROLS [slots]
    flights: np.ndarray  # FLIGHT [slots], valid where has_flight
    pages: np.ndarray  # PAGE
    segments: np.ndarray  # SEGMENT
    campaigns: np.ndarray  # CAMPAIGN
    targeting_rows: np.ndarray  # ROW: sets of expressions
    targeting_pool: np.ndarray  # uint32
    label_rows: np.ndarray  # ROW: sets of label sets
    label_pool: np.ndarray  # uint32
    page_count: int
    campaign_count: int
    has_controls: bool  # if not, `controls` is all zeros


class Changes(NamedTuple):
    """What was written since the last update.

    A pool that was replaced by another has changed whole. Any other array keeps its contents when it moves.
    """

    slots: np.ndarray  # these slots, and their pages
    campaigns: np.ndarray
    targeting_chunks: np.ndarray
    label_chunks: np.ndarray
    is_first: bool  # these tables have nothing to do with those of any earlier update


def bitmap_words(items: int) -> int:
    return -(-items // (32 * LINE_WORDS)) * LINE_WORDS


def allocate(shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros on whole cache lines, which take memory only where written, and give it back when freed."""
    count = math.prod(shape) if isinstance(shape, tuple) else shape
    memory = mmap.mmap(-1, max(1, count * np.dtype(dtype).itemsize), access=mmap.ACCESS_COPY)
    with contextlib.suppress(AttributeError, OSError):  # only Linux has huge pages, and it may lack them
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype, count).reshape(shape)
