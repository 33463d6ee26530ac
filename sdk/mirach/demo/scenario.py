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
