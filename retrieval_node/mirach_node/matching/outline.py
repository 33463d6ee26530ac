"""Programs and facts as lists of keys. A leaf holds when it shares a key with the facts.

A key is the name's number in two bytes, a kind, and then the value. Integers are split into digits of 2 bits:
a value has a key for each of its prefixes, and a range has the fewest prefixes that cover it exactly. A range
that is open at one end takes all large magnitudes with one key, a tail. Circles and points never share a
key; `shapes` pairs them.

An outline's nodes are each program's leaves and groups, parents first, or each name in a set of facts. Every
node sends a signal up, and a parent ORs what it gets: the children of an AND send "I am false", and those of
an OR "I am true". So a node's signal is the OR of its keys or children, inverted if `flip` is set.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mirach_kernels.batch import GATES
from mirach_protocol import packing
from mirach_protocol.blobs import Blobs
from mirach_protocol.jit import entry, inner
from mirach_protocol.memory import move, store_word
from mirach_protocol.packing import read_token
from mirach_protocol.targeting.names import Names, find_name

GROUP = 0xFFFF  # in place of a name
KIND_AT, VALUE_AT = 2, 3
_STRING, _ANY, SHAPE, _PREFIX, _TAIL = 0, 1, 2, 64, 128
_NEGATIVE, _LEVELS, _HIGHEST = 32, 32, 2**63 - 1
_TAIL_LEVELS = 2  # from one tail to the next; each is a row that many users read
_KEYS, _BYTES, _NODES = range(3)
# A node's keys end at `end`. `place` and `target` are for `circuit`.
NODE = np.dtype([(field, "i4") for field in "source depth flip name end place target".split()])


class Outline(NamedTuple):
    keys: Blobs
    nodes: np.ndarray  # NODE; `source` says which of the programs or sets of facts


class UnknownName(Exception):
    """Holds the name."""


def outline_programs(programs: Blobs, names: Names) -> Outline:
    return _outline(_walk_programs, programs, names)


def outline_facts(facts: Blobs, names: Names) -> Outline:
    return _outline(_walk_facts, facts, names)


def _outline(walk: Callable[..., int], sources: Blobs, names: Names) -> Outline:
    """A walk counts what does not fit, so a second one always has room."""
    guess = int(sources.lengths[0] if len(sources.lengths) == 1 else sources.lengths.sum())
    keys, size, nodes = guess // 2 + 512, 4 * guess + 8192, guess // 8 + 64
    while True:
        out = Outline(
            Blobs(np.empty(size + 32, np.uint8), *np.empty((2, keys), np.int64)), np.empty(nodes, NODE)
        )
        used = np.zeros(3 + GATES, np.int64)
        if (unknown_at := walk(sources, names, out, used)) >= 0:
            _, length, end = read_token.py_func(sources.data, unknown_at)  # type: ignore[attr-defined]
            raise UnknownName(sources.data[end - length : end].tobytes().decode())
        room, (keys, size, nodes) = (keys, size, nodes), used[:3].tolist()
        if keys <= room[0] and size <= room[1] and nodes <= room[2]:
            return Outline(
                Blobs(out.keys.data, out.keys.starts[:keys], out.keys.lengths[:keys]), out.nodes[:nodes]
            )


@entry
def _walk_programs(programs: Blobs, names: Names, out: Outline, used: np.ndarray) -> int:
    data, left = programs.data, used[3:]  # the items left at each depth
    for source in range(len(programs.starts)):
        depth = 0
        _, left[0], at = read_token(data, programs.starts[source])
        while depth >= 0:
            if left[depth] == 0:
                depth -= 1
                continue
            left[depth] -= 1
            _, size, at = read_token(data, at)
            kind, length, after = read_token(data, at) if size else (packing.ARRAY, 0, 0)
            if kind != packing.STRING:
                _add_node(out, used, source, depth, 1, GROUP)
                depth += 1
                left[depth] = size
                continue
            name = find_name(names, data, after - length, length)[0]
            if name < 0:
                return at
            _, negated, at = read_token(data, after)
            for _ in range(size - 2):
                kind, value, at = read_token(data, at)
                if kind == packing.ARRAY:
                    _, first, at = read_token(data, at)
                    _, second, at = read_token(data, at)
                    if value == 2:
                        _add_range(out.keys, used, name, first, second)
                    else:
                        _, radius, at = read_token(data, at)
                        _add_shape(out.keys, used, name, first, second, radius)
                elif kind == packing.STRING:
                    _add_string(out.keys, used, name, data, at - value, value)
                elif kind == packing.INTEGER:
                    _add_range(out.keys, used, name, value, value)
                else:
                    _add_key(out.keys, used, name, _ANY, 0)
            _add_node(out, used, source, depth, ~depth & 1 ^ negated, name)
    return -1


@entry
def _walk_facts(facts: Blobs, names: Names, out: Outline, used: np.ndarray) -> int:
    data = facts.data
    for source in range(len(facts.starts)):
        _, size, at = read_token(data, facts.starts[source])
        for _ in range(size):
            _, length, after = read_token(data, at)
            name = find_name(names, data, after - length, length)[0]
            if name < 0:
                return at
            kind, count, at = read_token(data, after)
            if kind != packing.ARRAY and kind != packing.NIL:
                count, at = 1, after
            for _ in range(count):
                kind, value, at = read_token(data, at)
                if kind == packing.STRING:
                    _add_string(out.keys, used, name, data, at - value, value)
                elif kind == packing.INTEGER:
                    _add_prefixes(out.keys, used, name, value)
                else:
                    _, lat, at = read_token(data, read_token(data, at)[2])
                    _, lon, at = read_token(data, read_token(data, at)[2])
                    _add_shape(out.keys, used, name, lat, lon, -1)
            if count:
                _add_key(out.keys, used, name, _ANY, 0)
                _add_node(out, used, source, 0, 0, name)
    return -1


@inner
def _add_node(out: Outline, used: np.ndarray, source: int, depth: int, flip: int, name: int) -> None:
    if used[_NODES] < len(out.nodes):
        node = out.nodes[used[_NODES]]
        node.source, node.depth, node.flip, node.name, node.end = source, depth, flip, name, used[_KEYS]
    used[_NODES] += 1


@inner
def _add_key(keys: Blobs, used: np.ndarray, name: int, kind: int, length: int) -> int:
    """Returns where its value of `length` bytes goes, or -1 if there is no room."""
    index, start = used[_KEYS], used[_BYTES]
    used[_KEYS], used[_BYTES] = index + 1, start + VALUE_AT + length
    if index >= len(keys.starts) or start + length + 16 > len(keys.data):
        return -1
    keys.starts[index], keys.lengths[index] = start, VALUE_AT + length
    store_word(keys.data, start, name | kind << 8 * KIND_AT)
    return start + VALUE_AT


@inner
def _add_string(keys: Blobs, used: np.ndarray, name: int, data: np.ndarray, start: int, length: int) -> None:
    at = _add_key(keys, used, name, _STRING, length)
    if at >= 0:
        move(keys.data, at, data, start, length)


@inner
def _add_shape(keys: Blobs, used: np.ndarray, name: int, lat: int, lon: int, radius: int) -> None:
    """The numbers are the bits of floats. A point's radius is NaN."""
    at = _add_key(keys, used, name, SHAPE, 24)
    if at >= 0:
        store_word(keys.data, at, lat)
        store_word(keys.data, at + 8, lon)
        store_word(keys.data, at + 16, radius)


