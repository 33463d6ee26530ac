"""One record's plain fields, checked, as the tuple that `mirach_protocol.rows` lays out."""

from collections.abc import Mapping
from typing import Any

from mirach_protocol.errors import InvalidInput
from mirach_protocol.records import BID_TYPES, Ad, Campaign, Record, Targeted
from mirach_protocol.rows import DELETE, REJECT, STOP, UPSERT
from mirach_protocol.scalars import (
    ABSENT,
    EARLIEST_US,
    FLOAT32_MAX,
    LATEST_US,
    to_amount,
    to_choice,
    to_id,
    to_time_us,
)
from mirach_protocol.shapes import plain
from mirach_protocol.vectors import not_finite

PER_MILLE = 1000.0
EMPTY_TAILS = {"ad": (ABSENT, ABSENT, 0.0, False, 0.0), "campaign": (0.0,), "delivery": ()}


def common_head(record: Record) -> tuple:
    identity = to_id(record.id, "id"), to_id(record.version, "version")
    if record.deleted or not isinstance(record, Targeted):
        return *identity, DELETE if record.deleted else UPSERT, False, EARLIEST_US, LATEST_US
    if record.targeting is None:
        raise InvalidInput('targeting is required; write "true" to reach everyone')
    start_us = EARLIEST_US if record.start is None else to_time_us(plain(record.start), "start")
    end_us = LATEST_US if record.end is None else to_time_us(plain(record.end), "end")
    if end_us < start_us:
        raise InvalidInput("end: is before start")
    return *identity, UPSERT, record.paused is True, start_us, end_us


def ad_tail(ad: Ad) -> tuple:
    bid = 1.0 if ad.bid is None else to_amount(ad.bid, "bid")
    bid_type = "cpc" if ad.bid_type is None else to_choice(ad.bid_type, "bid_type", BID_TYPES)
    rate = None if ad.conversion_rate is None else to_amount(ad.conversion_rate, "conversion_rate", most=1)
    price = bid if bid_type == "cpm" else PER_MILLE * bid
    if bid_type == "cpa":
        if rate is None:
            raise InvalidInput("conversion_rate is required when bid_type is cpa")
        price *= rate
    bias = ad.bias or 0.0
    if not abs(bias) <= FLOAT32_MAX:
        raise InvalidInput(not_finite("bias"))
    owners = to_id(ad.campaign_id, "campaign_id"), to_id(ad.advertiser_id, "advertiser_id")
    return *owners, price, bid_type == "cpm", bias


def campaign_tail(campaign: Campaign) -> tuple:
    return (1.0 if campaign.pacing is None else to_amount(campaign.pacing, "pacing"),)


def rejected_head(data: Mapping[str, Any]) -> tuple | None:
    """What can be saved from an invalid record: its id, its version, and its wish to stop serving."""
    record_id, version = (_readable(data.get(field)) for field in ("id", "version"))
    if record_id == ABSENT:
        return None
    return record_id, version, STOP if says_stop(data) else REJECT, False, EARLIEST_US, LATEST_US


def says_stop(data: Mapping[str, Any]) -> bool:
    return any(_says_yes(value) for key, value in data.items() if str(key).lower() in ("paused", "deleted"))


def _readable(value: object) -> int:
    try:
        return to_id(plain(value), "")
    except InvalidInput:
        return ABSENT


def _says_yes(value: object) -> bool:
    value = plain(value)
    return value.strip().lower() in ("true", "yes", "1") if isinstance(value, str) else value == 1
