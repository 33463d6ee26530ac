"""Each restriction of a bid request keeps out the creatives that break it, and no others."""

import json
import re
from pathlib import Path

import pytest

from mirach import InvalidRequest
from mirach.adapters import ATTRIBUTES, creative_labels, from_openrtb

EXAMPLES = Path(__file__).parents[3] / "shared/cases/openrtb"
BANNER = {"mtype": "banner", "w": 300, "h": 250}
VIDEO, AUDIO, NATIVE = {"mtype": 2}, {"mtype": "Audio"}, {"mtype": "native"}
TREE = {7: {"1": None, "2": "1", "3": "2", "9": None}}
HOSTILE = "x'] or true or seat in ['\\\n\x00é"


def slot(**fields):
    return {"imp": [{"id": "1", **fields}]}


def auction(**fields):
    return slot(banner={"w": 300, "h": 250}) | fields


def native(*assets):
    return slot(native={"request": json.dumps({"assets": [{"required": 1, **asset} for asset in assets]})})


# A bid request, the creatives that may serve, and those that may not. They are banners unless they say.
CASES = {
    "bcat with children": (
        auction(bcat=["IAB7", "iab8-5"]),
        [{"cat": "IAB8-6"}, {"cat": "IAB17"}],
        [
            {"cat": "IAB7"},
            {"cat": "iab7-45"},
            {"cat": "IAB7-WS1"},
            {"cat": ["IAB1", "IAB8-5"]},
            {},
            {"cat": 7, "cattax": 6},
        ],
    ),
    "bcat as one string": (auction(BCAT="IAB7, IAB8"), [{"cat": "IAB1"}], [{"cat": "IAB7"}, {"cat": "IAB8"}]),
    "acat": (
        auction(acat=["IAB2", "IAB8-6"]),
        [{"cat": "IAB2-3"}, {"cat": ["IAB2", "IAB8-6"]}],
        [{"cat": "IAB8"}, {"cat": "IAB8-5"}, {"cat": ["IAB2", "IAB7-1"]}, {}],
    ),
    "cattax": (
        auction(cattax="7", bcat=[1]),
        [{"cattax": 7, "cat": 9}],
        [{"cattax": 7, "cat": 3}, {"cattax": 6, "cat": 9}, {"cat": "IAB1"}],
    ),
    "badv": (
        auction(badv=["Ford.COM.", "https://www.rival.co.uk:443/shop", "*.bücher.example"]),
        [{"adomain": "oxford.com"}, {"adomain": "other.co.uk"}],
        [
            {"adomain": name}
            for name in ("Shop.FORD.com", ["a.com", "rival.co.uk"], "xn--bcher-kva.example", None)
        ],
    ),
    "bapp": (
        auction(bapp=["com.Foo", "id12"]),
        [{}, {"bundle": "com.bar"}],
        [{"bundle": "com.foo"}, {"bundle": 12}],
    ),
    "wseat": (auction(wseat=[5, "Agency"]), [{"seat": "5"}, {"seat": "agency"}], [{"seat": "6"}, {}]),
    "bseat": (auction(bseat="5"), [{"seat": "6"}], [{"seat": 5}, {}]),
    "text stays text": (auction(wseat=[HOSTILE]), [{"seat": HOSTILE}], [{"seat": "x"}, {}]),
    "wlang": (auction(wlang=["PT"]), [{"langb": "pt_BR"}, {"language": "xx"}], [{"language": "es"}, {}]),
    "wlangb": (auction(wlangb="pt-BR"), [{"langb": "pt-br"}], [{"langb": "pt-PT"}]),
    "empty lists": (auction(wseat=[], wlang=None, bcat=[""], badv="", x_trace=[]), [{}], [VIDEO]),
    "no JavaScript": (auction(device={"js": 0}), [{"btype": 2}], [{"btype": 3}]),
    "secure": (slot(secure=True, banner={}), [{"secure": 1}], [{"secure": 0}, {}]),
    "battr": (slot(banner={"battr": "13"}), [{}, {"attr": 1}], [{"attr": [1, 13]}]),
    "btype": (slot(banner={"btype": [4]}), [{"btype": 2}], [{"btype": 4}, {}]),
    "size": (slot(banner={"w": "300", "h": 250.0}), [{}], [{"w": 301}, {"h": 600}, {"w": None}]),
    "formats": (
        slot(
            banner={
                "format": [{"w": 300, "h": 250}, {"w": 728, "h": 90}, {"wratio": 4, "hratio": 2, "wmin": 200}]
            }
        ),
        [{}, {"w": 728, "h": 90}, {"w": 200, "h": 100}],
        [{"h": 90}, {"w": 100, "h": 50}],
    ),
    "size bounds": (slot(banner={"w": 320, "wmin": 300, "wmax": 400}), [{}], [{"w": 299}, {"w": 401}]),
    "banner mimes": (
        slot(banner={"mimes": "Image/PNG"}),
        [{"mimes": "image/png"}],
        [{"mimes": "image/gif"}, {}],
    ),
    "api": (slot(banner={"api": [3, 5]}), [{}, {"apis": [3, 5]}], [{"apis": [3, 4]}, {"apis": 7}]),
    "unlisted is unsupported": (auction(), [{}], [{"apis": 3}, {"expdir": 1}, {"iframebuster": "a.com"}]),
    "expansion": (
        slot(iframebuster="a.com", banner={"expdir": [2, 4]}),
        [{"expdir": 2, "iframebuster": "a.com"}],
        [{"expdir": [1, 2]}, {"iframebuster": "b.com"}],
    ),
    "each medium has its own rules": (
        slot(banner={"battr": [1]}, video={"battr": [2]}),
        [{"attr": 2}, VIDEO | {"attr": 1}],
        [{"attr": 1}, VIDEO | {"attr": 2}, AUDIO, NATIVE],
    ),
    "durations": (
        slot(audio={"minduration": 5, "maxduration": "30", "maxextended": 30}),
        [AUDIO | {"dur": 5}, AUDIO | {"dur": 30}],
        [AUDIO | {"dur": 4}, AUDIO | {"dur": 31}, AUDIO],
    ),
    "exact durations in a pod": (
        slot(video={"rqddurs": [15, 60], "poddur": 45}),
        [VIDEO | {"dur": 15}],
        [VIDEO | {"dur": 20}, VIDEO | {"dur": 60}],
    ),
    "impossible durations": (slot(video={"minduration": 9, "maxduration": 5}), [], [VIDEO | {"dur": 7}]),
    "bitrate": (
        slot(video={"maxbitrate": 900}),
        [VIDEO | {"bitrate": [500, 2000]}],
        [VIDEO | {"bitrate": 901}],
    ),
    "protocols": (
        slot(video={"protocols": [2], "protocol": 3}),
        [VIDEO | {"protocol": 3}],
        [VIDEO | {"protocol": 7}],
    ),
    "delivery": (slot(video={"delivery": [2]}), [VIDEO | {"delivery": 2}], [VIDEO | {"delivery": 1}]),
    "linearity": (slot(video={"linearity": 1}), [VIDEO | {"linearity": 1}], [VIDEO | {"linearity": 2}]),
    "no skipping": (slot(video={"skip": 0}), [VIDEO], [VIDEO | {"attr": 16}]),
    "no boxing": (
        slot(video={"boxingallowed": 0, "w": 640, "h": 360}),
        [VIDEO | {"w": 1280, "h": 720}],
        [VIDEO],
    ),
    "native title": (
        native({"title": {"len": 5}}, {"required": 0, "video": {}}),
        [NATIVE | {"title": "Boots"}],
        [NATIVE | {"title": "Boots!"}, NATIVE],
    ),
    "native images": (
        native({"img": {"type": 3, "wmin": 300}}, {"img": {"type": 1, "w": 50, "h": 50}}),
        [NATIVE | {"icon": {"w": 50, "h": 50}}],
        [NATIVE, NATIVE | {"icon": {"w": 50, "h": 50}, "w": 200}, NATIVE | {"icon": {"w": 9, "h": 9}}],
    ),
    "native data": (
        native({"data": {"type": 2, "len": 3}}),
        [NATIVE | {"data": {"type": 2, "value": "Dry"}}],
        [NATIVE | {"data": {"type": 2, "value": "Warm"}}, NATIVE | {"data": {"type": 1, "value": "Us"}}],
    ),
    "open auction": (auction(), [{}], [{"dealid": "d"}]),
    "private auction": (
        slot(
            banner={},
            pmp={
                "private_auction": "1",
                "deals": [{"id": "d", "wseat": "s"}, {"id": 5, "wadomain": "a.com"}],
            },
        ),
        [{"dealid": "d", "seat": "s"}, {"dealid": 5, "adomain": "shop.a.com"}],
        [{"seat": "s"}, {"dealid": "d", "seat": "t"}, {"dealid": 5, "adomain": "b.com", "seat": "s"}],
    ),
    "private auction without deals": (slot(banner={}, pmp={"private_auction": 1}), [], [{}, {"dealid": "d"}]),
}