@inner
def _add_prefix(keys: Blobs, used: np.ndarray, name: int, kind: int, prefix: int) -> None:
    at = _add_key(keys, used, name, kind, 8)
    if at >= 0:
        store_word(keys.data, at, prefix)


@inner
def _tail_start(level: int) -> int:
    return 1 << 2 * level if level else 0


@inner
def _add_prefixes(keys: Blobs, used: np.ndarray, name: int, value: int) -> None:
    side, size = (_NEGATIVE, ~value) if value < 0 else (0, value)
    for level in range(_LEVELS):
        _add_prefix(keys, used, name, _PREFIX + side + level, size >> 2 * level)
        if level % _TAIL_LEVELS == 0 and size >= _tail_start(level):
            _add_key(keys, used, name, _TAIL + side + level, 0)


@inner
def _add_range(keys: Blobs, used: np.ndarray, name: int, low: int, high: int) -> None:
    if low < 0:
        _add_magnitudes(keys, used, name, _NEGATIVE, ~high if high < 0 else 0, ~low)
    if high >= 0:
        _add_magnitudes(keys, used, name, 0, low if low > 0 else 0, high)


@inner
def _add_magnitudes(keys: Blobs, used: np.ndarray, name: int, side: int, low: int, high: int) -> None:
    for level in range(0, _LEVELS if high == _HIGHEST else 0, _TAIL_LEVELS):
        if low <= _tail_start(level):
            _add_key(keys, used, name, _TAIL + side + level, 0)
            high = _tail_start(level) - 1
            break
    kind = _PREFIX + side
    while low <= high:
        if low & 3 == 0 and high & 3 == 3:
            low, high, kind = low >> 2, high >> 2, kind + 1
        elif low & 3 and low < high:
            _add_prefix(keys, used, name, kind, low)
            low += 1
        else:
            _add_prefix(keys, used, name, kind, high)
            high -= 1
