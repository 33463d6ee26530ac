"""Doubtful input narrows an audience, and never widens it."""

import json

import pytest
from click.testing import CliRunner

from mirach.adapters import ATTRIBUTES, from_meta, from_openrtb, privacy_signals
from mirach.cli import main

IMP = {"imp": [{"id": "1", "banner": {}}]}


@pytest.mark.parametrize(
    ("excluded", "geo", "serves"),
    [
        ("DE:01067", {"zip": 1067}, False),
        ("DE:01067", {"zip": "0106"}, False),
        ("DE:01067", {"zip": "01069"}, True),
        ("US:94103", {"zip": "9410"}, False),
        ("US:94103", {"zip": "94103-1234"}, False),
        ("JP:100-0001", {"zip": "1000001"}, False),
        ("CA:M5V 2T6", {"zip": "M5V"}, False),
        ("CA:M5V 2T6", {"zip": "m5v2t7"}, True),
        ("CA:M5V", {"zip": "M5W"}, True),
        ("GB:SW1A 1AA", {"zip": "SW1A 1"}, False),
        ("GB:E1", {"zip": "E16AN"}, False),
        ("GB:E1", {"zip": "E16"}, True),
        ("NL:1012", {"zip": "1012ab"}, False),
        ("US-CA", {"region": "06"}, False),
        ("US-CA", {"region": "UNK"}, False),
        ("US-CA", {"region": "or"}, True),
    ],
)
def test_excluded_places(index_of, user, excluded, geo, serves):
    places = {"zips": [excluded]} if ":" in excluded else {"regions": ["1"]}
    index = index_of([{"targeting": from_meta({"excluded_geo_locations": places}, regions={"1": excluded})}])
    bid = IMP | {"device": {"geo": geo | {"country": excluded[:2]}}, "user": {"yob": 1980}}
    attributes = from_openrtb(bid, user, ATTRIBUTES, consent=True)["attributes"]
    assert index.search(user | {"attributes": attributes}).ids == [0] * serves


def test_gdpr_follows_the_users_home_as_well_as_the_device():
    bid = IMP | {"device": {"geo": {"lat": 52.5, "lon": 13.4}}, "user": {"geo": {"country": "DEU"}}}
    assert privacy_signals(bid) == ["gdpr"]


@pytest.mark.parametrize(
    "spec", [{"custom_audiences": [None]}, {"geo_locations": " "}, {"flexible_spec": [{"interests": [""]}]}]
)
def test_a_blank_restriction_is_an_error(spec):
    with pytest.raises(ValueError, match="is blank"):
        from_meta(spec)


def test_converting_keeps_stops_and_refuses_repeated_keys(tmp_path):
    lines = [
        '{"id": 1, "version": 2, "paused": true, "targeting": {"mood": "calm"}}',
        '{"id": 2, "deleted": true, "creative": {"w": 300}}',
        '{"id": 3, "targeting": {"age_min": 30, "age_min": 18}}',
    ]
    (tmp_path / "ads.jsonl").write_text("\n".join(lines))
    result = CliRunner().invoke(main, ["convert", "ads", str(tmp_path / "ads.jsonl")])
    written = [json.loads(line) for line in result.stdout.splitlines()]
    assert written == [{"id": 1, "version": 2, "paused": True}, {"id": 2, "deleted": True}]
    assert (result.exit_code, "ads.jsonl:3: 'age_min' is given twice" in result.stderr) == (1, True)
