"""The operations that a config may use, their types, and the id that a node gets from them."""

import hashlib
import math
import struct
from itertools import pairwise
from typing import NamedTuple

import msgspec

from mirach_features import limits
from mirach_features.stores.cells import category_of, number_word, to_cells
from mirach_protocol.errors import InvalidInput, shown, unknown
from mirach_protocol.limits import MAX_ID, MAX_NAME_BYTES

NUMBER, CATEGORY, CONDITION, WINDOW = "number", "category", "condition", "window"
VALUE = "number or category"  # the same one wherever an operation names it
SOURCES = ("event", "profile", "request")


class Node(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """`inputs` are the positions of earlier nodes in the same config."""

    op: str
    inputs: tuple[int, ...] = ()
    field: str | None = None
    seconds: float | None = None
    value: float | None = None
    values: tuple[str, ...] | None = None
    edges: tuple[float, ...] | None = None
    size: int | None = None


class Operation(NamedTuple):
    inputs: tuple[str, ...]
    result: str
    parameter: str | None = None
    has_seconds: bool = False  # optional
    is_commutative: bool = False


_EVENTS = (WINDOW, CONDITION)
OPERATIONS = {
    **{
        f"{source}_{kind}": Operation((), kind, "field", has_seconds=source == "profile")
        for source in SOURCES
        for kind in (NUMBER, CATEGORY)
    },
    "number": Operation((), NUMBER, "value"),
    "category": Operation((), CATEGORY, "values"),
    "request_time": Operation((), NUMBER),
    "event_age": Operation((), NUMBER),
    "window": Operation((), WINDOW, has_seconds=True),
    **dict.fromkeys(
        ("add", "multiply", "least", "greatest"), Operation((NUMBER, NUMBER), NUMBER, is_commutative=True)
    ),
    **dict.fromkeys(("subtract", "divide", "modulo", "decay"), Operation((NUMBER, NUMBER), NUMBER)),
    **dict.fromkeys(("log", "log1p", "sqrt"), Operation((NUMBER,), NUMBER)),
    "bucket": Operation((NUMBER,), CATEGORY, "edges"),
    "hash": Operation((CATEGORY,), CATEGORY, "size"),
    "cross": Operation((CATEGORY, CATEGORY), CATEGORY),
    "otherwise": Operation((VALUE, VALUE), VALUE),
    "when": Operation((VALUE, CONDITION), VALUE),
    "as_number": Operation((CONDITION,), NUMBER),
    "every": Operation((), CONDITION),
    **dict.fromkeys(("and", "or"), Operation((CONDITION, CONDITION), CONDITION, is_commutative=True)),
    "not": Operation((CONDITION,), CONDITION),
    "is_in": Operation((CATEGORY,), CONDITION, "values"),
    "exists": Operation((VALUE,), CONDITION),
    "equal": Operation((VALUE, VALUE), CONDITION, is_commutative=True),
    **dict.fromkeys(("less", "at_most"), Operation((NUMBER, NUMBER), CONDITION)),
    "count": Operation(_EVENTS, NUMBER),
    **dict.fromkeys(("sum", "mean", "min", "max"), Operation((*_EVENTS, NUMBER), NUMBER)),
    "distinct": Operation((*_EVENTS, CATEGORY), NUMBER),
    "latest": Operation((*_EVENTS, VALUE), VALUE),
    "last": Operation((*_EVENTS, VALUE), VALUE, "size"),
}


class Term(msgspec.Struct, gc=False):
    """A node that has passed the type check. Its id depends on operation, parameters and inputs alone."""

    id: str
    node: Node
    inputs: tuple["Term", ...]
    constants: tuple[int, ...]
    kind: str
    per_event: bool

    @property
    def type(self) -> str:
        return f"{self.kind}[{self.node.size}]" if self.node.op == "last" else self.kind


def to_term(node: Node, inputs: tuple[Term, ...]) -> Term:
    if (operation := OPERATIONS.get(node.op)) is None:
        raise InvalidInput(unknown("operation", node.op, OPERATIONS))
    try:
        kind, constants = _result_kind(operation, inputs), _constants(node, operation)
    except InvalidInput as error:
        raise InvalidInput(f"{node.op}: {error}") from None
    if operation.is_commutative and inputs[0].id > inputs[1].id:
        inputs = inputs[::-1]
    text = "\0".join([node.op, node.field or "", *[term.id for term in inputs], ""])
    digest = hashlib.blake2b(text.encode() + struct.pack(f"<{len(constants)}q", *constants), digest_size=8)
    is_aggregate = operation.inputs[:1] == (WINDOW,)
    per_event = node.op.startswith("event_") or (not is_aggregate and any(term.per_event for term in inputs))
    return Term(digest.hexdigest(), node, inputs, constants, kind, per_event)


def _result_kind(operation: Operation, inputs: tuple[Term, ...]) -> str:
    if len(inputs) != len(operation.inputs):
        raise InvalidInput(f"expected {len(operation.inputs)} inputs, got {len(inputs)}")
    value = VALUE
    for expected, term in zip(operation.inputs, inputs, strict=True):
        if expected == value == VALUE and term.kind in (NUMBER, CATEGORY):
            value = term.kind
        if term.type != (expected := value if expected == VALUE else expected):
            got = "sequence" if term.node.op == "last" else term.kind
            raise InvalidInput(f"expected a {expected}, got a {got} ({term.node.field or term.node.op})")
    if operation.inputs[:2] == _EVENTS and len(inputs) == 3 and not inputs[2].per_event:
        raise InvalidInput("expected a value of each event, such as event.number(...) or event.category(...)")
    return value if operation.result == VALUE else operation.result


def _constants(node: Node, operation: Operation) -> tuple[int, ...]:
    """The parameters as the kernel reads them, and so with one spelling each."""
    for name in ("field", "value", "values", "edges", "size"):
        if (getattr(node, name) is None) == (name == operation.parameter):
            raise InvalidInput(
                f"{name} is required" if name == operation.parameter else f"it takes no {name}"
            )
    if node.field is not None and not (node.field.isprintable() and 0 < len(node.field) <= MAX_NAME_BYTES):
        raise InvalidInput(f"{shown(node.field)} cannot be a field's name")
    if len(node.values or node.edges or ()) > limits.MAX_LISTED:
        raise InvalidInput(f"more than the limit of {limits.MAX_LISTED:,} values")
    if node.seconds is not None:
        if not operation.has_seconds:
            raise InvalidInput("it takes no seconds")
        if not 1e-6 <= node.seconds <= limits.MAX_SECONDS:
            raise InvalidInput(f"expected a duration above 0 and up to 100 years, got {node.seconds:g} s")
        return (round(node.seconds * 1_000_000),)
    if node.size is not None:
        most = limits.HISTORY_EVENTS if node.op == "last" else MAX_ID
        if not 1 <= node.size <= most:
            raise InvalidInput(f"expected a size from 1 to {most:,}, got {shown(node.size)}")
        return (node.size,)
    if node.values is not None:
        if not all(map(to_cells, node.values)):
            raise InvalidInput("an empty value is a missing one; test for it with exists()")
        if node.op == "category" and len(node.values) != 1:
            raise InvalidInput(f"expected one value, got {len(node.values)}")
        return tuple(sorted(set(map(category_of, node.values))))
    numbers = node.edges or () if node.value is None else (node.value,)
    if not all(map(math.isfinite, numbers)):
        raise InvalidInput("expected finite numbers")
    if node.edges is not None and (not numbers or any(low >= high for low, high in pairwise(numbers))):
        raise InvalidInput(f"expected rising edges, got {shown(list(numbers))}")
    return tuple(map(number_word, numbers))
