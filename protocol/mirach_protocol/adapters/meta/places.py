"""`geo_locations` and `excluded_geo_locations`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from mirach_protocol.adapters import postcodes, spellings
from mirach_protocol.adapters.clauses import FALSE, TRUE, all_of, any_of, known_and_none_of, one_of
from mirach_protocol.adapters.fields import Fields
from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.shapes import to_shape

_UNITS = {"mile": "mi", "miles": "mi", "mi": "mi", "kilometer": "km", "kilometers": "km", "km": "km"}
# What the API adds to a place when a spec is read back.
_ABOUT_PLACES = (
    "key name country region region_id primary_city primary_city_id address_string market_type custom_type"
    " latitude longitude distance_unit"
)


class Gazetteer(NamedTuple):
    """By Meta's keys: ISO 3166-2 codes, and latitudes and longitudes."""

    regions: Mapping[str, str]
    cities: Mapping[str, tuple[float, float]]


def included(geo: Fields, gazetteer: Gazetteer) -> str:
    kinds = geo.lowered("location_types")
    if kinds and not {"home", "recent"} <= set(kinds):
        raise geo.error("location_types", "cannot tell residents from visitors; list both home and recent")
    listed, circles, everywhere = _places(geo, gazetteer)
    if not (listed or circles or everywhere):
        raise geo.error("", "lists no place")
    return TRUE if everywhere else any_of([*(one_of(*item) for item in listed.items()), *circles])


def excluded(geo: Fields, gazetteer: Gazetteer) -> str:
    """A user whose place is unknown may be in an excluded one."""
    listed, circles, everywhere = _places(geo, gazetteer)
    if "zip" in listed:
        listed["zip"] = postcodes.with_doubtful(listed["zip"])
    return all_of(
        FALSE if everywhere else TRUE,
        *(known_and_none_of(*item) for item in listed.items()),
        f"exists(location) and not {any_of(circles)}" if circles else TRUE,
    )


def _places(geo: Fields, gazetteer: Gazetteer) -> tuple[dict[str, list[str]], list[str], bool]:
    listed, circles = defaultdict(list), []
    for code in geo.texts("countries"):
        listed["country"].append(spellings.country_code(code, geo, "countries"))
    groups = geo.lowered("country_groups")
    for group in groups:
        if group == "eea":
            listed["country"] += spellings.EEA
        elif group != "worldwide":
            raise geo.error(
                "country_groups", f"the members of {shown(group)} are unknown; list them in countries"
            )
    for region in geo.children("regions", key="key"):
        if code := _looked_up(gazetteer.regions, key := _key(region), str):
            listed["region"].append(code.upper())
        else:
            listed["region_key"].append(key)
    for market in geo.children("geo_markets", key="key"):
        listed["market_key"].append(_key(market))
    for area in geo.children("zips", key="key"):
        country, colon, code = _key(area).partition(":")
        if not colon:
            raise area.error(
                "key", f"expected a country and a postcode, such as 'US:94304', got {shown(country)}"
            )
        listed["zip"].append(postcodes.listed_code(spellings.country_code(country, area, "key"), code))
    for city in geo.children("cities", key="key"):
        if city.amount("radius"):
            centre = _looked_up(gazetteer.cities, city.text("key") or "", tuple[float, float])
            circles.append(_circle(city, centre))
        else:
            listed["city_key"].append(_key(city))
    for name in ("custom_locations", "places"):
        circles += [_circle(place, None) for place in geo.children(name)]
    geo.refuse_unread("location_types")
    return listed, circles, "worldwide" in groups


def _looked_up(table: Mapping[str, object], key: str, shape: Any) -> Any:
    if not isinstance(table, Mapping):
        raise InvalidInput(f"regions and cities map Meta's keys to places; got {shown(table)}")
    try:
        return to_shape(table[key], shape) if key in table else None
    except InvalidInput as error:
        raise InvalidInput(f"the place given for {shown(key)}: {error}") from None


def _key(place: Fields) -> str:
    place.refuse_unread(_ABOUT_PLACES)
    return place.required("key")


def _circle(place: Fields, centre: tuple[float, float] | None) -> str:
    lat, lon = centre or (place.number("latitude"), place.number("longitude"))
    if lat is None or lon is None:
        raise place.error("", "a radius needs a centre; give latitude and longitude, or a city's in cities")
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise place.error("", "a latitude is within ±90, and a longitude within ±180")
    if not (radius := place.amount("radius")):
        raise place.error("radius", "is required, and must be above 0")
    unit = (place.text("distance_unit") or "mile").lower()
    if unit not in _UNITS:
        raise place.error("distance_unit", f"expected mile or kilometer, got {shown(unit)}")
    place.refuse_unread(_ABOUT_PLACES)
    return f"location within [{_decimal(lat)}, {_decimal(lon)}, {_decimal(radius)}{_UNITS[unit]}]"


def _decimal(number: float) -> str:
    return f"{number:.9f}".rstrip("0").rstrip(".")
