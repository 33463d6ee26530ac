"""Runs one program over one block of items, small enough that its registers stay in the first-level cache.

registers  uint32 [1 + GATES, REGISTER_WORDS], flat: x, then the gates; all zero between calls
cursors    CURSOR [steps]: how far this thread has come in each step's row; its blocks come in rising order
"""

import numpy as np
from numba import int64, uint32, uint64

from mirach_kernels import batch as ops
from mirach_kernels.batch import Batch
from mirach_kernels.cpu.codegen import inlined, kernel
from mirach_kernels.cpu.gathers import prefetch
from mirach_kernels.cpu.lanes import LANES, load, splat, store
from mirach_kernels.tables import DENSE, Tables

BLOCK_WORDS = 2048
REGISTER_WORDS = BLOCK_WORDS + 5 * LANES  # staggered, so that registers fall in different cache sets
# A list is `[at, end)`, with nothing below `next_item`. A bitmap starts at `at`, and the next one at `end`.
CURSOR = np.dtype([("at", "i8"), ("end", "i8"), ("next_item", "i8")])
_AHEAD = 8  # steps
_NOT_A_LIST, _NO_MORE, _ONES = -1, 1 << 40, 0xFFFFFFFF


@kernel
def open_cursors(tables: Tables, batch: Batch, program: np.record, cursors: np.ndarray) -> None:
    rows, next_bitmap = tables.label_rows if program.source == ops.LABELS else tables.targeting_rows, 0
    for index in range(program.end_step - 1, program.first_step - 1, -1):
        cursor, op, at = cursors[index], batch.steps[index] >> ops.OP_SHIFT, batch.steps[index] & ops.ROW_MASK
        cursor.next_item = _NOT_A_LIST
        if op == ops.LISTED:
            cursor.at, cursor.end, cursor.next_item = at + 1, at + 1 + batch.listed[at], 0
        elif op <= ops.ROUTE and rows[at].room != DENSE:
            cursor.at, cursor.end, cursor.next_item = rows[at].start, rows[at].start + rows[at].count, 0
        elif op <= ops.ROUTE:
            cursor.at, cursor.end, next_bitmap = rows[at].start, next_bitmap, rows[at].start


@kernel
def match_block(
    tables: Tables,
    batch: Batch,
    program: np.record,
    first_word: int,
    registers: np.ndarray,
    cursors: np.ndarray,
    failing: np.ndarray,
) -> None:
    pool = tables.label_pool if program.source == ops.LABELS else tables.targeting_pool
    words = min(BLOCK_WORDS, program.words - first_word)
    steps, zeros, end_item = batch.steps, splat(uint32(0)), 32 * (first_word + words)
    share = words / (program.words - first_word)  # of what is left of a list
    for index in range(program.first_step, program.end_step):
        if index + _AHEAD < program.end_step:
            soon = cursors[index + _AHEAD]
            if 0 <= soon.next_item < end_item:
                for at in range(soon.at, soon.at + int64(1.25 * share * (soon.end - soon.at)) + 1, LANES):
                    prefetch(pool, at)
        cursor = cursors[index]
        if cursor.next_item >= end_item:
            continue
        op, gate = (
            steps[index] >> ops.OP_SHIFT,
            (1 + (steps[index] >> ops.GATE_SHIFT & 0xFF)) * REGISTER_WORDS,
        )
        if cursor.next_item != _NOT_A_LIST:
            items = batch.listed if op == ops.LISTED else pool
            _apply_list(op, gate, items, cursor, 32 * first_word, end_item, registers)
        elif op <= ops.ROUTE:
            _apply_bitmap(op, gate, pool, cursor.at + first_word, cursor.end + first_word, words, registers)
        elif op == ops.PUT:
            for word in range(0, words, LANES):
                store(registers, gate + word, load(registers, gate + word) | load(registers, word))
                store(registers, word, zeros)
        elif op == ops.TAKE:
            for word in range(0, words, LANES):
                store(registers, word, load(registers, gate + word))
                store(registers, gate + word, zeros)
        else:
            for word in range(0, words, LANES):
                store(registers, word, load(registers, word) ^ _ONES)
    for word in range(0, words, LANES):
        store(failing, program.first_word + first_word + word, load(registers, REGISTER_WORDS + word))
        store(registers, REGISTER_WORDS + word, zeros)


@inlined
def _apply_bitmap(
    op: int, gate: int, pool: np.ndarray, start: int, upcoming: int, words: int, registers: np.ndarray
) -> None:
    for word in range(0, words, LANES):
        prefetch(
            pool, upcoming + word
        )  # each row is a short stream, which the hardware would notice too late
        x, row = load(registers, word), load(pool, start + word)
        if op == ops.ROUTE:
            row = row & x
            store(registers, gate + word, load(registers, gate + word) | row)
        store(registers, word, x | row if op == ops.OR else x ^ row)


@inlined
def _apply_list(
    op: int,
    gate: int,
    items: np.ndarray,
    cursor: np.record,
    first_item: int,
    end_item: int,
    registers: np.ndarray,
) -> None:
    at, end, stride = cursor.at, cursor.end, 1
    while stride:  # gallop over the blocks that other threads took
        if at + stride <= end and items[uint64(at + stride - 1)] < first_item:
            at, stride = at + stride, stride * 2
        else:
            stride >>= 1
    while at < end and items[uint64(at)] < end_item:
        item = uint64(items[uint64(at)] - first_item)
        word, bit = item >> uint64(5), uint32(1) << (item & uint64(31))
        x = registers[word]
        if op == ops.ROUTE:
            bit &= x
            registers[uint64(gate) + word] |= bit
        registers[word] = x ^ bit if op == ops.FLIP or op == ops.ROUTE else x | bit
        at += 1
    cursor.at, cursor.next_item = at, items[uint64(at)] if at < end else _NO_MORE
