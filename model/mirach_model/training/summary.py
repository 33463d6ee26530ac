"""How the logs were understood, said before training so that a misreading costs no time."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from mirach_features.definition.config import fields_of
from mirach_features.kernel.words import NEVER
from mirach_features.offline import columns
from mirach_features.offline.tables import Table
from mirach_model.data.dataset import Dataset
from mirach_model.data.events import ROUNDED_ID
from mirach_model.data.examples import TRAIN, VALIDATION
from mirach_model.data.logs import naming
from mirach_model.data.outcomes import yes_or_no_columns

_FEW_CLICKS = 100


def summary(data: Dataset) -> Iterator[str]:
    events, examples = data.events, data.examples
    trained, validated = (np.sum(examples.clicked & (examples.parts == part)) for part in (TRAIN, VALIDATION))
    yield (
        f"{len(events.ads):,} events of {len(events.users):,} users, on {len(data.catalogue) - 1:,} ads:"
        f" {trained:,} clicks to train on, and {validated:,} to validate and calibrate on."
    )
    yield (
        f"Clicks are read from {events.outcome_column}." if events.outcome_column else "Each row is a click."
    )
    if events.other_actions:
        hint = " If one is an impression, name it with --impression." * (not data.has_impressions)
        yield f"Engagements that join a history but are not clicks: {_listed(events.other_actions)}.{hint}"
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
    yield from (f"Warning: {doubt}" for doubt in (*data.doubts, *_doubts(data, validated)))
    yield f"Delivery context: {_listed(data.delivery.names)}."
    used = {events.table.find(name) for source, _, name in read if source != "profile"}
    used |= {events.teacher_column, *map(events.table.find, naming(data.recipe)[:3])}
    if unused := [name for name in events.table.data.column_names if name not in used]:
        yield f"Columns not used: {_listed(unused)}. If a request carries one, name it with --request-field."


def _doubts(data: Dataset, validated: int) -> Iterator[str]:
    """What would train without an error, and give a worse model than the logs could."""
    events, rows = data.events, data.examples.rows
    if not events.outcome_column and (answers := yes_or_no_columns(events.table, data.recipe)):
        yield f"if one of these says which rows were clicks, give it as --click-column: {_listed(answers)}."
    if rounded := next(filter(ROUNDED_ID.fullmatch, filter(None, events.users)), None):
        yield f"a spreadsheet seems to have rounded users' ids, such as {rounded}, which merges users."
    if data.profiles and not _meets_profiles(data, data.profiles):
        yield f"{data.profiles.name} has no user of the events from before their time, so it teaches nothing."
    if any(data.ad_features) and not any(compress(data.ad_features, data.exposures)):
        yield "no ad that has features is in the events; do both files use the same ids?"
    sample = rows[:: len(rows) // 10_000 + 1]
    if np.isnan(data.delivery.at(events.ads[sample], events.times_us[sample])).all():
        yield "the delivery log has no ad of the events from before their time, so it teaches nothing."
    if validated < _FEW_CLICKS:
        yield (
            f"with so few clicks to calibrate on, p is good only to ±{2 * validated**-0.5:.0%};"
            " a longer log or a larger --validation-share narrows that."
        )


def _meets_profiles(data: Dataset, profiles: Table) -> bool:
    events, names = data.events, naming(data.recipe)
    latest_us = np.full(len(events.users), NEVER)
    np.maximum.at(latest_us, events.owners[data.examples.rows], events.times_us[data.examples.rows])
    by_user = dict(zip(events.users, latest_us.tolist(), strict=True))
    users, owners = columns.users(profiles, profiles.require(names.user), may_be_empty=False)
    starts_us = names.times_us(profiles) if profiles.find(names.time) else NEVER + 1
    return bool((np.array([by_user.get(user, NEVER) for user in users])[owners] > starts_us).any())


def _listed(names: list[str]) -> str:
    return ", ".join(name[:60] for name in names[:20]) + f" and {len(names) - 20:,} more" * (len(names) > 20)