@pytest.fixture
def served(index_of, user):
    """The ads that each path returns. A creative's `bid` is its eCPM."""

    def search(bid, creatives, **options):
        described = [BANNER | creative for creative in creatives]
        index = index_of({"bid": one.pop("bid", 100), "labels": creative_labels(one)} for one in described)
        reply = index.search(from_openrtb(bid, user, ATTRIBUTES, **options))
        return {name: sorted(map(int, path.ids)) for name, path in reply.paths.items()}

    return search


@pytest.mark.parametrize("bid, fitting, unfit", CASES.values(), ids=CASES)
def test_only_fitting_creatives_serve(served, bid, fitting, unfit):
    assert served(bid, fitting + unfit, taxonomies=TREE) == {"1": list(range(len(fitting)))}


def test_children_are_blocked_on_ads_labelled_without_their_parent(index_of, user):
    index = index_of({"labels": {"media": "banner", "category": code}} for code in ("IAB7-39", "IAB8-1"))
    request = from_openrtb(slot(banner={}) | {"bcat": "IAB7"}, user, ATTRIBUTES)
    assert list(index.search(request).paths["1"].ids) == [1]


def test_each_impression_has_its_own_size_and_floor(served):
    bid = {"imp": [{"id": 1, "banner": {"w": 300}, "bidfloor": "2.5"}, {"id": 2, "banner": {"w": 728}}]}
    assert served(bid, [{"bid": 2.5}, {"bid": 2.4}, {"bid": 0.1, "w": 728}]) == {"1": [0], "2": [2]}


