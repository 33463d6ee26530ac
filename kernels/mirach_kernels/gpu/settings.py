"""The sizes of launches. They change the speed and never the answer."""

from typing import NamedTuple


class Settings(NamedTuple):
    """Tile sizes and warps are powers of two."""

    graphs: bool = True  # replay each shape of batch as a CUDA graph

    lanes: int = 8  # rows that a match reads at once
    programs_per_job: int = 1  # that share those lanes
    match_words: int = 256
    match_warps: int = 4
    cleared_words: int = 2048  # of the scratch rows, at once
    lists: int = 1  # that are expanded at once
    list_items: int = 256
    list_workers: int = 4
    matchers_per_processor: int = 16
    scratch_words: int = 1 << 28  # past this, programs run over one window of their items at a time

    block_slots: int = 1024  # checked for eligibility at once
    rows: int = 128  # ads that are scored at once
    warps: int = 4
    shared_columns: int = 64  # paths x experts that share each tile of ads in a batch: 32 to 128
    shared_from: float = 0.15  # the eligible share of recent passes from which tiles are shared
    shared_block_slots: int = 512
    shared_rows: int = 64
    shared_warps: int = 4
    controlled_divisor: int = 2  # of the blocks, where more than targeting is checked
    workers_per_processor: int = 8

    sample_stride: int = 64  # at most
    spare_finalists: int = 512  # room beyond 2 k
    finalist_rows: int = 64
    threshold_buckets: int = 512
    rerun_slots: int = 1 << 22  # the most that a rerun takes at once


# The interpreter's time goes by the operation, whatever its size.
INTERPRETED = Settings(
    lanes=128,
    programs_per_job=16,
    match_words=1024,
    cleared_words=16_384,
    lists=256,
    list_items=64,
    list_workers=1,
    matchers_per_processor=1,
    block_slots=16_384,
    rows=2048,
    shared_columns=128,
    shared_from=0.0,
    shared_block_slots=16_384,
    shared_rows=1024,
    controlled_divisor=1,
    workers_per_processor=1,
    finalist_rows=1024,
    threshold_buckets=16_384,
)
