"""Runs one program over one block of items, small enough that its registers stay in the first-level cache.

registers  uint32 [1 + GATES, REGISTER_WORDS], flat: x, then the gates; all zero between calls
cursors    int64 [steps]: how far this thread has come in each step's list; blocks come in rising order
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
_ONES = 0xFFFFFFFF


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
    on_labels = program.source == ops.LABELS
    rows = tables.label_rows if on_labels else tables.targeting_rows
    pool = tables.label_pool if on_labels else tables.targeting_pool
    words = min(BLOCK_WORDS, program.words - first_word)
    steps, zeros = batch.steps, splat(uint32(0))
    for index in range(program.first_step, program.end_step):
        listed = rows[steps[index] & ops.ROW_MASK]
        if steps[index] >> ops.OP_SHIFT <= ops.ROUTE and listed.room > 0:
            share = listed.count * words // program.words
            start = listed.start + listed.count * first_word // program.words
            for item in range(start - 16, start + share + 32, 16):
                prefetch(pool, item)
    upcoming, upcoming_start = program.first_step, 0
    for index in range(program.first_step, program.end_step):
        op, at = steps[index] >> ops.OP_SHIFT, steps[index] & ops.ROW_MASK
        gate = (1 + (steps[index] >> ops.GATE_SHIFT & 0xFF)) * REGISTER_WORDS
        if op == ops.PUT:
            for word in range(0, words, LANES):
                store(registers, gate + word, load(registers, gate + word) | load(registers, word))
                store(registers, word, zeros)
        elif op == ops.TAKE:
            for word in range(0, words, LANES):
                store(registers, word, load(registers, gate + word))
                store(registers, gate + word, zeros)
        elif op == ops.NOT:
            for word in range(0, words, LANES):
                store(registers, word, load(registers, word) ^ _ONES)
        elif op == ops.LISTED:
            items = batch.listed[at + 1 : at + 1 + batch.listed[at]]
            cursors[index] = _apply_list(
                int64(ops.OR), gate, items, cursors[index], first_word, words, registers
            )
        elif rows[at].room != DENSE:
            items = pool[rows[at].start : rows[at].start + rows[at].count]
            cursors[index] = _apply_list(op, gate, items, cursors[index], first_word, words, registers)
        else:
            # Each row is a short stream of its own, which the hardware would begin to fetch too late.
            upcoming = index + 1
            while upcoming < program.end_step:
                row = steps[upcoming] & ops.ROW_MASK
                if steps[upcoming] >> ops.OP_SHIFT <= ops.ROUTE and rows[row].room == DENSE:
                    upcoming_start = rows[row].start + first_word
                    break
                upcoming += 1
            _apply_bitmap(op, gate, pool, rows[at].start + first_word, upcoming_start, words, registers)
    for word in range(0, words, LANES):
        store(failing, program.first_word + first_word + word, load(registers, REGISTER_WORDS + word))
        store(registers, REGISTER_WORDS + word, zeros)


@inlined
def _apply_bitmap(
    op: int, gate: int, pool: np.ndarray, start: int, upcoming: int, words: int, registers: np.ndarray
) -> None:
    for word in range(0, words, LANES):
        prefetch(pool, upcoming + word)
        x, row = load(registers, word), load(pool, start + word)
        if op == ops.ROUTE:
            row = row & x
            store(registers, gate + word, load(registers, gate + word) | row)
        store(registers, word, x | row if op == ops.OR else x ^ row)


@inlined
def _apply_list(
    op: int, gate: int, items: np.ndarray, cursor: int, first_word: int, words: int, registers: np.ndarray
) -> int:
    first = 32 * first_word
    stride = 1
    while stride:  # gallop over the blocks that other threads took
        if cursor + stride <= len(items) and items[cursor + stride - 1] < first:
            cursor, stride = cursor + stride, stride * 2
        else:
            stride >>= 1
    while cursor < len(items):
        item = uint64(items[uint64(cursor)] - first)
        if item >= uint64(32 * words):
            break
        word, bit = item >> uint64(5), uint32(1) << (item & uint64(31))
        x = registers[word]
        if op == ops.ROUTE:
            bit &= x
            registers[uint64(gate) + word] |= bit
        registers[word] = x | bit if op == ops.OR else x ^ bit
        cursor += 1
    return cursor
