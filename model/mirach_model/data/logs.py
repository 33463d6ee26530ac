"""What a model is made from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from mirach_features.definition.feature import Definition
from mirach_features.offline.logs import Naming
from mirach_features.offline.tables import Source, Table
from mirach_model.inputs.fields import Features
from mirach_model.settings import Recipe


class Logs(NamedTuple):
    events: Source
    ads: Mapping[int, Features] = {}  # each ad's `features`, by id
    profiles: Source | None = None
    delivery: Source | None = None
    features: Sequence[Definition] = ()  # for the cohort tower, in place of the profiles' columns


def naming(recipe: Recipe) -> Naming:
    return Naming(recipe.user_column, recipe.time_column, recipe.id_column, recipe.time_zone)


def side_table(source: Source, role: str, spellings: Mapping[str, Sequence[str]]) -> Table:
    """Options rename the event log's columns. Another table may follow them, or keep the usual names."""
    table = Table(source, role)
    for name, usual in spellings.items():
        if found := next(filter(None, map(table.find, (name, *usual))), None):
            table.data = table.data.rename_columns({found: table.find(name) or name})
    return table


def field_columns(table: Table, *others: str) -> list[str]:
    """Those that a record could hold as fields, but for `others` and a data frame's index."""
    taken = set(map(table.find, others))
    unfit = (pa.types.is_nested, pa.types.is_temporal, pa.types.is_binary, pa.types.is_large_binary)
    return [
        column.name
        for column in table.data.schema
        if column.name not in taken
        and not column.name.startswith(("unnamed ", "__index_level_"))
        and not any(test(column.type) for test in unfit)
    ]
