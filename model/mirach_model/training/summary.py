"""How the logs were understood, said before training so that a misreading costs no time."""

from collections.abc import Iterator

import numpy as np

from mirach_features.definition.config import fields_of
from mirach_model.data.dataset import Dataset
from mirach_model.data.examples import TRAIN, VALIDATION
from mirach_model.data.logs import naming


def summary(data: Dataset) -> Iterator[str]:
    events, examples = data.events, data.examples
    trained, validated = (np.sum(examples.clicked & (examples.parts == part)) for part in (TRAIN, VALIDATION))
    yield (
        f"{len(events.ads):,} events of {len(events.users):,} users, on {len(data.catalogue) - 1:,} ads:"
        f" {trained:,} clicks to train on, and {validated:,} to validate and calibrate on."
    )
    if events.other_actions:
        yield f"Engagements that join a history but are not clicks: {_listed(events.other_actions)}."
    if not data.has_impressions:
        yield (
            "The log has no impressions, so p will be the chance that an ad is the user's next click, and"
            " not a click rate. It cannot be compared with cpm bids or a floor."
        )
    fields = [f"{field.name} ({field.kind})" for field in data.ad_inputs.fields]
    bare = sum(not data.ad_features[row] for row in np.flatnonzero(data.exposures).tolist())
    if not fields:
        yield "No ad has features, so a new ad will get the same vector as every other new one."
    else:
        yield f"Ad features: {_listed(fields)}." + f" {bare:,} ads in the log have none." * bool(bare)
    read = sorted(fields_of(data.user_inputs.configs))
    if cohort := {f"{name} ({kind})" for source, kind, name in read if source != "event"}:
        yield f"User features: {_listed(sorted(cohort))}."
    yield from (f"Warning: {doubt}" for doubt in data.doubts)
    yield f"Delivery context: {_listed(data.delivery.names)}."
    used = {events.table.find(name) for source, _, name in read if source != "profile"}
    used |= {events.teacher_column, *map(events.table.find, naming(data.recipe)[:3])}
    if unused := [name for name in events.table.data.column_names if name not in used]:
        yield f"Columns not used: {_listed(unused)}. If a request carries one, name it with --request-field."


def _listed(names: list[str]) -> str:
    return ", ".join(name[:60] for name in names[:20]) + f" and {len(names) - 20:,} more" * (len(names) > 20)
