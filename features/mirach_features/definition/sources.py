"""Where expressions start: `request`, `profile`, the history `events`, and each `event` in it."""

from datetime import timedelta
from typing import TypeVar

from mirach_features.definition.expressions import Category, Condition, Expression, Number, Sequence, Value

Duration = str | float | timedelta  # such as "7d" or "1h30m"; a number is seconds
Kind = TypeVar("Kind", bound=Value)


class Request:
    time = Number("request_time")  # Unix seconds

    def number(self, field: str) -> Number:
        return Number("request_number", field=field)

    def category(self, field: str) -> Category:
        return Category("request_category", field=field)


class Profile:
    """A value that was set longer than `lifetime` ago is missing."""

    def number(self, field: str, lifetime: Duration | None = None) -> Number:
        return Number("profile_number", field=field, seconds=lifetime)

    def category(self, field: str, lifetime: Duration | None = None) -> Category:
        return Category("profile_category", field=field, seconds=lifetime)


class Event:
    age = Number("event_age")  # seconds before the request

    def number(self, field: str) -> Number:
        return Number("event_number", field=field)

    def category(self, field: str) -> Category:
        return Category("event_category", field=field)


class Events:
    """Some of the user's events from before the request. Aggregates skip missing values."""

    def __init__(self, windows: tuple[Duration, ...] = (), condition: Condition | None = None) -> None:
        self._windows, self._condition = windows, condition

    def within(self, duration: Duration) -> "Events":
        """Those at most this old."""
        return Events((*self._windows, duration), self._condition)

    def older_than(self, duration: Duration) -> "Events":
        return self.where(Event.age > Number("number", duration=duration))

    def where(self, condition: Condition) -> "Events":
        both = condition if self._condition is None else Condition("and", self._condition, condition)
        return Events(self._windows, both)

    def count(self) -> Number:
        return Number("count", *self._chosen())

    def sum(self, value: Number) -> Number:
        """0 over no values, where mean, min and max are missing."""
        return Number("sum", *self._chosen(), value)

    def mean(self, value: Number) -> Number:
        return Number("mean", *self._chosen(), value)

    def min(self, value: Number) -> Number:
        return Number("min", *self._chosen(), value)

    def max(self, value: Number) -> Number:
        return Number("max", *self._chosen(), value)

    def distinct(self, value: Category) -> Number:
        """An exact count."""
        return Number("distinct", *self._chosen(), value)

    def decayed(self, half_life: Duration, value: Number | None = None) -> Number:
        """A count, or a sum of `value`, in which an event's weight halves with each `half_life` of age."""
        weight = Number("decay", Event.age, Number("number", duration=half_life))
        return self.sum(weight if value is None else weight * value)

    def latest(self, value: Kind) -> Kind:
        """The newest event's value."""
        kind: type = type(value) if isinstance(value, Value) else Number
        return kind("latest", *self._chosen(), value)

    def last(self, size: int, value: Value) -> Sequence:
        """The newest events' values. A missing one keeps its place, so that sequences line up."""
        return Sequence("last", *self._chosen(), value, size=size)

    def _chosen(self) -> tuple[Expression, Condition]:
        window = Expression("window", windows=self._windows)
        return window, Condition("every") if self._condition is None else self._condition


request, profile, event, events = Request(), Profile(), Event(), Events()
