"""A targeting spec's expression reaches the users whom the spec means, and no others."""

import re

import pytest

from mirach.adapters import from_meta

PLACES = {"regions": {"3847": "us-ca"}, "cities": {"42": (37.44, -122.14)}}
HOSTILE = "1'] or true or interest in ['\\"


def north(km):
    return {"location": {"lat": 37.44 + km / 111.2, "lon": -122.14}}


def circle(**fields):
    return {"custom_locations": [{"latitude": "37.44", "longitude": -122.14, **fields}]}


# A spec, the users it reaches, and those it does not. They are 30 years old unless they say.
CASES = {
    "adults by default": ({}, [{"age": 18}, {"age": 99}], [{"age": 17}, {"age": None}]),
    "ages": ({"age_min": "21", "age_max": 64}, [{"age": 21}, {"age": 64}], [{"age": 20}, {"age": 65}]),
    "65 and over": ({"age_min": 65, "age_max": 65}, [{"age": 65}, {"age": 90}], [{"age": 64}]),
    "age range": ({"age_max": 65, "age_range": [25, 40]}, [{}], [{"age": 24}, {"age": 41}]),
    "one gender": ({"genders": 2}, [{"gender": "f"}], [{"gender": "m"}, {}]),
    "all genders": ({"genders": [1, 2]}, [{"gender": "o"}, {}], []),
    "places are ORed": (
        {
            "geo_locations": {
                "countries": ["ca"],
                "regions": [{"key": 3847}, {"key": "9", "name": "X"}],
                "cities": [{"key": 7}],
                "zips": [{"key": "US:02134"}],
                "geo_markets": ["DMA:501"],
                "location_types": ["home", "recent"],
            }
        },
        [
            {"country": "CA"},
            {"region": "US-CA"},
            {"region_key": 9},
            {"city_key": 7},
            {"zip": "US:02134"},
            {"market_key": "DMA:501"},
        ],
        [{"country": "US"}, {}],
    ),
    "a group": ({"geo_locations": {"country_groups": ["eea"]}}, [{"country": "NO"}], [{"country": "CH"}]),
    "miles by default": ({"geo_locations": circle(radius=10)}, [north(16)], [north(16.2), {}]),
    "a city's radius": (
        {"geo_locations": {"cities": [{"key": "42", "radius": 17, "distance_unit": "kilometer"}]}},
        [north(16.9)],
        [north(17.1)],
    ),
    "excluded countries": (
        {"geo_locations": {"country_groups": "worldwide"}, "excluded_geo_locations": {"countries": "CA"}},
        [{"country": "US"}],
        [{"country": "CA"}, {}],
    ),
    "excluded circle": ({"excluded_geo_locations": circle(radius=1)}, [north(2)], [north(1), {}]),
    "flexible spec": (
        {
            "flexible_spec": [
                {"interests": [{"id": 1, "name": "Golf"}, 2], "behaviors": [{"id": "3"}]},
                {"life_events": [4]},
            ]
        },
        [{"interest": 2, "life_event": 4}, {"behavior": 3, "life_event": 4}],
        [{"interest": 1, "behavior": 3}, {"life_event": 4}],
    ),
    "25 groups": (
        {"flexible_spec": [{"interests": [at], "industries": [at]} for at in range(25)]},
        [{"interest": list(range(10)), "industry": list(range(10, 25))}],
        [{"interest": list(range(24))}],
    ),
    "exclusions": (
        {"exclusions": {"interests": [1], "income": [{"id": 2}]}},
        [{}, {"interest": 2}],
        [{"interest": [1, 5]}, {"income": 2}],
    ),
    "audiences": (
        {"custom_audiences": [{"id": 23851234567890123}], "excluded_custom_audiences": [{"id": 2}]},
        [{"audience": "23851234567890123"}],
        [{"audience": ["23851234567890123", "2"]}, {}],
    ),
    "text stays text": ({"interests": [{"id": HOSTILE}]}, [{"interest": HOSTILE}], [{"interest": 1}, {}]),
    "locales": ({"locales": [6, 24]}, [{"locale": 24}], [{"locale": 9}]),
    "positions bind their own platform": (
        {"publisher_platforms": ["facebook", "instagram"], "facebook_positions": ["feed"]},
        [{"platform": "facebook", "position": "feed"}, {"platform": "instagram", "position": "story"}],
        [{"platform": "facebook", "position": "story"}, {"platform": "messenger", "position": "feed"}],
    ),
    "systems": (
        {"user_os": ["Android_ver_9.0_to_12.1", "iOS"]},
        [{"os": "ios"}, {"os": "android", "os_version": 1201}],
        [{"os": "android", "os_version": 1300}, {"os": "windows", "os_version": 1000}],
    ),
    "devices": (
        {"device_platforms": ["mobile"], "wireless_carrier": ["Wifi"]},
        [{"device_platform": "mobile", "connection_type": 2}],
        [
            {"device_platform": "mobile", "connection_type": 6},
            {"device_platform": "desktop", "connection_type": 2},
        ],
    ),
    "excluded devices": (
        {"excluded_user_device": "iPod"},
        [{"user_device": "ipad"}],
        [{"user_device": "ipod"}, {}],
    ),
    "settings that restrict nothing": (
        {
            "targeting_automation": {"advantage_audience": 1},
            "brand_safety_content_filter_levels": ["AN_RELAXED"],
            "excluded_publisher_categories": [],
        },
        [{}],
        [{"age": 17}],
    ),
}


