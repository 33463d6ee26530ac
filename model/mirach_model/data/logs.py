"""What a model is made from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mirach_features.definition.feature import Definition
from mirach_features.offline.logs import Naming
from mirach_features.offline.tables import Source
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
