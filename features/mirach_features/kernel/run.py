"""Runs a plan for a batch of requests, one after another in one buffer.

shape     int64 [5]: the counts of event, profile and request fields, the count of number words in a row of
          `out`, and the longest window in µs
table     int64 pairs: a field's hash, and its place in the buffer; negated unless the field is an event's
sources   int32 [words of a row]: the place in the buffer of each word of `out`
requests  int64 [requests, 8]: see below. Each start and stop bounds rows in the array of that name
out       int64 [requests, words of a row]: numbers, then categories
failed    bool, like `out` and zeroed: set where a word is missing because it failed
"""

import numpy as np

from mirach_features.kernel.aggregates import run_aggregates
from mirach_features.kernel.arithmetic import run_arithmetic
from mirach_features.kernel.conditions import run_conditions
from mirach_features.kernel.conversions import run_conversions
from mirach_features.kernel.decode import read_cells, read_events, read_profile
from mirach_features.kernel.sources import run_sources
from mirach_features.kernel.steps import COLUMN, FIELDS, OP, SINGLE_FIELD, Op
from mirach_features.kernel.words import (
    FAILED,
    FAILED_NUMBER,
    MISSING,
    MISSING_NUMBER,
    NEVER,
    halves,
    ints,
)
from mirach_protocol.jit import long_entry

NOW, IS_ANSWERED, EVENTS_START, EVENTS_STOP, PROFILE_START, PROFILE_STOP, FIELDS_START, FIELDS_STOP = range(8)
REQUEST = 8


@long_entry
def run(
    steps: np.ndarray,
    constants: np.ndarray,
    shape: np.ndarray,
    table: np.ndarray,
    sources: np.ndarray,
    memory: np.ndarray,
    requests: np.ndarray,
    events: np.ndarray,
    profiles: np.ndarray,
    fields: np.ndarray,
    out: np.ndarray,
    failed: np.ndarray,
) -> bool:
    """Returns whether anything failed."""
    event_fields, profile_fields, request_fields = shape[0], shape[1], shape[2]
    number_words, reach_us = shape[3], shape[4]
    buffer, parameters, places, mask = (
        ints(memory, 0),
        ints(constants, 0),
        ints(table, 0),
        len(table) // 2 - 1,
    )
    has_failed = False
    for number in range(len(requests)):
        request = ints(requests, number * REQUEST)
        now_us, is_answered = request[NOW], request[IS_ANSWERED] != 0
        for index in range(profile_fields + request_fields):
            field = ints(buffer, FIELDS + 2 * COLUMN * event_fields + SINGLE_FIELD * index)
            is_lost = index < profile_fields and not is_answered
            field[0], field[1] = (FAILED, FAILED_NUMBER) if is_lost else (MISSING, MISSING_NUMBER)
            field[2] = NEVER
        start, stop = request[EVENTS_START], request[EVENTS_STOP]
        count = read_events(
            ints(events, 0), start, stop, now_us, reach_us, places, mask, event_fields, buffer
        )
        start, stop = request[PROFILE_START], request[PROFILE_STOP]
        read_profile(ints(profiles, 0), start, stop, now_us, places, mask, profile_fields, buffer)
        start, stop = request[FIELDS_START], request[FIELDS_STOP]
        read_cells(ints(fields, 0), start, stop, places, mask, buffer, 1)

        step = halves(steps, 0)
        while step[OP] != Op.END:
            if step[OP] < Op.ADD:
                step = run_sources(step, parameters, buffer, count, now_us, is_answered)
            elif step[OP] < Op.BUCKET:
                step = run_arithmetic(step, buffer, count)
            elif step[OP] < Op.EVERY:
                step = run_conversions(step, parameters, buffer, count)
            elif step[OP] < Op.COUNT:
                step = run_conditions(step, parameters, buffer, count)
            else:
                step = run_aggregates(step, buffer, count)

        row, source = ints(out, number * len(sources)), halves(sources, 0)
        for word in range(len(sources)):
            row[word] = buffer[source[word]]
            if row[word] == (FAILED_NUMBER if word < number_words else FAILED):
                row[word] = MISSING_NUMBER if word < number_words else MISSING
                failed[number, word] = has_failed = True
    return has_failed
