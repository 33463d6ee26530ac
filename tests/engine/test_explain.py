import msgspec
import pytest

from mirach import Index
from tests.engine.samples import LABELS, TYPES, ad, applied, ask, campaign
from tests.oracle import ATTRIBUTES, BruteForce, World
from tests.oracle import LABELS as WORLD_LABELS

REQUEST = ask(
    2,
    [[1, 0], [0, 1]],
    attributes={"age": 17, "country": "US"},
    filter="category not in [wine]",
    exclude={"advertisers": [9]},
    withheld=["interest"],
    floor=1,
    max_per_advertiser=1,
    now="2027-01-02T10:00:00Z",
)
NIGHTS = {"time_zone": "Europe/Berlin", "windows": [{"start": "22:00", "end": "06:00"}]}
CASES = [
    (None, "unknown", "the index has no ad with this id"),
    ({"bid": -1}, "rejected", "its record was rejected: bid: expected a number"),
    ({"paused": True, "targeting": "false"}, "paused", "it is paused"),
    ({"campaign_id": 1}, "paused", "campaign 1 is paused"),
    ({"campaign_id": 99}, "campaign_missing", "campaign 99 does not exist"),
    ({"start": "2027-02-01T00:00:00Z"}, "out_of_flight", "its flight starts at 2027-02-01T00:00:00Z"),
    (
        {"targeting": "country in [US] and age in [18..]"},
        "targeting",
        "`age in [18..]`, and the user has age = 17",
    ),
    ({"campaign_id": 2}, "targeting", "campaign 2's targeting needs `exists(at)`, and the user has no at"),
    ({"targeting": "not interest in [x]"}, "targeting", "uses interest, which the request withholds"),
    ({"targeting": "false"}, "targeting", "its targeting needs `false`"),
    ({"schedule": NIGHTS}, "out_of_schedule", "its schedule is off on Sat 11:00 (time zone: Europe/Berlin)"),
    (
        {"labels": {"category": "wine"}},
        "filtered",
        "`category not in [wine]`, and the ad has category = wine",
    ),
    ({"advertiser_id": 9}, "excluded", "the request excludes advertiser 9"),
    ({"bid": 0.5, "bid_type": "cpm"}, "below_floor", "its eCPM of 0.5 is below the floor of 1"),
    ({"bid": 9, "bid_type": "cpm", "advertiser_id": 1}, "served", "served at rank 1 of 2, with a score of 9"),
    ({"bid": 8, "bid_type": "cpm", "advertiser_id": 1}, "capped", "advertiser 1 has reached its cap of 1"),
    ({"bid": 7, "bid_type": "cpm"}, "served", "served at rank 2 of 2"),
    ({"bid": 6, "bid_type": "cpm"}, "outranked", "its score of 6 ranks 4, and the top 2 end at 7"),
]


@pytest.fixture
def index(new_index):
    index = applied(new_index(2, TYPES, LABELS), [campaign(1, paused=True), campaign(2, "exists(at)")])
    index.apply(ad(number) | fields for number, (fields, _, _) in enumerate(CASES) if fields is not None)
    return index


def test_the_first_reason_is_given(index):
    for number, (_, reason, message) in enumerate(CASES):
        explanation = index.explain(number, REQUEST)
        assert (explanation.reason, message in explanation.message) == (reason, True), explanation


def test_an_explanation_has_the_clause_and_each_experts_share(index):
    explanation = index.explain("6", REQUEST)
    assert (explanation.clause, explanation.values) == ("age in [18..]", {"age": [17]})
    shares = [number for each in explanation.experts for number in (each.gate, each.value)]
    assert shares == pytest.approx([0.7310586, 1, 0.2689414, 0])
    assert explanation.relevance == pytest.approx(0.7310586)


@pytest.mark.parametrize(
    ("without", "counts"),
    [
        ([], (6, 5, 4)),
        (["filter"], (7, 6, 5)),
        (["exclude"], (6, 6, 5)),
        (["filter", "exclude", "floor"], (7, 7, 7)),
    ],
)
def test_the_funnel_counts_each_step(index, without, counts):
    funnel = index.search(REQUEST | {"funnel": True} | dict.fromkeys(without)).funnel
    assert msgspec.structs.astuple(funnel) == (16, 13, 12, 7, *counts, 2)


def test_a_rejection_shows_until_a_good_record_follows():
    index = applied(Index(2), [ad(1)])
    index.apply([ad(1, bid=-1)])
    assert (index.explain(1, ask()).reason, index.explain(1, ask()).rejection[:4]) == ("served", "bid:")
    index.apply([ad(1, paused=True), ad(1, bid=-1)])
    assert index.explain(1, ask()).reason == "paused"
    index.apply([{"id": 1, "paused": True}])
    assert index.explain(1, ask()).reason == "rejected"
    assert applied(index, [ad(1)]).explain(1, ask()).rejection is None


def test_explanations_agree_with_brute_force():
    world, oracle = World(7, ads=120), BruteForce(ATTRIBUTES, WORLD_LABELS)
    records = world.records(300)
    oracle.apply(records)
    index = applied(Index(7, ATTRIBUTES, WORLD_LABELS), records)
    for request in (world.request(paths=False) for _ in range(12)):
        best = oracle.search(request)["ids"]
        eligible = [number for number in oracle.things["ad"] if oracle.is_eligible(number, request)]
        ranking = [-entry[2] for entry in oracle.ranking(eligible, request)]
        for number in oracle.things["ad"]:
            explanation = index.explain(number, request)
            assert (explanation.reason in ("below_floor", "capped", "outranked", "served")) == (
                number in eligible
            )
            assert explanation.served == (number in best)
            order = best if number in best else ranking
            assert explanation.rank == (order.index(number) + 1 if number in ranking else None)


def test_each_path_is_explained(index):
    explanation = index.explain(17, REQUEST | {"paths": {"short": {}, "long": {"k": 5}}})
    assert {name: path.reason for name, path in explanation.paths.items()} == {
        "short": "outranked",
        "long": "served",
    }
