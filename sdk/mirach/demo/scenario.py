from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

Json = dict[str, Any]


class Scenario(NamedTuple):
    summary: str
    dim: int
    attributes: dict[str, str]
    labels: dict[str, str]
    ad_ids: Iterable[int]
    record: Callable[[int], Json]  # by ad id
    title: Callable[[int], str]
    shown: list[Json]  # requests to print
    timed: list[Json]


class Story(NamedTuple):
    """Logs to train a model on, and whom to ask it about."""

    summary: str
    events: Json  # columns
    profiles: Json
    ads: dict[int, Json]  # features by id
    title: Callable[[int], str]
    users: dict[int, Json]  # profiles by id
    first_click: int  # of a new user
    recipe: Json
    settings: Json