@pytest.mark.parametrize("spec, reached, missed", CASES.values(), ids=CASES)
def test_only_the_meant_users_are_reached(index_of, user, spec, reached, missed):
    index = index_of([{"targeting": from_meta(spec, **PLACES)}])
    eligible = [
        index.search(user | {"attributes": {"age": 30} | facts}).eligible for facts in reached + missed
    ]
    assert eligible == [1] * len(reached) + [0] * len(missed)


@pytest.mark.parametrize(
    "spec, message",
    [
        ({"exclusion": {"interests": [1]}}, "did you mean 'exclusions'?"),
        ({"exclusions": {"moms": [1]}}, "exclusions: cannot honour"),
        (
            {"flexible_spec": [{"interests": [{"name": "Golf"}]}]},
            "flexible_spec[0].interests[0].id: is required",
        ),
        ({"flexible_spec": [{"politics": [1]}]}, "flexible_spec[0]: cannot honour"),
        ({"custom_audiences": [{"id": 2.3851234567890123e16}]}, "custom_audiences[0].id: expected text"),
        ({"geo_locations": {"countries": []}}, "geo_locations: lists no place"),
        ({"geo_locations": []}, "geo_locations: lists no place"),
        ({"geo_locations": {"countries": ["US"], "location_types": ["home"]}}, "location_types: cannot tell"),
        ({"geo_locations": {"cities": [{"key": 1, "radius": 10}]}}, "cities[0]: a radius needs a centre"),
        ({"geo_locations": circle()}, "radius: is required"),
        ({"geo_locations": circle(radius=1, distance_unit="league")}, "expected mile or kilometer"),
        ({"geo_locations": {"zips": ["94304"]}}, "such as 'US:94304'"),
        ({"excluded_geo_locations": {"country_groups": ["asia"]}}, "members of 'asia' are unknown"),
        (
            {"excluded_geo_locations": {"neighborhoods": [{"key": 1}]}},
            "excluded_geo_locations: cannot honour",
        ),
        ({"age_min": 40, "age_max": 30}, "age_max: 30 is below"),
        ({"genders": [3]}, "genders: expected 1"),
        ({"brand_safety_content_filter_levels": ["AN_STRICT"]}, "cannot honour a level"),
        ({"app_install_state": "not_installed"}, "cannot honour"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(spec, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        from_meta(spec)
