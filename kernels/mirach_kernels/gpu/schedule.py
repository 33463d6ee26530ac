"""Lays programs out on lanes that run side by side, so that a card reads many rows at once.

The steps from one PUT to the next are a strand, which runs on one lane. Strands meet only in gates, and every
filling of a gate gets a scratch row of its own, so a strand need only wait for the gate that it takes.
Sorted lists are expanded into scratch rows beforehand: neighbouring ORs share one, and so does a row that
several programs flip or route by.

An instruction is `row << 32 | gate << 4 | source << 2 | op`. Its row is a line of the pool, or a scratch row.
Instruction 0 does nothing to a lane that is between strands.
"""

from typing import NamedTuple

import numba
import numpy as np

from mirach_kernels import batch as ops
from mirach_kernels.tables import DENSE, LINE_WORDS

FAIL, SEND, OR, FLIP = range(4)  # FAIL routes to the program's result, and SEND to a scratch row
ONES, POOL, SCRATCH = range(3)
LIST_COLUMNS = 4  # start, count, scratch row, whether it is in the batch and not the pool
_REMEMBERED = 4096


class Schedule(NamedTuple):
    instructions: np.ndarray  # int64 [rounds, lanes]
    rounds: np.ndarray  # int64 [jobs + 1]: where each job begins
    results: np.ndarray  # int64 [jobs, lanes]: the first line of the result of each lane's program
    lists: np.ndarray  # int64 [lists, LIST_COLUMNS]
    scratch_rows: int


def schedule(
    batch: ops.Batch, chosen: list[int], steps: int, rows: np.ndarray, lanes: int, per_job: int
) -> Schedule:
    """The chosen programs have so many steps, and all read `rows`. A job runs `per_job` of them."""
    programs = batch.programs.take(chosen)
    per_job = min(per_job, len(programs), lanes)
    jobs = -(-len(programs) // per_job)
    instructions = np.zeros((2 * steps + len(programs), lanes), np.int64)
    rounds, results = np.zeros(jobs + 1, np.int64), np.zeros((jobs, lanes), np.int64)
    lists = np.empty((steps, LIST_COLUMNS), np.int64)
    list_count, scratch_rows = _schedule(
        batch.steps, batch.listed, programs, rows, per_job, instructions, rounds, results, lists
    )
    return Schedule(instructions[: rounds[-1]], rounds, results, lists[:list_count], scratch_rows)


@numba.njit(cache=True)
def _schedule(
    steps: np.ndarray,
    listed: np.ndarray,
    programs: np.ndarray,
    rows: np.ndarray,
    per_job: int,
    instructions: np.ndarray,
    rounds: np.ndarray,
    results: np.ndarray,
    lists: np.ndarray,
) -> tuple[int, int]:
    lanes, list_count, scratch_rows = results.shape[1] // per_job, 0, 0
    free, expanded = np.empty(results.shape[1], np.int64), np.empty((_REMEMBERED, 2), np.int64)
    gate_rows, ready = np.empty(ops.GATES, np.int64), np.empty(ops.GATES, np.int64)
    for place in range(_REMEMBERED):
        expanded[place, 0] = -1
    for number in range(len(programs)):
        program, job, first_lane = programs[number], number // per_job, number % per_job * lanes
        for lane in range(first_lane, first_lane + lanes):
            free[lane], results[job, lane] = rounds[job], program.first_word // LINE_WORDS
        for gate in range(ops.GATES):
            gate_rows[gate], ready[gate] = -1, 0
        result_from = program.first_step  # gate 0 is a gate like any other until it is last taken
        for index in range(program.first_step, program.end_step):
            if steps[index] >> ops.GATE_SHIFT == ops.TAKE << ops.OP_SHIFT - ops.GATE_SHIFT:
                result_from = index

        lane = open_row = -1  # no lane while x is empty
        for index in range(program.first_step, program.end_step + 1):
            step = steps[index] if index < program.end_step else ops.TAKE << ops.OP_SHIFT
            op, gate, at = step >> ops.OP_SHIFT, step >> ops.GATE_SHIFT & 0xFF, step & ops.ROW_MASK
            is_or, row, source, earliest = op == ops.OR or op == ops.LISTED, 0, ONES, 0
            open_row = open_row if is_or else -1
            if op == ops.TAKE:
                if lane >= 0:  # x is dropped, into a row that nothing reads
                    instructions[free[lane], lane] = scratch_rows << 4 | SEND
                    free[lane], scratch_rows, lane = free[lane] + 1, scratch_rows + 1, -1
                row, source, earliest, gate_rows[gate] = gate_rows[gate], SCRATCH, ready[gate], -1
                if row < 0:
                    continue
            elif lane < 0 and (op == ops.ROUTE or op == ops.PUT):
                continue
            elif op <= ops.ROUTE and rows[at].room == DENSE:
                row, source = rows[at].start // LINE_WORDS, POOL
            elif op <= ops.ROUTE or op == ops.LISTED:
                count = np.int64(listed[at]) if op == ops.LISTED else np.int64(rows[at].count)
                if count == 0:
                    continue
                source, place, joins = SCRATCH, at % _REMEMBERED, open_row >= 0
                if not is_or and expanded[place, 0] == at:
                    row = expanded[place, 1]
                else:
                    row, scratch_rows = (
                        (open_row, scratch_rows) if joins else (scratch_rows, scratch_rows + 1)
                    )
                    entry, list_count = lists[list_count], list_count + 1
                    entry[0] = at + 1 if op == ops.LISTED else rows[at].start
                    entry[1], entry[2], entry[3] = count, row, op == ops.LISTED
                    if is_or:
                        open_row = row
                    else:
                        expanded[place, 0], expanded[place, 1] = at, row
                if joins:
                    continue

            if lane < 0:
                lane = first_lane
                for other in range(first_lane, first_lane + lanes):
                    lane = other if free[other] < free[lane] else lane
            now = max(free[lane], earliest)
            action = FLIP if op == ops.FLIP or op == ops.NOT else OR
            if op == ops.ROUTE or op == ops.PUT:
                action = FAIL
                if gate or index < result_from:
                    if gate_rows[gate] < 0:
                        gate_rows[gate], ready[gate], scratch_rows = scratch_rows, 0, scratch_rows + 1
                    action, ready[gate] = gate_rows[gate] << 4 | SEND, max(ready[gate], now + 1)
            instructions[now, lane], free[lane] = row << 32 | source << 2 | action, now + 1
            lane = -1 if op == ops.PUT else lane
        for lane in range(first_lane, first_lane + lanes):
            rounds[job + 1] = max(rounds[job + 1], free[lane])
    return list_count, scratch_rows