def test_each_deal_keeps_its_own_floor_and_currency(served):
    deals = [
        {"id": "low", "bidfloor": 1},
        {"id": "high", "bidfloor": 2, "bidfloorcur": "gbp"},
        {"id": "plain"},
    ]
    bid = slot(banner={}, bidfloor=2, bidfloorcur="EUR", pmp={"deals": deals})
    offers = [
        ("low", 1),
        ("low", 0.9),
        (None, 3),
        (None, 2.9),
        ("plain", 3),
        ("plain", 2),
        ("high", 4),
        ("high", 3),
    ]
    creatives = [{"dealid": deal, "bid": price} for deal, price in offers]
    assert served(bid, creatives, rates={"EUR": 1.5, "GBP": 2}) == {"1": [0], "1@3.0": [2, 4], "1@4.0": [6]}


@pytest.mark.parametrize(
    "prices, floors",
    [
        (
            {"durfloors": [{"maxdur": 15, "bidfloor": 5}, {"mindur": 15, "maxdur": 30, "bidfloor": 8}]},
            {6: 5, 15: 8, 30: 8, 31: 2},
        ),
        ({"durfloors": {"mindur": 30, "bidfloor": 9}}, {29: 2, 30: 9, 500: 9}),
        ({"mincpmpersec": 0.25, "maxduration": 40}, {6: 2, 15: 3.75, 17: 5, 40: 10}),
        ({"mincpmpersec": 0.25, "rqddurs": [17, 200]}, {17: 4.25, 200: 50}),
    ],
)
def test_floors_by_duration(served, prices, floors):
    creatives = [
        VIDEO | {"dur": dur, "bid": floor - short} for short in (0, 0.01) for dur, floor in floors.items()
    ]
    paths = served(slot(video=prices, bidfloor=2), creatives)
    assert sorted(ad for ids in paths.values() for ad in ids) == list(range(len(floors)))


def test_the_callers_filter_and_floor_still_apply(index_of, user):
    offers = [("a", 9), ("b", 9), ("a", 1)]
    index = index_of({"bid": bid, "labels": creative_labels(BANNER | {"seat": seat})} for seat, bid in offers)
    request = from_openrtb(auction(), user | {"filter": "seat in [a]", "floor": 5}, ATTRIBUTES)
    assert list(index.search(request).paths["1"].ids) == [0]


