"""A score that K ads are known to reach.

Every ad belongs to one bucket, which keeps the highest lower bound of its ads. Different buckets hold
different ads, so the K-th highest bucket is safe, however few ads have been seen. Under a cap an advertiser's
ads share `cap` buckets, so those K ads are also within the cap.

Bounds are compared as keys: the top bits of a float32, as an integer that rises too. An empty bucket is 0.
"""

import triton
import triton.language as tl

from mirach_kernels.gpu.paths import RULES, TALLIES, THRESHOLD, K

KEY_BITS = tl.constexpr(24)
KEYS, _KEY_OF_ZERO = tl.constexpr(1 << 24), tl.constexpr(1 << 23)
_DIGIT_BITS, _DIGITS = tl.constexpr(4), tl.constexpr(16)


@triton.jit
def key_of(bound: tl.tensor) -> tl.tensor:
    bits = bound.to(tl.int32, bitcast=True)
    return ((bits ^ (bits >> 31 & 0x7FFFFFFF)) >> (32 - KEY_BITS)) + _KEY_OF_ZERO


@triton.jit
def bucket_of(slot: tl.tensor, advertiser: tl.tensor, cap: tl.tensor, bucket_count: tl.tensor) -> tl.tensor:
    """Neighbouring slots get neighbouring buckets, which makes their atomics cheap."""
    own = slot.to(tl.int32) + ((slot >> 6).to(tl.int32) * 0x61C88647 >> 16)  # sums may wrap
    shared = advertiser * cap + ((own * 0x4F1B & 0x7FFF) * cap >> 15)  # a remainder would cost far more
    return tl.where((cap > 0) & (advertiser != 0), shared, own) & (bucket_count - 1)


@triton.jit(do_not_specialize=["bucket_count"])
def raise_threshold(
    rules: tl.tensor, buckets: tl.tensor, tallies: tl.tensor, bucket_count: tl.tensor, BUCKETS: tl.constexpr
) -> None:
    """Finds the K-th highest bucket, a digit at a time."""
    path = tl.program_id(0).to(tl.int64)
    k, digit = tl.load(rules + path * RULES + K), tl.arange(0, _DIGITS)
    if k > 0:
        threshold = tl.full((), 0, tl.int32)
        for shift in range(KEY_BITS - _DIGIT_BITS, -1, -_DIGIT_BITS):
            trial = threshold | digit << shift
            reaching, first = tl.full((_DIGITS, BUCKETS), 0, tl.int32), tl.full((), 0, tl.int64)
            while first < bucket_count:
                at = first + tl.arange(0, BUCKETS)
                keys = tl.load(buckets + path * bucket_count + at, at < bucket_count, 0)
                reaching += (keys[None, :] >= trial[:, None]).to(tl.int32)
                first += BUCKETS
            threshold = tl.max(tl.where(tl.sum(reaching, 1) >= k, trial, threshold), 0)
        tl.store(tallies + path * TALLIES + THRESHOLD, threshold.to(tl.int64))
