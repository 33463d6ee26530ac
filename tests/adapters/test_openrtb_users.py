"""What a bid request says of the user, and what may not be used."""

import pytest

from mirach.adapters import ATTRIBUTES, from_meta, from_openrtb, privacy_signals

IMP = {"imp": [{"id": "1", "banner": {}}]}
BANNER = {"labels": {"media": "banner"}}


@pytest.mark.parametrize(
    "bid, facts",
    [
        (
            {"device": {"geo": {"country": "usa", "region": "ma", "zip": 2134, "lat": "42.3", "lon": -71}}},
            {"country": "US", "region": "US-MA", "zip": ["US:02134"], "location": {"lat": 42.3, "lon": -71}},
        ),
        (
            {
                "device": {"geo": {"type": 2}},
                "user": {"geo": {"country": "CAN", "region": "CA-ON", "zip": "k1a0b1"}},
            },
            {"country": "CA", "region": "CA-ON", "zip": ["CA:K1A 0B1", "CA:K1A 0", "CA:K1A"]},
        ),
        (
            {"device": {"geo": {"country": "MEX", "lat": 0, "lon": 0}}, "user": {"geo": {"country": "USA"}}},
            {"country": "MX"},
        ),
        ({"user": {"yob": "2006", "gender": "F"}}, {"age": 20, "gender": "f"}),
        ({"device": {"geo": {"country": "USA", "region": "California", "zip": "941"}}}, {"country": "US"}),
        ({"user": {"yob": 0, "gender": "U"}}, {}),
        (
            {"user": {"data": {"id": 6, "segment": [{"id": 1}, {"name": "tier", "value": "gold"}]}}},
            {"segment": ["1", "6:1", "tier", "tier=gold", "6:tier", "6:tier=gold"]},
        ),
        (
            {"device": {"os": "iOS", "osv": "17.4.1", "language": "pt_BR", "devicetype": "4"}},
            {
                "os": ["ios"],
                "os_version": 1704,
                "language": ["pt-br", "pt"],
                "device_type": 4,
                "device_platform": "mobile",
            },
        ),
        (
            {
                "site": {
                    "page": "https://www.News.example/a?b",
                    "cat": "IAB3-1",
                    "content": {"keywords": "A, b"},
                }
            },
            {
                "site": ["news.example", "example"],
                "content_category": ["IAB3-1", "IAB3"],
                "keyword": ["a", "b"],
            },
        ),
        (
            {"app": {"bundle": "id12", "cattax": 6, "cat": [483]}},
            {"app": ["12"], "content_category": ["6:483"]},
        ),
    ],
)
def test_facts_are_read_whatever_their_types(index_of, user, bid, facts):
    request = from_openrtb(IMP | bid, user, ATTRIBUTES)
    assert request["attributes"] == facts
    assert index_of([BANNER]).search(request).paths["1"].eligible == 1


def test_the_callers_attributes_win_and_undeclared_facts_are_left_out(user):
    bid = IMP | {"user": {"yob": 1990, "gender": "M"}}
    request = from_openrtb(bid, user | {"attributes": {"age": 37}}, ["age"])
    assert request["attributes"] == {"age": 37} and "attributes" not in request["paths"]["1"]


def test_flights_are_checked_at_the_time_of_display(index_of, user):
    bid = {"imp": [{"id": "now", "banner": {}}, {"id": "later", "banner": {}, "dt": 1_900_000_000_000}]}
    paths = index_of([BANNER | {"end": 1_890_000_000}]).search(from_openrtb(bid, user, ATTRIBUTES)).paths
    assert (paths["now"].eligible, paths["later"].eligible) == (1, 0)


def test_an_offset_becomes_a_time_zone(user):
    bid = IMP | {"device": {"geo": {"country": "USA", "utcoffset": -300}}}
    assert from_openrtb(bid, user, ATTRIBUTES)["time_zone"] == "Etc/GMT+5"


@pytest.mark.parametrize(
    "bid, signals, lifted_by_consent",
    [
        ({"regs": {"coppa": "1"}}, ["coppa"], False),
        ({"device": {"lmt": True}}, ["lmt"], False),
        ({"device": {"dnt": 1}}, ["dnt"], False),
        ({"regs": {"ext": {"gpc": "1"}}}, ["gpc"], False),
        ({"regs": {"us_privacy": "1YYN"}}, ["us_privacy"], False),
        ({"regs": {"ext": {"us_privacy": "garbled"}}}, ["us_privacy"], False),
        ({"regs": {"gdpr": 1}}, ["gdpr"], True),
        ({"regs": {"gdpr": 0, "ext": {"gdpr": 1}}}, ["gdpr"], True),
        ({"device": {"geo": {"country": "DEU"}}}, ["gdpr"], True),
        ({"regs": {"gpp": "DBABLA~B", "gpp_sid": [7]}}, ["gpp"], True),
        ({"regs": {"gpp": "DBABLA~B"}}, ["gpp"], True),
        ({"regs": {"coppa": 0, "gdpr": 0, "us_privacy": "1---", "gpp": "DBAA", "gpp_sid": [-1]}}, [], False),
    ],
)
def test_privacy_signals_withhold_personal_attributes(index_of, user, bid, signals, lifted_by_consent):
    declared = ATTRIBUTES | {"weather": "string", "diagnosis": "string"}
    targeting = [
        "site in ['a.example']",
        "weather in [rain]",
        "age not in [..17]",
        "diagnosis not in [x]",
        "interest in [golf]",
    ]
    index = index_of((BANNER | {"targeting": text} for text in targeting), declared)
    bid = IMP | {"site": {"domain": "a.example"}, "user": {"yob": 1980}} | bid
    user |= {"attributes": {"weather": "rain", "interest": "golf"}}
    assert privacy_signals(bid) == signals
    for consent in (False, True):
        request = from_openrtb(bid, user, declared, contextual=["weather"], consent=consent)
        private = bool(signals) and not (consent and lifted_by_consent)
        assert sorted(index.search(request).paths["1"].ids) == list(range(2 if private else 5))
        assert request["attributes"].keys().isdisjoint({"age", "interest"}) == private


def test_a_meta_spec_understands_a_bid_requests_user(index_of, user):
    spec = {"geo_locations": {"zips": ["GB:SW1A"]}, "genders": [2], "user_os": ["iOS_ver_15.0_and_above"]}
    without_london = spec | {"excluded_geo_locations": {"regions": [{"key": "1"}]}}
    texts = [from_meta(spec), from_meta(without_london), from_meta(without_london, regions={"1": "GB-LND"})]
    device = {"os": "iOS", "osv": "16.1", "geo": {"country": "GBR", "region": "LND", "zip": "sw1a1aa"}}
    bid = IMP | {"device": device, "user": {"yob": 1990, "gender": "F"}}
    index = index_of(BANNER | {"targeting": text} for text in texts)
    assert list(index.search(from_openrtb(bid, user, ATTRIBUTES, consent=True)).paths["1"].ids) == [0]
