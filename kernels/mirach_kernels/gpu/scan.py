"""The fused kernel: eligibility, dot products, gating and the choice of candidates, for a tile of paths.

A worker checks a block of slots, and stacks those that are eligible on any of its paths. It scores them in
full tiles, so ads that nobody may see cost neither bandwidth nor arithmetic.

The paths and their tallies are padded to whole tiles. The workers are shared out among the tiles that are
not all padding.

stacks      int64 [workers, BLOCK + ROWS]: `slot << PATHS | a bit for each path`
buckets     int32 [paths, bucket_count]: see `threshold`
candidates  int64 [paths, room]: `slot << KEY_BITS | the key of its upper bound`; the tally may pass the room
"""

import triton
import triton.language as tl

from mirach_kernels.gpu.eligibility import eligible
from mirach_kernels.gpu.paths import (
    BAR_SCORE,
    BIAS_REACH,
    BY_RELEVANCE,
    CANDIDATES,
    CAP,
    COUNTS,
    ELIGIBLE,
    KEY_REACH,
    LIMITS,
    ROUNDED_FLOOR,
    RULES,
    SURE,
    TALLIES,
    THRESHOLD,
    VALUE_REACH,
    K,
    take_places,
)
from mirach_kernels.gpu.score import bounds, load_experts, mix
from mirach_kernels.gpu.threshold import KEY_BITS, KEYS, bucket_of, key_of
from mirach_kernels.tables import PAGE_SLOTS

_SIZES = "has_controls has_programs first_block block_stride is_sample bucket_count room"
_PAGE_SLOTS = tl.constexpr(PAGE_SLOTS)


@triton.jit(do_not_specialize=_SIZES.split())
def scan(
    ads: tl.tuple,
    paths: tl.tuple,
    failing: tl.tensor,
    stacks: tl.tensor,
    tallies: tl.tensor,
    buckets: tl.tensor,
    candidates: tl.tensor,
    has_controls: tl.tensor,
    has_programs: tl.tensor,
    first_block: tl.tensor,
    block_stride: tl.tensor,
    is_sample: tl.tensor,
    bucket_count: tl.tensor,
    room: tl.tensor,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    PATHS: tl.constexpr,
    EXPERTS: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    CONTROLLED: tl.constexpr,
) -> None:
    """A sample only fills the buckets. Tiles of paths vary fastest, so that they share ads in the cache."""
    path_count, page_count = tl.load(paths.counts), tl.load(paths.counts + 1)
    tiles, last_block = (path_count + PATHS - 1) // PATHS, (page_count - 1) // (BLOCK // _PAGE_SLOTS)
    turn, turns = tl.program_id(0) // tiles, tl.num_programs(0) // tiles
    block, stride = first_block + turn * block_stride, turns * block_stride
    if (turn >= turns) | (block > last_block):
        return
    first_path, lane = tl.program_id(0) % tiles * PATHS, tl.arange(0, PATHS)
    path, path_bits = first_path + lane, (1 << tl.minimum(path_count - first_path, PATHS)) - 1
    stack = stacks + tl.program_id(0).to(tl.int64) * (BLOCK + ROWS)
    rules, limits, tally = paths.rules + path * RULES, paths.limits + path * LIMITS, tallies + path * TALLIES
    counts, by_relevance = tl.load(rules + COUNTS) != 0, tl.load(rules + BY_RELEVANCE)[None, :] != 0
    is_scored = counts | (tl.load(rules + K) > 0)
    any_scored = tl.max(is_scored.to(tl.int32), 0) != 0
    threshold, cap = tl.load(tally + THRESHOLD).to(tl.int32), tl.load(rules + CAP)
    threshold = tl.where(is_scored, threshold, KEYS)
    cap = tl.minimum(cap, bucket_count).to(tl.int32)
    floor, bar = tl.load(limits + ROUNDED_FLOOR).to(tl.float32), tl.load(limits + BAR_SCORE).to(tl.float32)
    reaches = (
        tl.load(limits + VALUE_REACH).to(tl.float32)[None, :],
        tl.load(limits + KEY_REACH).to(tl.float32)[None, :],
        tl.load(limits + BIAS_REACH).to(tl.float32)[None, :],
    )
    experts = load_experts(paths, first_path, tl.float32, PATHS, EXPERTS, WIDTH, STEP)
    buckets, candidates = buckets + first_path * bucket_count, candidates + first_path.to(tl.int64) * room
    if not CONTROLLED:
        has_controls = tl.full((), 0, tl.int32)

    eligible_count, sure_count = tl.full((ROWS, PATHS), 0, tl.int32), tl.full((ROWS, PATHS), 0, tl.int32)
    height = tl.full((), 0, tl.int32)
    while block <= last_block:
        first_slot = block.to(tl.int64) * BLOCK
        block += stride
        passes = eligible(
            ads,
            rules[None, :],
            failing,
            first_slot,
            page_count,
            has_controls,
            has_programs,
            BLOCK,
            CONTROLLED,
        )
        bits = tl.sum(passes.to(tl.int32) << lane[None, :], 1) & path_bits
        entries = (first_slot << PATHS) + ((tl.arange(0, BLOCK) << PATHS) + bits)
        tl.store(stack + (height - 1 + tl.cumsum((bits != 0).to(tl.int32), 0)), entries, bits != 0)
        height += tl.sum((bits != 0).to(tl.int32), 0)
        tl.debug_barrier()

        while height >= tl.where(block <= last_block, ROWS, 1):
            height -= ROWS
            at = height + tl.arange(0, ROWS)[:, None]
            entry = tl.load(stack + at, at >= 0, 0)
            slot, alive = entry >> PATHS, (entry.to(tl.int32) >> lane[None, :] & 1) != 0
            eligible_count += alive.to(tl.int32)
            if any_scored:
                relevance, peak, bias, worth, is_flat, advertiser = mix(
                    ads, slot, at >= 0, has_controls, experts, tl.float32, ROWS, PATHS, EXPERTS, WIDTH, STEP
                )
                low, high, least, most = bounds(relevance, peak, bias, worth, is_flat, reaches)
                low, high = tl.where(by_relevance, low, least), tl.where(by_relevance, high, most)
                low_key, high_key = key_of(low), key_of(high)
                alive &= high_key >= threshold[None, :]
                alive &= (most >= floor[None, :]) & (high >= bar[None, :])
                is_sure = alive & (least >= floor[None, :]) & (low > bar[None, :])

                bucket = lane[None, :] * bucket_count + bucket_of(
                    slot, advertiser, cap[None, :], bucket_count
                )
                tl.atomic_max(buckets + bucket, low_key, is_sure & ~counts[None, :], sem="relaxed")
                is_sure &= counts[None, :]
                sure_count += is_sure.to(tl.int32)
                alive &= ~is_sure & (is_sample == 0)
                place = take_places(tally[None, :] + CANDIDATES, alive)
                candidate = candidates + (lane[None, :] * room + place.to(tl.int32))
                tl.store(candidate, slot << KEY_BITS | high_key, alive & (place < room))
        tl.debug_barrier()  # the next block overwrites what was just read

    exists = (path < path_count) & (is_sample == 0)
    tl.atomic_add(tally + ELIGIBLE, tl.sum(eligible_count, 0).to(tl.int64), exists, sem="relaxed")
    tl.atomic_add(tally + SURE, tl.sum(sure_count, 0).to(tl.int64), exists & counts, sem="relaxed")
