"""The nodes that some features need, as the kernel's arrays: sorted, each with its place in the buffer."""

from typing import NamedTuple

import numpy as np

from mirach_features.definition.operations import SOURCES
from mirach_features.kernel import steps
from mirach_features.kernel.lanes import LANES
from mirach_features.kernel.steps import COLUMN, FIELDS, NUMERIC, SINGLE_FIELD, Op
from mirach_features.limits import MAX_BUFFER_WORDS
from mirach_features.plan.graph import (
    FIELD,
    FLAGS,
    LEVEL,
    NONE,
    OP,
    REACH,
    STAGE,
    WIDTH,
    A,
    B,
    C,
    Graph,
)
from mirach_features.stores.cells import field_hash
from mirach_protocol.errors import InvalidInput


class Program(NamedTuple):
    """What kernel/run.py takes first, and describes."""

    steps: np.ndarray
    constants: np.ndarray
    shape: np.ndarray
    table: np.ndarray
    sources: np.ndarray


class Linked(NamedTuple):
    program: Program
    buffer_words: int
    order: np.ndarray  # the node of each step
    fields: dict[str, list[str]]  # the names that are read, by source
    reads_events: bool
    number_words: int
    starts: np.ndarray  # of each feature, in a row of values
    widths: np.ndarray


def link(graph: Graph, roots: np.ndarray) -> Linked:
    """All in array operations, since every release waits for it."""
    table = graph.table()
    order = _sorted(table, _needed(table, roots))
    nodes = table[order]
    fields, field_places, lookup, first_slot = _place_fields(
        graph, np.unique(nodes[nodes[:, FIELD] != NONE, FIELD])
    )

    buffer_words = first_slot + int(nodes[:, WIDTH].sum()) + LANES  # steps read whole vectors
    if buffer_words > MAX_BUFFER_WORDS:
        needed, most = (words * 8 // 2**20 for words in (buffer_words, MAX_BUFFER_WORDS))
        raise InvalidInput(f"together these features need {needed:,} MiB a request; the limit is {most:,}")

    places = np.zeros(len(table) + 1, np.int64)  # the extra one is where NONE leads
    places[order] = first_slot + np.cumsum(nodes[:, WIDTH]) - nodes[:, WIDTH]
    columns = nodes[:, OP] == Op.EVENT_FIELD  # these are decoded straight into their slots
    is_numeric = nodes[columns, FLAGS] & NUMERIC != 0
    places[order[columns]] = field_places[nodes[columns, FIELD]] + COLUMN * is_numeric

    program = np.full((len(order) + 1, steps.STEP), Op.END, np.int32)
    program[:-1] = nodes[:, : steps.STEP]
    program[:-1, steps.OUT] = places[order]
    program[:-1, A : C + 1] = places[nodes[:, A : C + 1]]
    singles = np.flatnonzero(nodes[:, OP] == Op.SINGLE_FIELD)
    program[singles, A] = field_places[nodes[singles, FIELD]]

    is_number = (table[roots, FLAGS] & NUMERIC != 0) & (table[roots, OP] != Op.BUCKET)
    widths, in_row = table[roots, WIDTH], np.argsort(~is_number, kind="stable")
    starts = np.empty(len(roots), np.int64)
    starts[in_row] = np.cumsum(widths[in_row]) - widths[in_row]
    sources = np.repeat((places[roots] - starts)[in_row], widths[in_row]) + np.arange(widths.sum())

    number_words, reach_us = int(widths[is_number].sum()), nodes[:, REACH].max(initial=0)
    shape = np.array([*map(len, fields.values()), number_words, reach_us], np.int64)
    arrays = Program(program, np.array(graph.constants, np.int64), shape, lookup, sources.astype(np.int32))
    return Linked(arrays, buffer_words, order, fields, bool(reach_us), number_words, starts, widths)


def _needed(table: np.ndarray, roots: np.ndarray) -> np.ndarray:
    is_needed = np.zeros(len(table) + 1, bool)
    is_needed[NONE], found = True, roots
    while len(found):
        is_needed[found] = True
        inputs = table[found, A : C + 1].ravel()
        found = np.unique(inputs[~is_needed[inputs]])
    return np.flatnonzero(is_needed[:-1])


def _sorted(table: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """Inputs come first. Beyond that, like steps go together, as aggregates.py and branch prediction want."""
    nodes = table[needed]
    is_aggregate = nodes[:, OP] >= Op.COUNT
    group = np.where(is_aggregate, nodes[:, B] * (len(table) + 1) + nodes[:, C] + 1, nodes[:, LEVEL])
    window_us = np.where(is_aggregate, table[nodes[:, A], REACH], 0)
    return needed[np.lexsort((nodes[:, OP], window_us, group, nodes[:, STAGE]))]


def _place_fields(graph: Graph, used: np.ndarray) -> tuple[dict[str, list[str]], np.ndarray, np.ndarray, int]:
    """The names by source, the place of each field, the kernel's table of them, and the first free place."""
    known = list(graph.fields)
    names: dict[str, list[str]] = {source: [] for source in SOURCES}
    places, place = np.zeros(len(known), np.int64), FIELDS
    slots = 8 << len(used).bit_length()  # sparse, so that a look-up seldom takes a second probe
    lookup = [0] * (2 * slots)
    for field in sorted(used.tolist(), key=lambda field: SOURCES.index(known[field][0])):
        source, name = known[field]
        key = field_hash(source, name)
        slot = (key >> 2) % slots
        while lookup[2 * slot + 1]:
            slot = (slot + 1) % slots
        lookup[2 * slot : 2 * slot + 2] = key, place if source == "event" else -place
        names[source].append(name)
        places[field] = place
        place += 2 * COLUMN if source == "event" else SINGLE_FIELD
    return names, places, np.array(lookup, np.int64), place
