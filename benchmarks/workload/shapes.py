"""How an expression is put together: an AND of clauses, where one place may hold a group of them."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Shape(NamedTuple):
    """`formula` evaluates the group over sets, or anything else with &, | and -."""

    share_of_ads: float
    template: str
    formula: Callable[..., Any]

    @property
    def clauses(self) -> int:
        return self.template.count("{}")


SHAPES = (
    Shape(0.8, "", lambda everyone: everyone),
    Shape(0.12, "({} or {})", lambda everyone, a, b: a | b),
    Shape(0.06, "({} or {} or {})", lambda everyone, a, b, c: a | b | c),
    Shape(0.005, "({} or ({} and {}))", lambda everyone, a, b, c: a | (b & c)),
    Shape(0.005, "(({} and {}) or ({} and {}))", lambda everyone, a, b, c, d: (a & b) | (c & d)),
    Shape(0.005, "not ({} and ({} or {}))", lambda everyone, a, b, c: everyone - (a & (b | c))),
    Shape(0.005, "({} or ({} and ({} or {})))", lambda everyone, a, b, c, d: a | (b & (c | d))),
)
ROLES = 1 + max(shape.clauses for shape in SHAPES)  # 0 is outside the group; then its places, in order
