"""Which Feature releases a name, which releases have lost theirs, and a Feature's status."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

import msgspec

from mirach_operator.definitions.status import FeatureStatus
from mirach_operator.kinds import Manifest
from mirach_operator.planning.conditions import restated
from mirach_operator.planning.report import Event
from mirach_operator.planning.view import Problem


class Outcome(NamedTuple):
    problem: Problem | None
    live_version: str | None = None
    pinned_by: tuple[str, ...] | None = None  # None if Redis was not heard


def feature_name(feature: Manifest) -> str:
    return feature["spec"]["config"]["name"]


def keeper(home: str, feature: Manifest) -> str:
    """How the registry knows the resource. `home` is the uid of its namespace."""
    return f"{home}/{feature['metadata']['uid']}"


def abandoned(keepers: Mapping[str, str], home: str, features: Iterable[Manifest]) -> dict[str, str]:
    """Those that were released from this namespace, by none of its present `features`."""
    present = {keeper(home, feature) for feature in features}
    return {
        name: each for name, each in keepers.items() if each.startswith(f"{home}/") and each not in present
    }


def withdrawal_events(pins: Mapping[str, list[str]]) -> Iterator[Event]:
    """`pins` has the models that keep each deleted feature live."""
    if removed := [name for name, models in pins.items() if not models]:
        yield Event("Normal", "FeatureRemoved", f"Deleted, and no longer live: {_some(removed)}.")
    if kept := [name for name, models in pins.items() if models]:
        models = _some(set().union(*pins.values()))
        yield Event("Warning", "FeaturePinned", f"Deleted, but live while pinned by {models}: {_some(kept)}.")


def _some(names: Iterable[str]) -> str:
    first, *others = sorted(names)
    return first + (f" and {len(others):,} more" if others else "")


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
