import numpy as np
import pytest

from tests.engine.samples import LABELS, TYPES, ad, applied, ask, campaign, served


def test_a_campaign_change_reaches_all_its_ads(new_index):
    index = applied(new_index(2, TYPES), [ad(n, campaign_id=5, bid=2, bid_type="cpm") for n in range(3)])
    assert served(index) == []
    for change, scores in [
        ({"pacing": 0.8}, [1.6] * 3),
        ({"paused": True}, []),
        ({"targeting": "exists(age)"}, []),
        ({}, [2] * 3),
        ({"pacing": 0}, []),
        ({"end": 1000}, []),
        ({"start": 1000}, [2] * 3),
        ({"deleted": True}, []),
    ]:
        reply = applied(index, [campaign(5) | change]).search(ask())
        assert (reply.scores, reply.eligible) == (scores, len(scores))


def test_ecpm_of_each_bid_type_and_floors(new_index):
    bids = [
        {"bid": 0.7, "bid_type": "CPM"},
        {"bid": 0.002},
        {"bid": 0.4, "bid_type": "cpa", "conversion_rate": 0.1},
    ]
    index = applied(new_index(), [ad(n, embedding=[0, 0], **bid) for n, bid in enumerate(bids)])
    assert index.search(ask(floor=0.7)).scores == [pytest.approx(20), 1, 0.7]
    reply = index.search(ask(floor=0.7000001, rank_by="relevance"))
    assert (reply.ids, reply.scores, reply.eligible) == ([1, 2], [0, 0], 3)


def test_a_flight_includes_its_start_and_not_its_end(new_index):
    index = applied(new_index(), [ad(1, start="2027-01-01T02:00:00+02:00", end="2027-01-01 00:00:01.5z")])
    moments = [1798761599.999999, "2027-01-01T00:00:00Z", 1798761601.499999, "1798761601.5"]
    assert [reply.ids for reply in index.search_many([ask(now=now) for now in moments])] == [[], [1], [1], []]


@pytest.mark.parametrize(
    ("window", "on", "off"),
    [
        # Daylight saving began in New York on 14 March 2027, and ended on 7 November.
        ({"start": "09:00", "end": "17:00"}, ["03-13T14:00", "03-14T13:00"], ["03-13T13:59", "03-14T21:00"]),
        ({"start": "02:00", "end": "03:00"}, ["03-13T07:30"], ["03-14T06:59", "03-14T07:00"]),
        ({"start": "1:00", "end": "2:00"}, ["11-07T05:30", "11-07T06:30"], ["11-07T07:00"]),
        (
            {"days": ["Sunday"], "start": "22:00", "end": "02:00"},
            ["01-04T03:00", "01-04T06:59"],
            ["01-03T06:00", "01-04T07:00"],
        ),
        ({"days": ["sat"]}, ["01-02T05:00", "01-03T04:59"], ["01-02T04:59", "01-03T05:00"]),
    ],
)
def test_schedules(new_index, window, on, off):
    fixed, local = ({"time_zone": zone, "windows": [window]} for zone in ("America/New_York", "user"))
    index = applied(new_index(), [ad(1, schedule=fixed), ad(2, campaign_id=1), campaign(1, schedule=local)])
    requests = [ask(now=f"2027-{moment}:00Z", time_zone="america/new_york") for moment in on + off]
    assert [reply.ids for reply in index.search_many(requests)] == [[1, 2]] * len(on) + [[]] * len(off)
    assert index.search(ask(now=f"2027-{on[0]}:00Z")).ids == [1]


@pytest.mark.parametrize("giant", [3000, pytest.param(100_000, marks=pytest.mark.large)])
def test_a_cap_is_exact_when_one_advertiser_has_all_the_best_ads(new_index, giant):
    records = [ad(n, bid=1000 + n, advertiser_id=0) for n in range(giant)]
    records += [
        ad(giant + n, bid=20 - n, **({"advertiser_id": 2**63 - 1} if n < 5 else {})) for n in range(15)
    ]
    reply = applied(new_index(), records).search(ask(10, max_per_advertiser=2, details=True))
    assert [number - giant for number in reply.ids] == [-1, -2, 0, 1, 5, 6, 7, 8, 9, 10]
    assert reply.advertiser_ids == [0, 0, 2**63 - 1, 2**63 - 1, *[None] * 6]


def test_exclusions(new_index):
    index = applied(
        new_index(), [campaign(0), ad(1, campaign_id=0), ad(2, advertiser_id=0), ad(3), ad(2**63 - 1)]
    )
    exclude = {"ads": [str(2**63 - 1), 99], "campaigns": np.array([0, 7]), "advertisers": [0, 0]}
    reply = index.search(ask(exclude=exclude))
    assert (reply.ids, reply.eligible) == ([3], 1)


def test_paths_inherit_and_override(new_index):
    records = [ad(n, f"age in [{n}..]", bid=n, bid_type="cpm", labels={"width": n}) for n in range(1, 9)]
    paths = {
        "same": {},
        "filter": {"filter": "width in [..4]"},
        "floor": {"floor": 1},
        "higher floor": {"floor": 6},
        "exclude": {"exclude": {"ads": [7]}, "k": 1},
        "attribute": {"attributes": {"age": 3}},
    } | {f"more {n}": {"k": 2} for n in range(58)}
    shared = {"attributes": {"age": 7}, "filter": "width not in [4]", "floor": 2, "exclude": {"ads": [6]}}
    reply = applied(new_index(2, TYPES, LABELS), records).search(ask(**shared, paths=paths))
    expected = [[7, 5, 3, 2], [3, 2], [7, 5, 3, 2], [7], [5], [3, 2], *[[7, 5]] * 58]
    assert [reply.paths[name].ids for name in paths] == expected
