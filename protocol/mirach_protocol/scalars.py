"""Ids, amounts, choices and times, as records and requests spell them."""

import re
import sys
from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta

from mirach_protocol.errors import InvalidInput, shown, unknown
from mirach_protocol.limits import MAX_ID

ABSENT = -1  # in place of an optional id or version
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EARLIEST_US, LATEST_US = -(2**62), 2**62
FLOAT32_MAX = 3.4028235677973362e38  # the largest number that rounds to a finite float32

YEAR_1_S, YEAR_10000_S = -62_135_596_800, 253_402_300_800
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[+-]\d\d(:?\d\d)?)", re.ASCII)
_DATE_DIGITS = re.compile(r"(20|99)\d\d(0[1-9]|1[0-2])[0-3]\d")  # as seconds, these would be in the 1970s
_SECONDS = re.compile(r"\d{9,18}(\.\d+)?", re.ASCII)  # fewer digits would be a date such as 20270102


def to_id(value: object, place: str) -> int:
    if type(value) is int and 0 <= value <= MAX_ID:
        return value
    if value is None:
        return ABSENT
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 40:
        return to_id(int(value), place)
    if isinstance(value, float) and value.is_integer() and 0 <= value < 2**53:  # so nothing was rounded
        return int(value)
    raise InvalidInput(f"{place}: expected a whole number from 0 to 2^63-1, got {shown(value)}")


def to_amount(value: float, place: str, most: float = FLOAT32_MAX) -> float:
    if not 0 <= value <= most:
        bound = "that is finite and not negative" if most >= FLOAT32_MAX else f"from 0 to {most:g}"
        raise InvalidInput(f"{place}: expected a number {bound}, got {shown(value)}")
    return value + 0.0  # turns -0.0 into 0.0


def to_floor(value: float) -> float:
    return to_amount(value, "floor", most=sys.float_info.max)


def to_choice(value: str, place: str, choices: Collection[str]) -> str:
    if value in choices:
        return value
    if (folded := value.strip().lower()) in choices:
        return folded
    raise InvalidInput(f"{place}: {unknown('value', value, choices)} (one of {', '.join(choices)})")


def to_time_us(value: object, place: str) -> int:
    """Microseconds since 1970, from RFC 3339 text, Unix seconds or an aware datetime."""
    if isinstance(value, str):
        text = value.strip().upper()
        if _SECONDS.fullmatch(text):
            return to_time_us(float(text), place)
        if _RFC_3339.fullmatch(text):
            try:
                return to_time_us(datetime.fromisoformat(text), place)
            except ValueError as error:
                raise InvalidInput(f"{place}: {shown(value)} is not a time: {error}") from None
    elif isinstance(value, datetime) and value.utcoffset() is not None:
        return (value - EPOCH) // timedelta(microseconds=1)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        if isinstance(value, int) and 0 < value < 10**8 and _DATE_DIGITS.fullmatch(str(value)):
            raise InvalidInput(f"{place}: {value} looks like a date; write it as '2027-01-02T00:00:00Z'")
        if not YEAR_1_S <= value < YEAR_10000_S:
            raise InvalidInput(f"{place}: {shown(value)} is outside the years 1 to 9999; use seconds, not ms")
        return round(value * 1_000_000)
    raise InvalidInput(
        f"{place}: expected a time with an offset, such as '2027-01-02T10:00:00Z', or Unix seconds;"
        f" got {shown(str(value) if isinstance(value, date) else value)}"
    )


def to_datetime(time_us: int) -> datetime:
    """The nearest one within the calendar."""
    return EPOCH + timedelta(microseconds=min(max(time_us, YEAR_1_S * 10**6), YEAR_10000_S * 10**6 - 1))


def time_text(time_us: int) -> str:
    return to_datetime(time_us).isoformat().replace("+00:00", "Z")