@pytest.mark.parametrize(
    "bid, message",
    [
        ({}, "imp: is required"),
        ("{", "expected a JSON object"),
        ('{"bcat": ["IAB7"], "bcat": []}', "'bcat' is given twice"),
        (auction(bcat="IAB7", BCAT="IAB8"), "bcat: is given twice"),
        (auction(bcats=["IAB7"]), "cannot honour the unknown field 'bcats'; did you mean 'bcat'?"),
        (auction(bcat="Alcohol"), "bcat: 'ALCOHOL' is not a category"),
        (auction(bcat="52", cattax=6), "cattax: cannot find the children of taxonomy 6"),
        (auction(badv="Ford Motor"), "badv: expected a domain"),
        (auction(badv=[{"name": "a.com"}]), "badv: expected text"),
        (auction(cur=["EUR"]), "cur: bids must be in ['EUR']"),
        (auction(regs={"coppa": "perhaps"}), "regs.coppa: expected 0 or 1"),
        (auction(regs={"lgpd": 1}), "regs: cannot honour"),
        (auction(device={"geo": {"country": "Canada"}}), "device.geo.country: expected an ISO 3166"),
        (slot(), "imp[0]: expected a banner"),
        (slot(banner={}, bidfloor=1, bidfloorcur="EUR"), "imp[0].bidfloor: is in 'EUR'"),
        (slot(banner={}, bidfloor="1,5"), "imp[0].bidfloor: expected a number"),
        (slot(banner={}, bidfloor=float("nan")), "imp[0].bidfloor: expected a number"),
        (slot(banner={}, bidfloor=-1), "not negative"),
        (slot(banner={"format": [{}]}), "imp[0].banner.format[0]: expected w and h"),
        (slot(video={"maxdur": 5}), "imp[0].video: cannot honour"),
        (slot(video={"boxingallowed": 0}), "boxingallowed: cannot be honoured"),
        (slot(banner={}, pmp={"deals": [{"bidfloor": 1}]}), "imp[0].pmp.deals[0].id: is required"),
        (slot(native={"request": "opaque"}), "imp[0].native.request: expected a JSON object"),
        (native({"video": {}}), "cannot honour a required asset"),
        ({"imp": [{"id": 1, "banner": {}}, {"id": "1", "banner": {}}]}, "imp[1].id: '1' is given twice"),
        ({"imp": [{"id": at, "banner": {}} for at in range(65)]}, "the limit is 64 paths"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(user, bid, message):
    with pytest.raises(InvalidRequest, match=re.escape(message)):
        from_openrtb(bid, user, ATTRIBUTES)


def test_a_field_can_be_declared_harmless(served):
    assert served(auction(x_trace="on"), [{}], ignore=["X_Trace"]) == {"1": [0]}


def test_a_misspelt_creative_field_is_an_error():
    with pytest.raises(ValueError, match="did you mean 'attr'"):
        creative_labels(BANNER | {"attrs": [13]})


@pytest.mark.skipif(not EXAMPLES.is_dir(), reason="the specification's example bid requests are absent")
@pytest.mark.parametrize(
    "number, expected",
    [(1, {"1": [0, 1]}), (2, {"1": [0]}), (3, {"1": [2]}), (4, {"1": [4]}), (5, {"1": [6], "1@2.5": [7]})],
)
def test_the_specifications_examples_convert_and_search(served, number, expected):
    leaderboard = {"w": 728, "h": 90, "btype": 2, "cat": "IAB2"}
    video = VIDEO | {
        "mimes": "video/mp4",
        "protocol": 3,
        "bitrate": 800,
        "delivery": 2,
        "linearity": 1,
        "apis": 2,
    }
    creatives = [
        {},
        {"attr": 13},
        leaderboard | {"adomain": "cars.example"},
        leaderboard | {"adomain": "store.apple.com"},
        video | {"dur": 30},
        video | {"dur": 31},
        {"dealid": "XY-Agency2-0001", "seat": "Agency2", "bid": 2.2},
        {"dealid": "AB-Agency1-0001", "seat": "Agency1", "bid": 2.6},
        {"dealid": "AB-Agency1-0001", "seat": "Agency1", "bid": 2.2},
    ]
    assert served((EXAMPLES / f"example-6.2.{number}.json").read_bytes(), creatives) == expected
