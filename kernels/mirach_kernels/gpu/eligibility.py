"""Which of a block's slots are eligible on which paths."""

import triton
import triton.language as tl

from mirach_kernels import tables
from mirach_kernels.gpu.paths import (
    CHECK_FLIGHTS,
    EXCLUDED_ADS,
    EXCLUDED_ADVERTISERS,
    EXCLUDED_CAMPAIGNS,
    FILTER,
    NOW_US,
    TARGETING,
)

_PAGE_SLOTS, _SEGMENT_WORDS = tl.constexpr(tables.PAGE_SLOTS), tl.constexpr(tables.SEGMENT_ITEMS // 32)


@triton.jit
def eligible(
    ads: tl.tuple,
    rules: tl.tensor,
    failing: tl.tensor,
    first_slot: tl.tensor,
    page_count: tl.tensor,
    has_controls: tl.tensor,
    BLOCK: tl.constexpr,
    CONTROLLED: tl.constexpr,
) -> tl.tensor:
    """[paths, BLOCK], given `rules` as [paths, 1]. Unless CONTROLLED, only targeting can fail an ad."""
    place = tl.arange(0, BLOCK)[None, :]
    slot, page = first_slot + place, first_slot // _PAGE_SLOTS + place // _PAGE_SLOTS
    exists, halves = page < page_count, ads.pages.to(tl.pointer_type(tl.int32)) + page * 4
    serving = (tl.load(halves + (place >> 5 & 1), exists, 0) >> (place & 31) & 1) != 0
    # An empty slot still names an expression of its page's segment, but that may lie past the results.
    item, targeting = tl.load(ads.expressions + slot, exists, 0).to(tl.int32), tl.load(rules + TARGETING)
    word = tl.load(halves + 2, exists, 0) * _SEGMENT_WORDS + (item >> 5)
    failed = tl.load(failing + targeting + word, serving & (targeting >= 0), 0) >> (item & 31)
    if CONTROLLED:
        controls, controlled = ads.controls + slot * 4, serving & (has_controls != 0)
        campaign = tl.load(controls, controlled, 0)
        failed |= _bit(failing, tl.load(rules + FILTER), tl.load(controls + 2, controlled, 0), serving)
        failed |= _bit(failing, tl.load(rules + EXCLUDED_ADS), slot, serving)
        failed |= _bit(failing, tl.load(rules + EXCLUDED_CAMPAIGNS), campaign, serving)
        advertiser = tl.load(controls + 1, controlled, 0)
        failed |= _bit(failing, tl.load(rules + EXCLUDED_ADVERTISERS), advertiser, serving)

        record = ads.campaigns + campaign.to(tl.int64) * 4
        serving &= tl.load(record).to(tl.float64, bitcast=True) > 0
        failed |= _bit(failing, targeting, tl.load(record + 3), serving)
        start_us, end_us = tl.load(record + 1), tl.load(record + 2)
        has_flight, flight = tl.load(controls + 3, controlled, 0) != 0, ads.flights + slot * 2
        start_us = tl.maximum(start_us, tl.load(flight, has_flight, start_us))
        end_us = tl.minimum(end_us, tl.load(flight + 1, has_flight, end_us))
        now_us = tl.load(rules + NOW_US)
        failed |= (((now_us < start_us) | (now_us >= end_us)) & (tl.load(rules + CHECK_FLIGHTS) != 0)).to(
            tl.int32
        )
    return serving & ((failed & 1) == 0)


@triton.jit
def _bit(failing: tl.tensor, first_word: tl.tensor, item: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """In the lowest place."""
    return tl.load(failing + first_word + (item >> 5), wanted & (first_word >= 0), 0) >> (item & 31).to(
        tl.int32
    )
