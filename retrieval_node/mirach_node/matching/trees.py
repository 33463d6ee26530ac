"""One expression as kernel steps: a filter over label sets, or an expression too large for the circuit."""

import numpy as np
from numba import int64

from mirach_kernels import batch as ops
from mirach_kernels.batch import GATE_SHIFT, GATES, OP_SHIFT, ROW_MASK
from mirach_node.matching.outline import GROUP
from mirach_node.store.hashing import HANDLES, KeyTable
from mirach_protocol.jit import entry
from mirach_protocol.memory import load_word


def tree_steps(nodes: np.ndarray, terms: np.ndarray, first_term: int = 0) -> np.ndarray:
    """Several programs in `nodes` must all hold."""
    steps = np.empty(3 * len(nodes) + (int(nodes["end"][-1]) - first_term if len(nodes) else 0), np.int64)
    return steps[: _tree_steps(nodes, terms, first_term, steps)]


def failing_trees(trees: KeyTable, hits: np.ndarray, term_count: int) -> np.ndarray:
    """Each key of `trees` is an item and then its steps. Returns the items that fail, in order."""
    is_hit, failing = np.zeros(term_count // 64 + 1, np.int64), np.empty(trees.counts[HANDLES], np.int64)
    return np.sort(failing[: _run_trees(trees, hits, is_hit, np.zeros(GATES, np.int64), failing)])


@entry
def _tree_steps(nodes: np.ndarray, terms: np.ndarray, first_term: int, steps: np.ndarray) -> int:
    """Backwards, so that children come before their parents, and one gate for each depth is enough."""
    count = 0
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        if node.name == GROUP:
            steps[count], count = ops.TAKE << OP_SHIFT | node.depth + 1 << GATE_SHIFT, count + 1
        for key in range(nodes[index - 1].end if index else first_term, node.end):
            steps[count] = ops.OR << OP_SHIFT | terms[key]
            count += terms[key] >= 0
        steps[count] = ops.NOT << OP_SHIFT
        count += node.flip
        steps[count], count = ops.PUT << OP_SHIFT | int64(node.depth) << GATE_SHIFT, count + 1
    return count


@entry
def _run_trees(
    trees: KeyTable, hits: np.ndarray, is_hit: np.ndarray, gates: np.ndarray, failing: np.ndarray
) -> int:
    for term in hits:
        if term >= 0:
            is_hit[term >> 6] |= 1 << (term & 63)
    count = 0
    for handle in range(trees.counts[HANDLES]):
        tree, x = trees.entries[handle], 0
        for at in range(tree.start + 8, tree.start + tree.length, 8):
            step = load_word(trees.arena, at)
            op, gate, term = step >> OP_SHIFT, step >> GATE_SHIFT & 0xFF, step & ROW_MASK
            if op == ops.OR:
                x |= is_hit[term >> 6] >> (term & 63) & 1
            elif op == ops.NOT:
                x ^= 1
            elif op == ops.PUT:
                gates[gate], x = gates[gate] | x, 0
            else:
                x, gates[gate] = gates[gate], 0
        if gates[0]:
            failing[count], count, gates[0] = load_word(trees.arena, tree.start), count + 1, 0
    return count
