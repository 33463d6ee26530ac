import json
import random
import re
from pathlib import Path

import pytest

from mirach_protocol.requests import parse_request
from tests.engine.samples import TYPES, ad, applied, ask, campaign, served
from tests.oracle.world import EDGES

CASES = Path(__file__).parents[3] / "shared/cases/targeting.jsonl"


@pytest.mark.skipif(not CASES.exists(), reason="other projects' cases are not beside this checkout")
def test_other_matchers_cases(new_index):
    cases = [json.loads(line) for line in CASES.read_text().splitlines()]
    texts = " ".join(case["targeting"] for case in cases)
    names = {
        *re.findall(r"(\w+) (?:not )?in \[", texts),
        *(name for case in cases for name in case["attributes"]),
    }
    ranged = set(re.findall(r"(\w+) (?:not )?in \[[^\]]*\.\.", texts))
    index = new_index(2, {name: "integer" if name in ranged else "string" for name in names})
    applied(index, [ad(number, case["targeting"]) for number, case in enumerate(cases)])
    replies = index.search_many([ask(100, attributes=case["attributes"]) for case in cases])
    assert [number in reply.ids for number, reply in enumerate(replies)] == [
        case["matches"] for case in cases
    ]


@pytest.mark.parametrize(
    ("targeting", "user", "matches"),
    [
        ("age in [20, 30, 40] and age in [30, 50]", {"age": 40}, False),
        ("age in [20, 30, 40] and age in [30, 50]", {"age": [40, 50]}, True),
        ("age not in [..17]", {}, True),
        ("age not in [..17]", {"age": [10, 30]}, False),
        ("exists(interest)", {"interest": []}, False),
        ("exists(interest)", {"interest": ""}, True),
        ("country in []", {"country": "US"}, False),
        ("country in [us]", {"country": "US"}, False),
        ("country in [01234]", {"country": 1234}, False),
        ("country in [1234] and age in ['7']", {"country": 1234, "age": "7"}, True),
        ("true or false and false", {}, True),
        ("not true or true", {}, True),
        (r"country in ['a\x00b', 'c\'d']", {"country": "c'd"}, True),
        (r"country in ['a\x00b']", {"country": "a"}, False),
        (r"country in ['\ud83d\ude00']", {"country": "😀"}, True),
        ("country\u00a0in [Österreich]", {"country": "Österreich"}, True),
    ],
)
def test_meaning(new_index, targeting, user, matches):
    assert served(applied(new_index(2, TYPES), [ad(1, targeting)]), **user) == [1] * matches


def test_ranges_over_all_of_int64(new_index):
    generator = random.Random(1)
    ends = [*EDGES, *(generator.randrange(-(2**bits), 2**bits) for bits in range(1, 63, 5))]
    spans = [sorted(generator.choices(ends, k=2)) for _ in range(200)]
    index = applied(
        new_index(2, TYPES), [ad(n, f"age in [{low}..{high}]") for n, (low, high) in enumerate(spans)]
    )
    ages = [age for end in ends for age in (end - 1, end, end + 1) if -(2**63) <= age < 2**63]
    ages = ages if index.stats().backend != "gpu" else ages[::9]
    for age, reply in zip(
        ages, index.search_many([ask(500, attributes={"age": age}) for age in ages]), strict=True
    ):
        assert sorted(reply.ids) == [n for n, (low, high) in enumerate(spans) if low <= age <= high]


def test_shapes_that_other_matchers_expand_or_refuse(new_index):
    deep = "interest in [z]"
    for level in range(64):
        deep = f"interest in [i{level}] {'and' if level % 2 else 'or'} ({deep})"
    texts = [
        " and ".join(f"(interest in [a{n}] or country in [b{n}])" for n in range(25)),
        f"country in [{', '.join(f'p{n}' for n in range(50_000))}]",
        " or ".join(f"(interest in [a{n}] and age in [{n}])" for n in range(300)),
        deep,
    ]
    index = applied(new_index(2, TYPES), [ad(number, text) for number, text in enumerate(texts)])
    assert served(index, interest=[f"a{n}" for n in range(24)], country="b24") == [0]
    assert served(index, interest=[f"a{n}" for n in range(24)], country="p49999", age=23) == [1, 2]
    odd_levels = [f"i{level}" for level in range(1, 64, 2)]
    assert served(index, interest=[*odd_levels, "z"]) == [3]
    assert served(index, interest=odd_levels) == []


