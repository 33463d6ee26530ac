"""Devices, operating systems, platforms and positions."""

import re

from mirach_protocol.adapters.clauses import TRUE, all_of, any_of, between, known_and_none_of, none_of, one_of
from mirach_protocol.adapters.fields import Fields
from mirach_protocol.adapters.spellings import version_number
from mirach_protocol.errors import shown

PLATFORMS = ("facebook", "instagram", "messenger", "audience_network", "threads", "whatsapp")
_SYSTEM = re.compile(
    r"(ios|android|windows|windows phone)(?:_ver_([\d.]+)_(?:and_above|to_([\d.]+)))?", re.ASCII
)
_WIFI = 2  # as an OpenRTB connection type


def placement_clause(spec: Fields) -> str:
    if (carriers := spec.lowered("wireless_carrier")) and set(carriers) != {"wifi"}:
        raise spec.error("wireless_carrier", f"expected Wifi, got {shown(carriers)}")
    levels = spec.lowered("brand_safety_content_filter_levels")
    if not all(level.endswith("_relaxed") for level in levels):
        raise spec.error("brand_safety_content_filter_levels", "cannot honour a level other than RELAXED")
    systems = [_system(spec, text) for text in spec.lowered("user_os")]
    return all_of(
        one_of("device_platform", spec.lowered("device_platforms")),
        any_of(systems) if systems else TRUE,
        one_of("user_device", spec.lowered("user_device")),
        known_and_none_of("user_device", spec.lowered("excluded_user_device")),
        one_of("connection_type", [_WIFI] if carriers else []),
        one_of("platform", spec.lowered("publisher_platforms")),
        *(_positions(platform, spec.lowered(f"{platform}_positions")) for platform in PLATFORMS),
    )


def _system(spec: Fields, text: str) -> str:
    if not (match := _SYSTEM.fullmatch(text)):
        raise spec.error(
            "user_os", f"expected the likes of Android or iOS_ver_15.0_and_above, got {shown(text)}"
        )
    oldest, newest = (version_number(version or "") for version in match.groups()[1:])
    return all_of(one_of("os", [match[1]]), between("os_version", oldest, newest))


def _positions(platform: str, positions: list[str]) -> str:
    """They bind their own platform alone."""
    return any_of([f"exists(platform) and {none_of('platform', [platform])}", one_of("position", positions)])
