"""The nodes of many configs, each once. It only grows, so a release adds its nodes and redoes no other."""

from array import array

import numpy as np

from mirach_features.definition.config import Config, Known, resolve
from mirach_features.definition.operations import CATEGORY, CONDITION, NUMBER, OPERATIONS, SOURCES, Node, Term
from mirach_features.kernel.steps import COLUMN, EACH_A, EACH_B, EACH_OUT, MASK_WORDS, NUMERIC, Op
from mirach_features.limits import MAX_SECONDS

# A node's columns follow a step's, with nodes in place of places. WIDTH stands where OUT will.
OP, FLAGS, WIDTH, A, B, C, AT, SIZE, STAGE, LEVEL, FIELD, REACH = range(12)
NONE = -1
UNBOUNDED_US = 200 * MAX_SECONDS * 1_000_000  # longer than the calendar

_OPS = {
    **{name: Op[name.upper()] for name in (*OPERATIONS, "codes") if name.upper() in Op.__members__},
    **{
        f"{source}_{kind}": Op.EVENT_FIELD if source == "event" else Op.SINGLE_FIELD
        for source in SOURCES
        for kind in (NUMBER, CATEGORY)
    },
    "number": Op.CONSTANT,
    "category": Op.CONSTANT,
    "request_time": Op.NOW,
    "event_age": Op.AGE,
    "latest": Op.LAST,
}


class Graph:
    def __init__(self) -> None:
        self.terms: list[Term] = []
        self.fields: dict[tuple[str, str], int] = {}  # by source and name
        self.constants = array("q", [0])
        self._columns = array("q")
        self._depths: list[tuple[int, int]] = []
        self._known: Known = {}
        self.nodes: dict[str, int] = {}  # by id

    def add(self, config: Config) -> int:
        """Returns the node that holds the feature's value. An invalid config raises, and adds nothing."""
        terms = resolve(config, self._known)
        for term in terms:
            if term.id not in self.nodes:
                self._append(term)
        return self.nodes[terms[-1].id]

    def table(self) -> np.ndarray:
        return np.array(self._columns, np.int64).reshape(-1, REACH + 1)

    def _append(self, term: Term) -> int:
        op, node, constants = _OPS[term.node.op], term.node, term.constants
        given = term.inputs
        inputs = [self.nodes[each.id] for each in given]
        if op == Op.DISTINCT:
            codes = Term(f"{given[2].id}#", Node("codes"), given[2:], (), CATEGORY, per_event=True)
            inputs[2] = self.nodes[codes.id] if codes.id in self.nodes else self._append(codes)
        if len(inputs) == 1:
            inputs, given = inputs * 2, given * 2

        # Odd stages hold the aggregates, so that all of one condition's can run side by side.
        stage = max((self._depths[each][0] for each in inputs), default=0)
        stage = stage | 1 if op >= Op.COUNT else stage + (stage & 1)
        level = max((self._depths[each][1] + 1 for each in inputs), default=0)

        works_on = given[0] if op in (Op.BUCKET, Op.EXISTS, Op.EQUAL, Op.LESS, Op.AT_MOST) else term
        flags = NUMERIC * (works_on.kind == NUMBER) | EACH_OUT * term.per_event
        if given:
            flags |= EACH_A * given[0].per_event | EACH_B * given[1].per_event
        size = (node.size or 1) if op >= Op.COUNT else len(constants)
        if term.kind == CONDITION:
            width = 1 + (MASK_WORDS if term.per_event else 1)
        else:
            width = 0 if op == Op.EVENT_FIELD else size if op >= Op.COUNT else COLUMN if term.per_event else 1
        source = node.op.partition("_")[0]
        field = self.fields.setdefault((source, node.field), len(self.fields)) if node.field else NONE
        reach_us = (constants[0] if constants else UNBOUNDED_US) if op == Op.WINDOW else 0

        a, b, c = [*inputs, NONE, NONE, NONE][:3]
        at = len(self.constants) if constants else 0
        self._columns.extend((op, flags, width, a, b, c, at, size, stage, level, field, reach_us))
        self.constants.extend(constants)
        self._depths.append((stage, level))
        self.nodes[term.id] = len(self.terms)
        self.terms.append(term)
        return self.nodes[term.id]
