"""Weekly schedules. One compiles to a targeting clause on the minute of the week in its time zone."""

import functools
import re
import zoneinfo
from datetime import timedelta

import msgspec

from mirach_protocol.errors import InvalidInput, shown, unknown
from mirach_protocol.limits import MAX_SCHEDULE_WINDOWS
from mirach_protocol.scalars import EPOCH, YEAR_1_S, YEAR_10000_S

CLOCK_PREFIX = "@"  # begins the name of a zone's clock; no declared name can
USER_ZONE = "user"
DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_MINUTES, _WEEK_MINUTES = 24 * 60, 7 * 24 * 60
_DAY_NUMBERS = {spelling: number for number, day in enumerate(DAYS) for spelling in (day, day[:3])}


class Window(msgspec.Struct, forbid_unknown_fields=True):
    days: list[str] | None = None
    start: str | None = None
    end: str | None = None


class Schedule(msgspec.Struct, forbid_unknown_fields=True):
    time_zone: str
    windows: list[Window]


def schedule_clause(schedule: Schedule) -> list:
    """The clause, in the compiled form of `targeting.program`."""
    is_users = schedule.time_zone.lower() == USER_ZONE
    zone = USER_ZONE if is_users else to_zone_name(schedule.time_zone, "schedule.time_zone")
    if not 1 <= len(schedule.windows) <= MAX_SCHEDULE_WINDOWS:
        raise InvalidInput(f"schedule.windows: expected 1 to {MAX_SCHEDULE_WINDOWS} windows")
    spans = set()
    for at, window in enumerate(schedule.windows):
        spans |= _spans(window, f"schedule.windows[{at}]")
    return [CLOCK_PREFIX + zone, False, *map(list, sorted(spans))]


def _spans(window: Window, place: str) -> set[tuple[int, int]]:
    start = 0 if window.start is None else _minute(window.start, f"{place}.start", _DAY_MINUTES - 1)
    end = _DAY_MINUTES if window.end is None else _minute(window.end, f"{place}.end", _DAY_MINUTES)
    if start == end:
        raise InvalidInput(f"{place}: start equals end; leave both out for the whole day")
    spans = set()
    for day in DAYS if window.days is None else window.days:
        if day.lower() not in _DAY_NUMBERS:
            raise InvalidInput(f"{place}.days: {unknown('day', day, _DAY_NUMBERS)}")
        first = _DAY_NUMBERS[day.lower()] * _DAY_MINUTES + start
        last = first + (end - start - 1) % _DAY_MINUTES
        spans.add((first, min(last, _WEEK_MINUTES - 1)))
        if last >= _WEEK_MINUTES:
            spans.add((0, last - _WEEK_MINUTES))
    return spans


def _minute(text: str, place: str, latest: int) -> int:
    match = re.fullmatch(r"(\d\d?):([0-5]\d)(:00)?", text.strip(), re.ASCII)
    if not match or (minute := int(match[1]) * 60 + int(match[2])) > latest:
        raise InvalidInput(f"{place}: expected a 24-hour time such as '09:30', got {shown(text)}")
    return minute


def to_zone_name(name: str, place: str) -> str:
    zones = _zones_by_folded_name()
    if name.lower() not in zones:
        raise InvalidInput(f"{place}: {unknown('IANA time zone', name, zones.values())}")
    return zones[name.lower()]


@functools.cache
def _zones_by_folded_name() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones() - {"localtime"}}


_zone = functools.cache(zoneinfo.ZoneInfo)  # its own cache holds only eight


def minute_of_week(time_us: int, zone: str) -> int:
    """On the zone's wall clock, from Monday 00:00."""
    two_weeks_us = 14 * 86_400 * 10**6
    first_us, last_us = YEAR_1_S * 10**6, YEAR_10000_S * 10**6
    # A zone's offset could carry the calendar's first or last day out of datetime's range.
    time_us += two_weeks_us * ((time_us < first_us + two_weeks_us) - (time_us > last_us - two_weeks_us))
    local = (EPOCH + timedelta(microseconds=time_us)).astimezone(_zone(zone))
    return local.weekday() * _DAY_MINUTES + local.hour * 60 + local.minute


def minute_text(minute: int) -> str:
    day, of_day = divmod(minute % _WEEK_MINUTES, _DAY_MINUTES)
    return f"{DAYS[day][:3].title()} {of_day // 60:02}:{of_day % 60:02}"
