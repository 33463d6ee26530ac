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
    has_programs: tl.tensor,
    BLOCK: tl.constexpr,
    CONTROLLED: tl.constexpr,
) -> tl.tensor:
    """[BLOCK, paths], given `rules` as [1, paths]. Unless CONTROLLED, only targeting can fail an ad."""
    place, first_page = tl.arange(0, BLOCK)[:, None], first_slot // _PAGE_SLOTS
    page, halves = place // _PAGE_SLOTS, (ads.pages + first_page * 2).to(tl.pointer_type(tl.int32))
    exists = page < (page_count - first_page).to(tl.int32)
    serving = (tl.load(halves + page * 4 + (place >> 5 & 1), exists, 0) >> (place & 31) & 1) != 0
    item = tl.load(ads.expressions + first_slot + place, exists, 0).to(tl.int32)
    word = tl.load(halves + page * 4 + 2, exists, 0) * _SEGMENT_WORDS + (item >> 5)
    targeting = failing + tl.load(rules + TARGETING)
    failed = tl.load(targeting + word, serving, -1) >> (item & 31)
    if CONTROLLED:
        controls, controlled = ads.controls + first_slot * 4 + place * 4, serving & (has_controls != 0)
        campaign = tl.load(controls, controlled, 0)
        if has_programs:
            labels, advertiser = tl.load(controls + 2, controlled, 0), tl.load(controls + 1, controlled, 0)
            failed |= _bit(failing, tl.load(rules + FILTER), labels, serving)
            failed |= _bit(failing + (first_slot >> 5), tl.load(rules + EXCLUDED_ADS), place, serving)
            failed |= _bit(failing, tl.load(rules + EXCLUDED_CAMPAIGNS), campaign, serving)
            failed |= _bit(failing, tl.load(rules + EXCLUDED_ADVERTISERS), advertiser, serving)

        record = ads.campaigns + campaign.to(tl.int64) * 4
        serving &= tl.load(record).to(tl.float64, bitcast=True) > 0
        item = tl.load(record + 3).to(tl.int32)
        failed |= tl.load(targeting + (item >> 5), serving, -1) >> (item & 31)
        start_us, end_us = tl.load(record + 1), tl.load(record + 2)
        has_flight, flight = (
            tl.load(controls + 3, controlled, 0) != 0,
            ads.flights + first_slot * 2 + place * 2,
        )
        start_us = tl.maximum(start_us, tl.load(flight, has_flight, start_us))
        end_us = tl.minimum(end_us, tl.load(flight + 1, has_flight, end_us))
        now_us = tl.load(rules + NOW_US)
        is_grounded = ((now_us < start_us) | (now_us >= end_us)) & (tl.load(rules + CHECK_FLIGHTS) != 0)
        failed |= is_grounded.to(tl.int32)
    return serving & ((failed & 1) == 0)


@triton.jit
def _bit(failing: tl.tensor, first_word: tl.tensor, item: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """In the lowest place."""
    word = tl.load(failing + (item >> 5) + first_word, wanted & (first_word >= 0), 0)
    return word >> (item & 31)
