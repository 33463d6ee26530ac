"""A Feature's status, from what became of its release."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec

from mirach_operator.definitions.status import FeatureStatus
from mirach_operator.kinds import Manifest
from mirach_operator.planning.conditions import restated
from mirach_operator.planning.view import Problem


class Outcome(NamedTuple):
    problem: Problem | None
    live_version: str | None = None
    pinned_by: tuple[str, ...] | None = None  # None if Redis was not heard


def feature_name(feature: Manifest) -> str:
    return feature["spec"]["config"]["name"]


def owners(features: Iterable[Manifest]) -> dict[str, Manifest]:
    """By feature name, the oldest resource that has it. Two would undo each other's releases."""

    def age(feature: Manifest) -> list[str]:
        return [feature["metadata"][field] for field in ("creationTimestamp", "namespace", "name")]

    return {feature_name(feature): feature for feature in sorted(features, key=age, reverse=True)}


def feature_status(feature: Manifest, outcome: Outcome, now: datetime) -> tuple[FeatureStatus, FeatureStatus]:
    """The old one and the new."""
    old, generation = (
        msgspec.convert(feature.get("status", {}), FeatureStatus),
        feature["metadata"]["generation"],
    )
    why = outcome.problem or Problem("Released", f"Version {outcome.live_version} is live")
    conditions = (restated(old.conditions, "Ready", not outcome.problem, why, generation, now),)
    if outcome.pinned_by is None:
        return old, FeatureStatus(generation, conditions, old.live_version, old.pinned_by)
    return old, FeatureStatus(generation, conditions, outcome.live_version, outcome.pinned_by)
