"""What a bid request says of the user, the device and the page, as attributes."""

from typing import Any

from mirach_protocol.adapters import postcodes, spellings
from mirach_protocol.adapters.fields import Fields
from mirach_protocol.adapters.openrtb.categories import categories

_PLATFORM_BY_DEVICE_TYPE = {1: "mobile", 4: "mobile", 5: "mobile", 2: "desktop"} | dict.fromkeys(
    (3, 6, 7), "connected_tv"
)
_GENDERS = {"m": "m", "male": "m", "f": "f", "female": "f", "o": "o", "other": "o"}
_NO_COUNTRY = ("", "ZZ", "ZZZ", "XX", "XXX", "UNKNOWN")


def request_facts(bid: Fields, year: int) -> dict[str, Any]:
    return _held(_place(bid) | _device(bid.child("device")) | _user(bid.child("user"), year) | _page(bid))


def impression_facts(imp: Fields) -> dict[str, Any]:
    flags = {"interstitial": int(imp.flag("instl") or 0), "rewarded": int(imp.flag("rwdd") or 0)}
    return _held({"placement": imp.text("tagid"), **flags})


def country_of(geo: Fields) -> str | None:
    code = (geo.text("country") or "").upper()
    return None if code in _NO_COUNTRY else spellings.country_code(code, geo, "country")


def time_zone_of(bid: Fields) -> str | None:
    """IANA has a zone for each whole hour's offset, with the sign turned round."""
    minutes = _geo(bid).integer("utcoffset")
    if minutes is None or minutes % 60 or not -12 <= minutes // 60 <= 14:
        return None
    return f"Etc/GMT{-minutes // 60:+d}"


def _geo(bid: Fields) -> Fields:
    """Where the device is now, or failing that, the user's home."""
    here, home = bid.child("device").child("geo"), bid.child("user").child("geo")
    return (
        here if any(name in here for name in ("country", "lat", "region", "metro", "city", "zip")) else home
    )


def _place(bid: Fields) -> dict[str, Any]:
    geo, country = _geo(bid), country_of(_geo(bid))
    facts: dict[str, Any] = {"country": country, "metro": geo.text("metro"), "city": geo.lowered("city")}
    if country and (region := geo.text("region")):
        facts["region"] = spellings.region_code(country, region)
    if country and (code := geo.text("zip")):
        facts["zip"] = postcodes.user_codes(country, code, geo.is_number("zip"))
    lat, lon = geo.number("lat"), geo.number("lon")
    if lat is not None and lon is not None and (lat or lon):  # 0, 0 is how some senders say unknown
        if abs(lat) > 90 or abs(lon) > 180:
            raise geo.error("", "a latitude is within ±90, and a longitude within ±180")
        facts["location"] = {"lat": lat, "lon": lon}
    return facts


def _device(device: Fields) -> dict[str, Any]:
    kind = device.integer("devicetype")
    return {
        "device_type": kind,
        "device_platform": _PLATFORM_BY_DEVICE_TYPE.get(kind or 0),
        "connection_type": device.integer("connectiontype"),
        "os": device.lowered("os"),
        "os_version": spellings.version_number(device.text("osv") or ""),
        "language": spellings.languages_and_families(device),
    }


def _user(user: Fields, year: int) -> dict[str, Any]:
    born, segments = user.integer("yob") or 0, []
    for provider in user.children("data"):
        source = provider.text("id") or provider.text("name")
        if source and "segment" not in provider:
            segments.append(source)  # as in the specification's example, which lists segments directly
        for segment in provider.children("segment", key="id"):
            if name := segment.text("id") or segment.text("name"):
                names = [name, f"{name}={value}"] if (value := segment.text("value")) else [name]
                segments += names + [f"{source}:{one}" for one in names if source]
    return {
        # The birthday may be still to come, and too young is the safer mistake.
        "age": max(year - born - 1, 0) if 1900 <= born <= year else None,
        "gender": _GENDERS.get((user.text("gender") or "").lower()),
        "segment": segments,
    }


def _page(bid: Fields) -> dict[str, Any]:
    site, app = bid.child("site"), bid.child("app")
    hosts = [spellings.domain(site.text(name) or "") for name in ("domain", "page")]
    channels = [site, app, bid.child("dooh")]
    described = [*channels, *(channel.child("content") for channel in channels)]
    kinds = ("cat", "sectioncat", "pagecat")
    return {
        "site": [suffix for host in hosts if host for suffix in spellings.suffixes(host)],
        "app": spellings.app_ids(app, "bundle"),
        "publisher": [name for channel in channels if (name := channel.child("publisher").text("id"))],
        "content_category": [
            code for one in described for kind in kinds if kind in one for code in categories(one, kind)
        ],
        "keyword": [word for one in described for word in one.lowered("keywords") + one.lowered("kwarray")],
    }


def _held(facts: dict[str, Any]) -> dict[str, Any]:
    held = {name: values for name, values in facts.items() if values not in (None, [])}
    return {name: list(dict.fromkeys(one)) if isinstance(one, list) else one for name, one in held.items()}
