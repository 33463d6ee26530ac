"""The compiled form of an expression, and how to read one without an index.

A program is MessagePack: an array of items, all of which must hold. An item is one of

    [name, negated, value, ...]   a leaf: holds if a value matches, or if none does when negated
    [item, ...]                   a group: an OR inside an AND, and an AND inside an OR

A value is a string, an integer, [low, high], [latitude, longitude, radius in metres], or true for any value.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from mirach_protocol.geo import squared_chord, unit_vector
from mirach_protocol.targeting.quoting import quoted

EVERYONE = msgspec.msgpack.encode([])
_SHOWN_ITEMS = 12


def clauses(program: bytes) -> list[list]:
    return msgspec.msgpack.decode(program)


def with_clause(program: bytes, clause: list) -> bytes:
    return msgspec.msgpack.encode([*clauses(program), clause])


def holds(item: list, facts: Mapping[str, list], in_and: bool = True) -> bool:
    if not _is_leaf(item):
        return (any if in_and else all)(holds(child, facts, not in_and) for child in item)
    name, negated, *values = item
    held = facts.get(name, ())
    plain = {value for value in values if type(value) in (str, int)}
    others = [value for value in values if type(value) not in (str, int)]
    listed = any(fact in plain for fact in held if not isinstance(fact, dict))
    if others and others[0] is not True and len(others[0]) == 2:
        held = sorted(held)
        listed |= any(bisect_left(held, low) < bisect_right(held, high) for low, high in others)
    else:
        listed |= any(_covers(value, fact) for value in others for fact in held)
    return listed != negated


def names_in(item: list) -> Iterator[str]:
    if _is_leaf(item):
        yield item[0]
    else:
        for child in item:
            yield from names_in(child)


def item_text(item: list, in_and: bool = True) -> str:
    """For people: long lists are cut short."""
    if not item:
        return "false" if in_and else "true"
    if not _is_leaf(item):
        parts = [item_text(child, not in_and) for child in item[:_SHOWN_ITEMS]] + _more(item)
        return "(" + (" or " if in_and else " and ").join(parts) + ")"
    name, negation, values = quoted(item[0]), "not " * item[1], item[2:]
    if values and values[0] is True:
        return f"{negation}exists({name})"
    if values and isinstance(values[0], list) and len(values[0]) == 3:
        return "{} {}within [{:.10g}, {:.10g}, {:.10g}km]".format(
            name, negation, *values[0][:2], values[0][2] / 1e3
        )
    return f"{name} {negation}in [{', '.join([*map(_value_text, values[:_SHOWN_ITEMS]), *_more(values)])}]"


def _is_leaf(item: list) -> bool:
    return bool(item) and isinstance(item[0], str)


def _covers(value: Any, fact: Any) -> bool:
    if value is True:
        return True
    chord = math.dist(unit_vector(*value[:2]), unit_vector(fact["lat"], fact["lon"]))
    return chord**2 <= squared_chord(value[2])


def _value_text(value: Any) -> str:
    if isinstance(value, list):
        return f"{'' if value[0] == -(2**63) else value[0]}..{'' if value[1] == 2**63 - 1 else value[1]}"
    return quoted(value) if isinstance(value, str) else str(value)


def _more(items: list) -> list[str]:
    return [f"... {len(items) - _SHOWN_ITEMS:,} more"] if len(items) > _SHOWN_ITEMS else []
