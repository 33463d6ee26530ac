"""The choices that training takes, with their defaults and bounds. A bundle keeps them, for evaluation."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

MAX_INTERESTS = 13  # which leaves three of a request's 16 experts for the other towers
_HeldOut = Annotated[float, Meta(ge=0, le=0.4)]
_Share = Annotated[float, Meta(ge=0, le=0.9)]
_Weight = Annotated[float, Meta(ge=0, le=100)]


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How logs become examples. A column that is None is optional, and found by its usual names."""

    user_column: str = "user"
    time_column: str = "time"
    id_column: str = "id"
    time_zone: str | None = None
    ad_column: str = "ad"
    action_column: str | None = None
    click_column: str | None = None
    surface_column: str | None = None
    teacher_column: str | None = None
    clicks: tuple[str, ...] = ("click",)
    impressions: tuple[str, ...] = ("impression",)
    request_fields: tuple[str, ...] = ()
    history: Annotated[int, Meta(ge=1, le=256)] = 32
    text_encoder: str | None = None
    split: Literal["time", "last"] = "time"
    validation_share: _HeldOut = 0.05
    test_share: _HeldOut = 0.05
    repeats: bool = True  # whether a user may click an ad again


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The network's size, and how it is fitted."""

    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    dim: Annotated[int, Meta(ge=2, le=1024)] = 64
    hidden: Annotated[int, Meta(ge=1, le=4096)] = 256
    interests: Annotated[int, Meta(ge=1, le=MAX_INTERESTS)] = 4
    gated: bool = True
    epochs: Annotated[int, Meta(ge=1, le=10_000)] = 20
    patience: Annotated[int, Meta(ge=1)] = 2
    batch: Annotated[int, Meta(ge=1, le=1 << 16)] = 512
    negatives: Annotated[int, Meta(ge=1, le=1 << 16)] = 256
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 0.005
    weight_decay: _Weight = 0.1
    dropout: _Share = 0.2
    id_dropout: _Share = 0.1
    balance: _Weight = 0.05
    distillation: Annotated[float, Meta(ge=0, le=1)] = 0.5
