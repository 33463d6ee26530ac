"""One expression to one config, with no knowledge of any other feature."""

from datetime import timedelta
from numbers import Real
from typing import Any

from mirach_features.definition.config import FORMAT, Config, parse_config
from mirach_features.definition.expressions import Condition, Expression
from mirach_features.definition.operations import Node
from mirach_features.definition.sources import Events
from mirach_features.limits import MAX_NODES
from mirach_features.stores.cells import to_cells
from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.shapes import to_shape
from mirach_protocol.spec import to_duration_s


def compile_expression(name: str, expression: object, description: str) -> Config:
    root = expression.as_number() if isinstance(expression, Condition) else expression
    nodes: dict[Node, int] = {}
    positions: dict[int, int] = {}  # by the identity of what the user wrote, which `root` keeps alive
    pending = [root]
    while pending:
        written = pending[-1]
        current = _expression(written)
        if waiting := [given for given in current.inputs if id(given) not in positions]:
            pending += reversed(waiting)
            continue
        node = _node(current, [positions[id(given)] for given in current.inputs])
        positions[id(pending.pop())] = nodes.setdefault(node, len(nodes))
        if len(nodes) > MAX_NODES:
            raise InvalidInput(f"more than the limit of {MAX_NODES:,} nodes")
    return parse_config(Config(format=FORMAT, name=name, description=str(description), nodes=tuple(nodes)))


def to_seconds(duration: object, place: str) -> float:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    return float(to_duration_s(float(duration) if isinstance(duration, Real) else str(duration), place))


def _expression(written: object) -> Expression:
    if isinstance(written, Expression):
        return written
    if isinstance(written, Real):
        return Expression("number", value=float(written))
    if isinstance(written, Events):
        raise InvalidInput("expected a value, got events; reduce them with count, sum, last or the like")
    hint = "; read a field with event.number(...), event.category(...) or the like" * isinstance(written, str)
    raise InvalidInput(f"expected an expression or a number, got {shown(written)}{hint}")


def _node(expression: Expression, inputs: list[int]) -> Node:
    given: dict[str, Any] = {"op": expression.op, "inputs": inputs, **expression.parameters}
    if "windows" in given:
        given["seconds"] = min((to_seconds(each, "within") for each in given.pop("windows")), default=None)
    elif given.get("seconds") is not None:
        given["seconds"] = to_seconds(given["seconds"], "lifetime")
    elif "duration" in given:
        given["value"] = to_seconds(given.pop("duration"), "duration")
        if given["value"] == 0:
            raise InvalidInput("duration: expected more than 0 seconds")
    elif isinstance(given.get("values"), list):
        given["values"] = sorted({str(value) if to_cells(value) else "" for value in given["values"]})
    try:
        return to_shape(given, Node)
    except InvalidInput as error:
        raise InvalidInput(f"{expression.op}: {error}") from None
