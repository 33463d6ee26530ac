"""Rows to the buffer's fields. Only rows from before the request's time get in, so the future cannot leak."""

import numpy as np

from mirach_features.kernel.rows import HEADER, ID, NUMBER, TAG, TEXT, TIME, WHOLE, row_end
from mirach_features.kernel.steps import COLUMN, FIELDS, ROW_STARTS, TIMES
from mirach_features.kernel.words import (
    MISSING,
    MISSING_NUMBER,
    NEVER,
    Pointer,
    floats,
    hashed_category,
    ints,
    probe,
)
from mirach_features.limits import HISTORY_EVENTS
from mirach_protocol.jit import inner


@inner
def read_cells(words: Pointer, at: int, end: int, table: Pointer, mask: int, into: Pointer, gap: int) -> None:
    """`gap` is the distance from a field's category to its number. The sign of a field's place in `table`
    says whether it is an event's, so a cell in the wrong kind of row is never written."""
    for cell in range(at + HEADER, end, 2):
        tag, value = words[cell] & TAG, words[cell + 1]
        place = table[probe(table, mask, words[cell] - tag) + 1] * (1 if gap == COLUMN else -1)
        if place <= 0:
            continue
        if tag == NUMBER:
            into[place], into[place + gap] = hashed_category(value), value
            continue
        into[place] = value
        if tag == WHOLE:
            floats(into, place)[gap] = value
        elif tag == TEXT:
            floats(into, place)[gap] = np.inf


@inner
def read_events(
    words: Pointer,
    at: int,
    stop: int,
    now_us: int,
    reach_us: int,
    table: Pointer,
    mask: int,
    field_count: int,
    buffer: Pointer,
) -> int:
    """Returns the number of events."""
    count = 0
    while count < HISTORY_EVENTS:
        end = row_end(words, at, stop)
        if end == 0 or words[at + TIME] < now_us - reach_us:
            break
        buffer[TIMES + count], buffer[ROW_STARTS + count] = words[at + TIME], at
        count += words[at + TIME] < now_us
        at = end
    for field in range(field_count):
        column = ints(buffer, FIELDS + 2 * COLUMN * field)
        for event in range(count):
            column[event], column[COLUMN + event] = MISSING, MISSING_NUMBER
    for event in range(count if field_count else 0):
        at = buffer[ROW_STARTS + event]
        read_cells(words, at, row_end(words, at, stop), table, mask, ints(buffer, event), COLUMN)
    return count


@inner
def read_profile(
    words: Pointer, at: int, stop: int, now_us: int, table: Pointer, mask: int, wanted: int, buffer: Pointer
) -> None:
    """Each field takes its newest row."""
    while wanted > 0:
        end = row_end(words, at, stop)
        if end == 0:
            break
        place = -table[probe(table, mask, words[at + ID]) + 1]
        if place > 0 and words[at + TIME] < now_us and buffer[place + 2] == NEVER:
            buffer[place + 2] = words[at + TIME]
            read_cells(words, at, end, table, mask, buffer, 1)
            wanted -= 1
        at = end
