"""What a model is made from, and how the logs are read. A bundle keeps its recipe, for evaluation."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec

from mirach_features.definition.feature import Definition
from mirach_features.offline.logs import Naming
from mirach_features.offline.tables import Source
from mirach_model.inputs.fields import Features

_Share = Annotated[float, msgspec.Meta(ge=0, le=0.4)]


class Logs(NamedTuple):
    events: Source
    ads: Mapping[int, Features] = {}  # each ad's `features`, by id
    profiles: Source | None = None
    delivery: Source | None = None
    features: Sequence[Definition] = ()  # for the cohort tower, beside those made from the columns


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A column that is None is looked for under its usual names, and need not be there."""

    naming: Naming = Naming()
    ad_column: str = "ad"
    action_column: str | None = None
    click_column: str | None = None
    surface_column: str | None = None
    teacher_column: str | None = None
    clicks: tuple[str, ...] = ("click",)
    impressions: tuple[str, ...] = ("impression",)
    request_fields: tuple[str, ...] = ()
    history: Annotated[int, msgspec.Meta(ge=1, le=256)] = 32
    text_encoder: str | None = None
    split: Literal["time", "last"] = "time"
    validation_share: _Share = 0.05
    test_share: _Share = 0.05
    repeats: bool = True  # whether a user may click an ad again
