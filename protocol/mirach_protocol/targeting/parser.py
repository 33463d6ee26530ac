"""Text to a tree of nodes, each stored after its parent.

    expression  = conjunction {"or" conjunction}
    conjunction = operand {"and" operand}
    operand     = {"not"} ( "(" expression ")" | "true" | "false" | "exists" "(" name ")"
                          | name ["not"] "in" list | name ["not"] "within" circle )

`true` is an AND of nothing, and `false` an OR of nothing.
"""

import numpy as np
from numba import int64

from mirach_protocol.jit import inner
from mirach_protocol.limits import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_VALUES
from mirach_protocol.packing import PACKED_TRUE
from mirach_protocol.spec import ValueType
from mirach_protocol.targeting import faults
from mirach_protocol.targeting.faults import fault
from mirach_protocol.targeting.names import Names, find_name
from mirach_protocol.targeting.scanner import PREPARED, keyword, peek, read_keyword, read_string, skip_space
from mirach_protocol.targeting.values import read_circle, read_list

ALL, ANY, LEAF = range(3)
_FIELDS = "parent kind negated children name_start name_length values_start values_end group group_size"
NODE = np.dtype([(field, "i8") for field in _FIELDS.split()])

_AND, _OR, _NOT, _IN, _WITHIN = map(keyword, ("and", "or", "not", "in", "within"))
_TRUE, _FALSE, _EXISTS = map(keyword, ("true", "false", "exists"))
_OPEN, _CLOSE, _BRACKET = b"()["
_INTEGER, _GEO = int(ValueType.INTEGER), int(ValueType.GEO)


@inner
def parse(text: np.ndarray, names: Names, nodes: np.ndarray, values: np.ndarray) -> int:
    """Returns the number of nodes, or a fault. A leaf's children are its values, packed in `values`."""
    count = _add(nodes, _add(nodes, 0, -1, ANY, 0), 0, ALL, 0)
    conjunction, depth, nots, used, room = 1, 0, 0, 0, MAX_EXPRESSION_VALUES
    at = 0
    while True:
        at = skip_space(text, at)
        word, after = read_keyword(text, at)
        if word != 0 and _operator(text, after)[0] != 0:
            word = 0  # a keyword in use as a name
        if word == _NOT or peek(text, at) == _OPEN:
            if (nots if word == _NOT else depth) == MAX_EXPRESSION_DEPTH:
                return fault(faults.TOO_DEEP, at)
            if word == _NOT:
                nots, at = nots + 1, after
            else:
                count = _add(nodes, _add(nodes, count, conjunction, ANY, nots), count, ALL, 0)
                conjunction, depth, nots, at = count - 1, depth + 1, 0, at + 1
            continue

        kind = ALL if word == _TRUE else ANY if word == _FALSE else LEAF
        count, nots = _add(nodes, count, conjunction, kind, nots), 0
        if kind == LEAF:
            exists = word == _EXISTS and peek(text, after) == _OPEN
            leaf = nodes[count - 1]
            at = skip_space(text, after + 1) if exists else at
            after = _read_leaf(text, at, exists, names, leaf, values, used, room)
            if after < 0:
                return after
            used, room = leaf.values_end, room - (0 if exists else leaf.children)

        at = skip_space(text, after)
        while depth > 0 and peek(text, at) == _CLOSE:
            conjunction, depth, at = (
                nodes[nodes[conjunction].parent].parent,
                depth - 1,
                skip_space(text, at + 1),
            )
        word, after = read_keyword(text, at)
        if word == _OR:
            conjunction, count = count, _add(nodes, count, nodes[conjunction].parent, ALL, 0)
        elif word != _AND:
            if depth == 0 and peek(text, at) == PREPARED:
                return count
            return fault(faults.NO_CLOSE if depth else faults.NO_CONNECTIVE, at)
        at = after


@inner
def _add(nodes: np.ndarray, count: int, parent: int, kind: int, nots: int) -> int:
    node = nodes[count]
    node.parent, node.kind, node.negated, node.children = parent, kind, nots & 1, 0
    if parent >= 0:
        nodes[parent].children += 1
    return count + 1


@inner
def _operator(text: np.ndarray, at: int) -> tuple[int, int, int]:
    """(`in`, `within` or 0; 1 if negated; the position after the '[', or of what stands in its way)."""
    word, after = read_keyword(text, at)
    negated = int64(word == _NOT)
    if negated:
        at = after
        word, after = read_keyword(text, at)
    if word != _IN and word != _WITHIN:
        return 0, 0, at
    return (word, negated, after + 1) if peek(text, after) == _BRACKET else (0, 0, after)


@inner
def _read_leaf(
    text: np.ndarray,
    at: int,
    exists: bool,
    names: Names,
    leaf: np.record,
    out: np.ndarray,
    used: int,
    room: int,
) -> int:
    start, length, after = read_string(text, at, faults.NO_NAME if exists else faults.NO_CONDITION)
    if after < 0:
        return after
    operator, negated, inside = _operator(text, after)
    if (peek(text, after) != _CLOSE) if exists else (operator == 0):
        return fault(faults.NO_PARENTHESIS, after) if exists else fault(faults.NO_OPERATOR, inside)
    number, kind = find_name(names, text, start, length)
    if number < 0:
        return fault(faults.UNKNOWN_NAME, at)
    leaf.name_start, leaf.name_length, leaf.values_start, leaf.children = start, length, used, 1
    leaf.negated ^= negated
    if exists:
        out[used], leaf.values_end = PACKED_TRUE, used + 1
        return after + 1
    if (operator == _WITHIN) != (kind == _GEO):
        return fault(faults.GEO_LIST if kind == _GEO else faults.NOT_GEO, at)
    if kind != _GEO:
        after, leaf.values_end, leaf.children = read_list(text, inside, kind == _INTEGER, out, used, room)
        return after
    after, leaf.values_end = read_circle(text, inside, out, used)
    return after if room > 0 else fault(faults.TOO_MANY, at)