@pytest.mark.parametrize("groups", [31, 32, 33])
def test_a_name_in_as_many_conditions_as_the_circuit_holds(new_index, groups):
    text = " and ".join(f"(interest in [a{n}] or interest not in [b{n}])" for n in range(groups))
    index = applied(new_index(2, TYPES), [ad(1, text)])
    for n in range(groups):
        assert served(index, interest=[f"b{n}", f"a{(n + 1) % groups}"]) == []
        assert served(index, interest=[f"b{n}", f"a{n}"]) == [1]
    index.apply([{"id": 1, "deleted": True}, ad(2, "age in [1]")])
    assert served(index, interest="b30", age=1) == [2]


@pytest.mark.parametrize(
    ("circle", "inside", "outside"),
    [
        ("0, 179.95, 20km", (0, -179.95), (0, -179.8)),
        ("89.95, 0, 12km", (89.95, 180), (89.9, 180)),
        ("-90, 0, 1km", (-89.995, 123), (-89.99, 123)),
        ("10, 180, 0m", (10, -180), (10, 179.99999)),
        ("40.71, -74.01, 1mi", (40.7244, -74.01), (40.7246, -74.01)),
        ("0, 0, 20010km", (0, 179.9), (0, 180)),
    ],
)
def test_circles(new_index, circle, inside, outside):
    index = applied(new_index(2, TYPES), [ad(1, f"at within [{circle}]"), ad(2, f"at not within [{circle}]")])
    near, far = ({"lat": lat, "lon": lon} for lat, lon in (inside, outside))
    assert [served(index, at=places) for places in (near, far, [far, near], [])] == [[1], [2], [1], [2]]


def test_withheld_attributes_bar_every_expression_that_mentions_them(new_index):
    records = [
        ad(1, "age not in [..17]"),
        ad(2, "true or age in []"),
        ad(3, campaign_id=1),
        ad(4, "exists(country)"),
    ]
    index = applied(new_index(2, TYPES), [*records, campaign(1, "not exists(age)")])
    assert index.search(ask(attributes={"country": "US", "age": 30}, withheld=["age"])).ids == [4]
    assert (
        index.search(ask(withheld=["age"], paths={"top": {"withheld": ["country"]}})).paths["top"].ids == []
    )


def test_filters_with_many_circles(new_index):
    shops = [ad(n, labels={"shop": {"lat": 0, "lon": n}}) for n in range(10)]
    index = applied(new_index(2, labels={"shop": "geo"}), shops)
    near = [f"shop within [0, {lon}, 120km]" for lon in (0, 1, 7)]
    assert index.search(ask(filter=" or ".join(near))).ids == [0, 1, 2, 6, 7, 8]
    assert index.search(ask(filter=" and ".join(near[:2]))).ids == [0, 1]
    assert index.search(ask(filter=f"not {near[0]} and not {near[2]} and {near[1]}")).ids == [2]


def test_an_ignored_attribute_that_is_declared_meanwhile_widens_nothing(new_index):
    index = applied(new_index(), [ad(1)])
    waiting = index.shard.check(parse_request(ask(attributes={"country": "CA"}, ignore_undeclared=True)))
    index.declare({"country": "string"})
    applied(index, [ad(2, "country not in [CA]")])
    assert index.shard.answer([waiting])[0].ids == [1]


def test_attributes_and_labels_can_be_added(new_index):
    index = applied(new_index(2, {"country": "string"}), [ad(1, "country in [US]")])
    index.declare({"age": "integer"}, {"width": "integer"})
    applied(index, [ad(2, "age in [30..]", labels={"width": 300})])
    assert served(index, country="US", age=31) == [1, 2]
    assert index.search(ask(attributes={"country": "US", "age": 31}, filter="width in [300]")).ids == [2]
    with pytest.raises(ValueError, match=r"attributes\.age: already declared as integer"):
        index.declare({"age": "string"})
