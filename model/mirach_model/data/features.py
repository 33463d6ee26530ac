"""The user features that a log's columns suggest, and their values at each example's time."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mirach_features import Config, category_of, event, events, feature, profile, request
from mirach_features.definition.config import fields_of
from mirach_features.definition.feature import Definition, config_of
from mirach_features.kernel.words import MISSING
from mirach_features.offline import columns
from mirach_features.offline.backfill import Backfill
from mirach_features.offline.tables import Table
from mirach_model.data.events import Events
from mirach_model.data.logs import field_columns, naming
from mirach_model.inputs.fields import infer_fields
from mirach_model.inputs.users import RECENT_ADS, RECENT_AGES, SURFACE_ADS
from mirach_model.settings import Recipe
from mirach_protocol.errors import InvalidInput

GENERATED = "model."  # starts the name of every feature that is made here
_SURFACES = 4  # the commonest have a history each, and the others share one
_LONG_HISTORY = 128  # over all surfaces


def user_features(
    log: Events, profiles: Table | None, recipe: Recipe, own: Sequence[Definition], doubts: list[str]
) -> list[Config]:
    """A team's own features take the place of those made from the profiles' columns."""
    engaged, ad = events.where(log.engaged), event.category(log.ad_column)
    made = [
        feature(RECENT_ADS, engaged.last(recipe.history, ad)),
        feature(RECENT_AGES, engaged.last(recipe.history, event.age)),
    ]
    histories = [engaged]
    if log.surface_column:
        names, indices = columns.converted(log.table, log.surface_column, lambda value: value)
        counts = np.bincount(indices[log.is_engagement], minlength=len(names))
        ranked = [names[at] for at in np.argsort(-counts, kind="stable") if counts[at]]
        common = [name for name in ranked if category_of(name) != MISSING][:_SURFACES]
        surface = event.category(log.surface_column)
        histories = [engaged.where(surface == name) for name in common] or histories
        if common and len(ranked) > len(common):
            histories.append(engaged.where(~surface.is_in(common)))
    length = max(_LONG_HISTORY // len(histories), recipe.history)
    made += [feature(f"{SURFACE_ADS}{at}", each.last(length, ad)) for at, each in enumerate(histories)]

    asked = [log.table.require(name) for name in recipe.request_fields] + [log.surface_column or ""]
    kinds = {name: _kind(log.table, name, doubts) for name in asked if name and name != log.surface_column}
    values = {name: getattr(request, kinds.get(name, "category"))(name) for name in asked if name}
    facts = field_columns(profiles, recipe.user_column, recipe.time_column, "clear") if profiles else []
    for name in () if own else facts:
        kind = kinds.get(name) or _kind(profiles, name, doubts)  # type: ignore[arg-type]
        values[name] = getattr(request, kind)(name).otherwise(getattr(profile, kind)(name))
    for at, (name, value) in enumerate(sorted(values.items())):
        made.append(feature(f"{GENERATED}cohort.{at}.{re.sub(r'[^A-Za-z0-9]+', '_', name)[:100]}", value))
    given = [config_of(each) for each in own]
    if taken := [config.name for config in given if config.name.startswith(GENERATED)]:
        raise InvalidInput(f"feature {taken[0]}: names that start with {GENERATED!r} are the model's own")
    return [*map(config_of, made), *given]


def backfill(
    configs: Sequence[Config], log: Events, profiles: Table | None, recipe: Recipe, rows: np.ndarray
) -> Backfill:
    """Each of `rows` stands for the request that led to it."""
    table = log.table
    requests = {
        table.require(name): table.data[table.require(name)].take(rows) for name in naming(recipe)[:2]
    }
    read = fields_of(configs)
    stored = {name for source, _, name in read if source == "profile"}
    asked = {log.surface_column, *map(table.find, recipe.request_fields)}
    for name in sorted({name for source, _, name in read if source == "request"}):
        if name in stored and not (table.find(name) and table.find(name) in asked):
            requests[name] = pa.nulls(len(rows))
        elif (column := table.require(name)) in (log.ad_column, log.outcome_column, log.teacher_column):
            raise InvalidInput(
                f"{table.name}: {column!r} is not known before a request, so it cannot be a field"
            )
        else:
            requests[column] = table.data[column].take(rows)
    history = Table(table, "events")
    if log.is_anonymous.any():
        history.data = table.data.filter(~log.is_anonymous)
    job = Backfill(configs, requests, history, profiles, naming(recipe))
    for fault in job.texts_in_numbers():
        raise InvalidInput(fault)
    return job


def _kind(table: Table, name: str, doubts: list[str]) -> str:
    distinct, _ = columns.converted(table, name, lambda value: {name: value if value == value else None})
    return "number" if [field.kind for field in infer_fields(distinct, doubts)] == ["number"] else "category"
