"""The shapes of ad, campaign and delivery records."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import msgspec

from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.scalars import to_choice
from mirach_protocol.schedules import Schedule
from mirach_protocol.shapes import to_shape

MAX_DEPTH = 64  # far short of where Python could no longer quote a value in an error
BID_TYPES = ("cpm", "cpc", "cpa")
_Id = int | str | float | None


class Record(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    id: int | str | float
    type: str | None = None
    version: _Id = None
    deleted: bool | None = None


class Delivery(Record):
    context: dict[str, Any] | None = None


class Targeted(Record):
    targeting: str | None = None
    paused: bool | None = None
    start: Any = None
    end: Any = None
    schedule: Schedule | None = None


class Campaign(Targeted):
    pacing: float | None = None


class Ad(Targeted):
    campaign_id: _Id = None
    advertiser_id: _Id = None
    labels: dict[str, Any] | None = None
    bid: float | None = None
    bid_type: str | None = None
    conversion_rate: float | None = None
    embedding: Any = None
    bias: float | None = None
    features: Any = None


SHAPES: dict[str, type[Record]] = {"ad": Ad, "campaign": Campaign, "delivery": Delivery}


def require_many(records: object, call: str) -> None:
    """A dict or text is iterable too, and each key or letter would be rejected as a record."""
    if isinstance(records, Mapping | str | bytes):
        raise TypeError(f"{call} takes an iterable of records; put a single record in a list")


def record_type(data: object) -> str:
    if type(data) is not dict and not isinstance(data, Mapping):
        raise InvalidInput(f"expected a record, as an object with fields; got {shown(data)}")
    named = data.get("type")
    if named is None:
        return "ad"
    return to_choice(named if isinstance(named, str) else shown(named), "type", SHAPES)


def parse_record(data: object) -> Record:
    return to_shape(data, SHAPES[record_type(data)])


def is_too_deep(parsed: object) -> bool:
    level: list[Any] = [parsed] if isinstance(parsed, dict | list) else []
    for _ in range(MAX_DEPTH):
        inner = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in inner if isinstance(each, dict | list)]
    return bool(level)
