"""All expressions as one circuit, evaluated for hundreds of them an instruction.

The circuit's nodes are shared: "the first leaf on `age`" is one node, and so is "the first group". What an
expression does with a node is one bit in each of these rows:

    OR     (leaf node, term)   the leaf lists the term
    FLIP   (node)              the node inverts its signal
    ROUTE  (node, group)       the signal goes to that group; if it goes to none, it fails the expression

An expression with no bit set for a node sends nothing from it. A search reads the user's OR rows and all the
wiring, FLIP and ROUTE, so a rare shape costs only its few listed bits.

A row's code is `node << 39 | op << 37 | group << 31 | term`, where a node is `name << 8 | occurrence`. With a
row number in place of the term, codes sort into the order of evaluation. A first leaf's OR row needs no code:
it is the term's own row.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from mirach_kernels import batch as ops
from mirach_kernels.batch import GATE_SHIFT, GATES, OP_SHIFT
from mirach_node.matching.outline import GROUP
from mirach_node.store.hashing import KeyTable, find_number
from mirach_protocol.jit import entry, inner

MAX_GROUPS = 63
MAX_OCCURRENCES = 64  # of one name
NODE_SHIFT, _OP_SHIFT, _GROUP_SHIFT, TERM_MASK = 39, 37, 31, 0x7FFFFFFF
_MENTION = 254  # in place of an occurrence: the expressions that use the name anywhere
_GROUPS_PER_OCCURRENCE = 3
# taken: a bit for each of the name's occurrences that the expression has.
_SEEN = np.dtype([(field, "i8") for field in "source taken open_target open_place".split()])


class Wiring(NamedTuple):
    """Each key or code puts one item in its row. A key with item -1 only keeps its term alive."""

    key_items: np.ndarray
    codes: np.ndarray
    code_items: np.ndarray
    is_oversize: np.ndarray  # for each program


def wire(nodes: np.ndarray, terms: np.ndarray, items: np.ndarray, names: int, deepest: np.ndarray) -> Wiring:
    """Raises `deepest[term]` to the highest occurrence that uses the term."""
    is_oversize = np.zeros(len(items), bool)
    _assign(nodes, np.full(names, -1, _SEEN), np.zeros(GATES, np.int64), is_oversize)
    codes, code_items = np.empty((2, len(terms) + 3 * len(nodes)), np.int64)
    out = Wiring(np.empty(len(terms), np.int64), codes, code_items, is_oversize)
    count = _list_rows(nodes, terms, items, deepest, out)
    return out._replace(codes=out.codes[:count], code_items=out.code_items[:count])


def is_wiring(codes: np.ndarray) -> np.ndarray:
    return codes >> _OP_SHIFT & 3 != ops.OR


def mention_code(name: int) -> int:
    return (name << 8 | _MENTION) << NODE_SHIFT


@entry
def _assign(nodes: np.ndarray, seen: np.ndarray, group_at_depth: np.ndarray, is_oversize: np.ndarray) -> None:
    """Sets each node's `place` (its group number or occurrence) and `target` (its parent's, or 0)."""
    groups = 0
    for index in range(len(nodes)):
        node = nodes[index]
        if index == 0 or nodes[index - 1].source != node.source:
            groups = 0
        node.target = group_at_depth[node.depth]
        if node.name == GROUP:
            groups += 1
            node.place = group_at_depth[node.depth + 1] = groups
            is_oversize[node.source] |= groups > MAX_GROUPS
            continue
        name = seen[node.name]
        if name.source != node.source:
            name.source, name.taken, name.open_target = node.source, 0, -1
        if not node.flip and name.open_target == node.target:
            node.place = name.open_place  # `x in [a] or x in [b]` is one leaf
            continue
        is_oversize[node.source] |= name.taken == -1
        # Leaves that share a node then go to few groups, and each of those costs a row.
        place = 1 + node.target // _GROUPS_PER_OCCURRENCE if name.taken else 0
        while name.taken != -1 and name.taken >> place % MAX_OCCURRENCES & 1:
            place += 1
        node.place = place % MAX_OCCURRENCES
        name.taken |= 1 << node.place
        if not node.flip:
            name.open_target, name.open_place = node.target, node.place


@inner
def _add_code(out: Wiring, count: int, node: int, rest: int, item: int) -> int:
    out.codes[count], out.code_items[count] = node << NODE_SHIFT | rest, item
    return count + 1


@entry
def _list_rows(
    nodes: np.ndarray, terms: np.ndarray, items: np.ndarray, deepest: np.ndarray, out: Wiring
) -> int:
    count = 0
    for index in range(len(nodes)):
        node = nodes[index]
        item, wired = items[node.source], not out.is_oversize[node.source]
        # Groups sort after all leaves, and the deepest first.
        code = node.name << 8 | (255 - node.place if node.name == GROUP else node.place)
        if node.name != GROUP:
            count = _add_code(out, count, node.name << 8 | _MENTION, 0, item)
        for key in range(nodes[index - 1].end if index else 0, node.end):
            out.key_items[key] = item if wired and node.place == 0 else -1
            if wired and node.place:
                count = _add_code(out, count, code, terms[key], item)
                deepest[terms[key]] = max(int64(deepest[terms[key]]), int64(node.place))
        if wired and node.flip:
            count = _add_code(out, count, code, ops.FLIP << _OP_SHIFT, item)
        if wired and node.target:
            count = _add_code(out, count, code, ops.ROUTE << _OP_SHIFT | node.target << _GROUP_SHIFT, item)
    return count


@entry
def list_hit_rows(
    nodes: np.ndarray, hits: np.ndarray, table: KeyTable, deepest: np.ndarray, out: np.ndarray
) -> int:
    """The OR rows of a user's terms, as codes with row numbers."""
    count = 0
    for index in range(len(nodes)):
        for key in range(nodes[index - 1].end if index else 0, nodes[index].end):
            for occurrence in range(deepest[hits[key]] + 1 if hits[key] >= 0 else 0):
                code = (nodes[index].name << 8 | occurrence) << NODE_SHIFT
                row = find_number(table, code | hits[key]) if occurrence else hits[key]
                out[count] = code | row
                count += row >= 0
    return count


@entry
def list_steps(codes: np.ndarray, steps: np.ndarray) -> int:
    """From sorted codes with row numbers."""
    count = 0
    for index in range(len(codes)):
        code, node = codes[index], codes[index] >> NODE_SHIFT
        if node >> 8 == GROUP and (index == 0 or codes[index - 1] >> NODE_SHIFT != node):
            steps[count], count = ops.TAKE << OP_SHIFT | 255 - (node & 255) << GATE_SHIFT, count + 1
        op, group = code >> _OP_SHIFT & 3, code >> _GROUP_SHIFT & 63
        steps[count], count = op << OP_SHIFT | group << GATE_SHIFT | code & TERM_MASK, count + 1
        if index + 1 == len(codes) or codes[index + 1] >> NODE_SHIFT != node:
            steps[count], count = ops.PUT << OP_SHIFT, count + 1
    return count
