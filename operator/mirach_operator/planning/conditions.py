"""Conditions that change only when there is news."""

from collections.abc import Sequence
from datetime import datetime

from mirach_operator.definitions.status import Condition
from mirach_operator.planning.view import Problem

_MAX_DETAIL = 800  # an event's message may have 1,024 characters


def timestamp(now: datetime) -> str:
    return now.strftime("%Y-%m-%dT%H:%M:%SZ")


def find(conditions: Sequence[Condition], kind: str) -> Condition | None:
    return next((each for each in conditions if each.type == kind), None)


def restated(
    before: Sequence[Condition], kind: str, holds: bool, why: Problem, generation: int, now: datetime
) -> Condition:
    """A detail may hold a timer or a count, so the first one stays for as long as its headline does."""
    old, lead = find(before, kind), f"{why.headline}: "
    message = lead + why.detail[:_MAX_DETAIL] if why.detail else f"{why.headline}."
    if old and why.detail and old.observed_generation == generation and old.message.startswith(lead):
        message = old.message
    since = old.last_transition_time if old and (old.status == "True") == holds else timestamp(now)
    return Condition(kind, "True" if holds else "False", why.reason, message, generation, since)
