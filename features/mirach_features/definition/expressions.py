"""Numbers, categories and conditions. Each has one value for the request, or one for each event.

Building an expression only records it. Types are checked when a feature compiles, so a fault stays its own.
"""

from collections.abc import Iterable
from typing import Any, Self

from mirach_protocol.errors import InvalidInput


class Expression:
    def __init__(self, op: str, *inputs: object, **parameters: Any) -> None:
        self.op, self.inputs, self.parameters = op, inputs, parameters

    def __bool__(self) -> bool:
        raise InvalidInput("an expression has no truth value yet; use &, | and ~ in place of and, or and not")


class Condition(Expression):
    """False where a value that it tests is missing. As a feature, it is the number 1 or 0."""

    def __and__(self, other: "Condition") -> "Condition":
        return Condition("and", self, other)

    def __or__(self, other: "Condition") -> "Condition":
        return Condition("or", self, other)

    def __invert__(self) -> "Condition":
        return Condition("not", self)

    def as_number(self) -> "Number":
        return Number("as_number", self)


class Value(Expression):
    def exists(self) -> Condition:
        return Condition("exists", self)

    def otherwise(self, fallback: Self | float | str) -> Self:
        """This value, or `fallback` where it is missing."""
        return type(self)("otherwise", self, self._operand(fallback))

    def when(self, condition: Condition) -> Self:
        """This value, or missing where `condition` is false."""
        return type(self)("when", self, condition)

    def __eq__(self, other: object) -> Condition:  # type: ignore[override]
        return Condition("equal", self, self._operand(other))

    def __ne__(self, other: object) -> Condition:  # type: ignore[override]
        return ~(self == other)

    def _operand(self, other: object) -> object:
        return other


class Number(Value):
    """A float64. Arithmetic on a missing value gives a missing one, and so does dividing by zero."""

    def __add__(self, other: "Number | float") -> "Number":
        return Number("add", self, other)

    def __sub__(self, other: "Number | float") -> "Number":
        return Number("subtract", self, other)

    def __rsub__(self, other: float) -> "Number":
        return Number("subtract", other, self)

    def __mul__(self, other: "Number | float") -> "Number":
        return Number("multiply", self, other)

    def __truediv__(self, other: "Number | float") -> "Number":
        return Number("divide", self, other)

    def __rtruediv__(self, other: float) -> "Number":
        return Number("divide", other, self)

    def __mod__(self, other: "Number | float") -> "Number":
        return Number("modulo", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Number":
        return 0 - self

    def __abs__(self) -> "Number":
        return Number("greatest", self, -self)

    def __lt__(self, other: "Number | float") -> Condition:
        return Condition("less", self, other)

    def __le__(self, other: "Number | float") -> Condition:
        return Condition("at_most", self, other)

    def __gt__(self, other: "Number | float") -> Condition:
        return Condition("less", other, self)

    def __ge__(self, other: "Number | float") -> Condition:
        return Condition("at_most", other, self)

    def log(self) -> "Number":
        return Number("log", self)

    def log1p(self) -> "Number":
        return Number("log1p", self)

    def sqrt(self) -> "Number":
        return Number("sqrt", self)

    def clip(self, low: "Number | float | None" = None, high: "Number | float | None" = None) -> "Number":
        raised = self if low is None else Number("greatest", self, low)
        return raised if high is None else Number("least", raised, high)

    def bucket(self, edges: Iterable[float]) -> "Category":
        """How many of the rising `edges` are at or below the value: 0 to len(edges)."""
        return Category("bucket", self, edges=_listed(edges))


class Category(Value):
    """An int64 that is only compared: a whole number itself, or a negative hash of anything else."""

    def is_in(self, values: Iterable[str | float]) -> Condition:
        return Condition("is_in", self, values=_listed(values))

    def hash(self, size: int) -> "Category":
        """A row of an embedding table: 0 to size - 1."""
        return Category("hash", self, size=size)

    def cross(self, other: "Category", *more: "Category") -> "Category":
        """One category for each combination."""
        crossed = Category("cross", self, other)
        return crossed.cross(*more) if more else crossed

    def __eq__(self, other: object) -> Condition:  # type: ignore[override]
        return (
            super().__eq__(other)
            if isinstance(other, Expression)
            else Condition("is_in", self, values=[other])
        )

    def _operand(self, other: object) -> object:
        return other if isinstance(other, Expression) else Category("category", values=[other])


class Sequence(Expression):
    """A fixed number of values, newest first, padded with missing ones."""


def _listed(items: object) -> object:
    """A generator is read once, here. Anything that is no list is left for the compiler to refuse."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else items
