"""What each operation means, in plain Python over the records themselves. It shares no code with the plan."""

import math
import operator
from bisect import bisect_right

from mirach_features import category_of

FAILED = "failed"
_HISTORY = 1024
_ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda x, y: x / y if y else None,
    "modulo": lambda x, y: x % y if y else None,
    "least": min,
    "greatest": max,
    "decay": lambda age, half_life: math.exp2(-age / half_life),
    "log": math.log,
    "log1p": math.log1p,
    "sqrt": math.sqrt,
}
_TESTS = {"equal": operator.eq, "less": operator.lt, "at_most": operator.le, "exists": lambda _: True}
_LOGIC = {"and": operator.and_, "or": operator.or_, "not": operator.not_, "every": lambda: True}


def mix(word):
    word %= 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        word = (word ^ word >> shift) * factor % 2**64
    return word ^ word >> 31


def hashed(category, size):
    return mix(category) % 2**63 % size


def crossed(first, second):
    return (mix(mix(first + 2**63) ^ second) % 2**63 & ~2) - 2**63


class Reference:
    """One request. Times are Unix seconds, and events have whole numbers for ids.

    A value is None if missing, FAILED, or a list if there is one for each event.
    """

    def __init__(self, records, user, fields, now):
        past = [record for record in records if record["user"] == user and record["time"] < now]
        unique = {(each["time"], each["id"]): each for each in past if each.get("type", "event") == "event"}
        self.events = [unique[key] for key in sorted(unique, reverse=True)[:_HISTORY]]
        self.profile = {}
        for record in sorted(
            (each for each in past if each.get("type") == "profile"), key=lambda r: r["time"]
        ):
            for name, value in (record["fields"] | dict.fromkeys(record.get("clear", ()))).items():
                self.profile[name] = (value, record["time"])
        self.fields, self.now, self._known = fields, now, {}

    def value(self, config):
        """As a read gives it."""
        keys = []
        for node in config.nodes:
            inputs = [keys[position] for position in node.inputs]
            keys.append(
                repr(
                    (
                        node.op,
                        node.field,
                        node.seconds,
                        node.value,
                        node.values,
                        node.edges,
                        node.size,
                        inputs,
                    )
                )
            )
            keys[-1] = hash(keys[-1])
            if keys[-1] not in self._known:
                self._known[keys[-1]] = self._node(node, [self._known[key] for key in inputs])
        result = self._known[keys[-1]]
        if isinstance(result, tuple):
            return [None if each is FAILED else each for each in result]
        return None if result is FAILED else result

    def _node(self, node, inputs):
        source, _, kind = node.op.partition("_")
        if node.field is not None and source == "event":
            return [_typed(each["fields"].get(node.field), kind) for each in self.events]
        if node.field is not None and source == "profile":
            value, since = self.profile.get(node.field, (None, 0))
            return _typed(value, kind) if self.now - since <= (node.seconds or math.inf) else None
        if node.field is not None:
            return _typed(self.fields.get(node.field), kind)
        if node.op == "event_age":
            return [float(self.now - each["time"]) for each in self.events]
        if node.op == "request_time":
            return float(self.now)
        if node.op == "window":
            return {
                at
                for at, each in enumerate(self.events)
                if self.now - each["time"] <= (node.seconds or math.inf)
            }
        if inputs and isinstance(inputs[0], set):
            return _aggregate(node, *inputs)
        if not any(isinstance(each, list) for each in inputs):
            return _one(node, *inputs)
        is_test = node.op in _TESTS or node.op in _LOGIC or node.op == "is_in"
        if is_test and any(each is FAILED for each in inputs):
            return FAILED
        columns = [each if isinstance(each, list) else [each] * len(self.events) for each in inputs]
        results = [_one(node, *values) for values in zip(*columns, strict=True)]
        return [each is True for each in results] if is_test else results


def _typed(value, kind):
    if value is None or kind == "category":
        return value if value is None else category_of(value)
    return FAILED if isinstance(value, str) else float(value)


def _one(node, *values):
    op = node.op
    if op == "number":
        return node.value
    if op == "category":
        return category_of(node.values[0])
    if op == "otherwise":
        return values[1] if values[0] is None else values[0]
    if op == "when":
        return FAILED if values[1] is FAILED else values[0] if values[1] else None
    if any(value is FAILED for value in values):
        return FAILED
    if op in _LOGIC:
        return _LOGIC[op](*values)
    if op == "is_in":
        return values[0] in map(category_of, node.values)
    if None in values:
        return False if op in _TESTS else None
    if op in _TESTS:
        return _TESTS[op](*values)
    if op == "as_number":
        return float(values[0])
    if op == "bucket":
        return bisect_right(node.edges, values[0])
    if op == "hash":
        return hashed(values[0], node.size)
    if op == "cross":
        return crossed(*values)
    try:
        return _finite(_ARITHMETIC[op](*values))
    except (ValueError, OverflowError):
        return FAILED


def _aggregate(node, window, condition, column=None):
    if condition is FAILED:
        return (FAILED,) * node.size if node.op == "last" else FAILED
    chosen = [at for at in sorted(window) if (condition[at] if isinstance(condition, list) else condition)]
    if node.op == "count":
        return float(len(chosen))
    values = [column[at] for at in chosen]
    if node.op == "last":
        return tuple((values + [None] * node.size)[: node.size])
    if node.op == "latest":
        return values[0] if values else None
    values = [value for value in values if value is not None]
    if FAILED in values:
        return FAILED
    if node.op == "distinct":
        return float(len(set(values)))
    if node.op in ("min", "max"):
        return {"min": min, "max": max}[node.op](values, default=None)
    total = 0.0
    for value in values:
        total += value
    return _finite(total if node.op == "sum" else total / len(values) if values else None)


def _finite(number):
    return number if number is None or math.isfinite(number) else FAILED
