"""The minute of the week in each time zone that a schedule uses, as more facts about the user."""

import functools

import msgspec

from mirach_protocol.schedules import CLOCK_PREFIX, USER_ZONE, minute_of_week


def with_clocks(facts: bytes, clocks: tuple[str, ...], now_us: int, user_zone: str | None) -> bytes:
    """Without the user's zone its clock is missing, so ads that are scheduled by it do not serve."""
    readings = _readings(clocks, now_us // 1_000_000)
    if user_zone and CLOCK_PREFIX + USER_ZONE in clocks:
        readings = readings | {CLOCK_PREFIX + USER_ZONE: minute_of_week(now_us, user_zone)}
    return msgspec.msgpack.encode(msgspec.msgpack.decode(facts, type=dict[str, msgspec.Raw]) | readings)


@functools.lru_cache(maxsize=8)
def _readings(clocks: tuple[str, ...], now_s: int) -> dict[str, int]:
    zones = {clock: clock.removeprefix(CLOCK_PREFIX) for clock in clocks}
    return {
        clock: minute_of_week(now_s * 1_000_000, zone) for clock, zone in zones.items() if zone != USER_ZONE
    }
