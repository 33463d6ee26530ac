"""A parsed tree to a program: negations move to the leaves, and needless nesting goes."""

import numpy as np

from mirach_protocol.jit import inner
from mirach_protocol.memory import move
from mirach_protocol.packing import PACKED_FALSE, write_array, write_string
from mirach_protocol.targeting.parser import ALL, ANY, LEAF

_ROOT = -1


@inner
def emit(
    text: np.ndarray, nodes: np.ndarray, count: int, values: np.ndarray, out: np.ndarray, at: int
) -> int:
    at = write_array(out, at, _regroup(nodes, count))
    for index in range(count):
        node = nodes[index]
        if node.kind == LEAF:
            at = write_array(out, at, node.children + 2)
            at = write_string(out, at, text, node.name_start, node.name_length)
            out[at] = PACKED_FALSE + node.negated
            move(out, at + 1, values, node.values_start, node.values_end - node.values_start)
            at += 1 + node.values_end - node.values_start
        elif node.group == index:
            at = write_array(out, at, node.group_size)
    return at


@inner
def _regroup(nodes: np.ndarray, count: int) -> int:
    """Sets each inner node's `group`: itself, or the ancestor that takes its children.

    Returns the number of items at the root.
    """
    root_size = 0
    for index in range(count):
        node, group = nodes[index], _ROOT
        if node.parent >= 0:
            node.negated ^= nodes[node.parent].negated
            group = nodes[node.parent].group
        if node.kind != LEAF:
            if node.negated:
                node.kind = ALL + ANY - node.kind
            if node.children == 1 or node.kind == (ALL if group == _ROOT else nodes[group].kind):
                node.group = group
                continue
            node.group, node.group_size = index, 0
        if group == _ROOT:
            root_size += 1
        else:
            nodes[group].group_size += 1
    return root_size
