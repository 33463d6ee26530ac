import random
from decimal import Decimal

import numpy as np
import pytest

from mirach_features import MemoryStore, Reader, category_of, event, events, feature, profile, request
from mirach_features.definition.operations import OPERATIONS
from mirach_features.plan.values import NO_VALUE, RUN_FAILURE
from mirach_protocol.errors import InvalidInput
from tests.features.randoms import random_features, random_records, random_requests
from tests.features.reference import Reference

NOW = 1_800_000_000
price, action = event.number("price"), event.category("action")


def happened(age, **fields):
    return {"user": "u", "time": NOW - age, "fields": fields}


def read(records, fields=None, now=NOW, **expressions):
    store = MemoryStore()
    assert store.write(records) == []
    return Reader(store, features=[feature(*item) for item in expressions.items()]).read("u", fields, now)


@pytest.mark.parametrize("seed", range(3))
def test_random_features_agree_with_the_reference(seed):
    rng = random.Random(seed)
    configs = random_features(rng, 500)
    assert {node.op for config in configs for node in config.nodes} == set(OPERATIONS)
    for count in (0, 1, 63, 64, 65, 200, 1024 + 20 * seed):
        records = random_records(rng, {"u": count, "other": 2})
        store = MemoryStore()
        reader = Reader(store, features=configs)
        for asked in random_requests(rng, records, 3 if count < 1000 else 2):
            store.write(record for record in records if record["time"] <= asked["now"])
            values, reference = reader.read(**asked), Reference(records, **asked)
            for config in configs:
                assert values[config.name] == reference.value(config), config


def test_sharing_changes_no_bit_of_any_value():
    rng = random.Random(7)
    configs, records, store = random_features(rng, 300), random_records(rng, {"u": 500}), MemoryStore()
    store.write(records)
    requests = random_requests(rng, records, 5)
    together = Reader(store, features=configs).read_many(requests)
    for config in configs:
        alone = Reader(store, features=[config]).read_many(requests)
        assert alone[config.name].tobytes() == together[config.name].tobytes()


def test_aggregates_by_hand():
    records = [
        happened(10, action="buy", price=4, ad=2**63 - 1),
        happened(20, action="buy", ad="x"),
        happened(30, action="view", price=100),
        happened(40, action="buy", price=8, ad="x"),
    ]
    bought = events.where(action == "buy")
    values = read(
        records,
        count=bought.count(),
        total=bought.sum(price),
        mean=bought.mean(price),
        ads=bought.distinct(event.category("ad")),
        decayed=bought.decayed(10, price),
        recency=bought.latest(event.age),
        prices=bought.last(4, price),
        newest=bought.last(2, event.category("ad")),
        earlier=bought.older_than(10).within("20s").count(),
    )
    assert dict(values) == {
        "count": 3,
        "total": 12,
        "mean": 6,
        "ads": 2,
        "decayed": 4 / 2 + 8 / 16,
        "recency": 10,
        "prices": [4, None, 8, None],
        "newest": [2**63 - 1, category_of("x")],
        "earlier": 1,
    }


def test_a_window_holds_its_oldest_instant_and_not_the_present():
    records = [happened(age) for age in (-1, 0, 0.000001, 60, 60.000001)]
    assert read(records, count=events.within("1m").count())["count"] == 2


@pytest.mark.parametrize(("later_s", "expected"), [(0, None), (1, 5), (60, 5), (61, None)])
def test_a_value_is_missing_before_it_is_set_and_after_its_lifetime(later_s, expected):
    records = [{"type": "profile", "user": "u", "time": NOW, "fields": {"score": 5}}]
    assert read(records, now=NOW + later_s, score=profile.number("score", "60s"))["score"] == expected


def test_a_failure_reaches_only_the_features_that_depend_on_it():
    records = [happened(1, action="search", price="free"), happened(2, action="buy", price=3)]
    values = read(
        records,
        {"hour": 0},
        spent=events.where(action == "buy").sum(price),
        everything=events.sum(price).otherwise(0),
        logged=request.number("hour").log().bucket([1]),
        ratio=1 / request.number("hour"),
    )
    assert dict(values) == {"spent": 3, "everything": None, "logged": None, "ratio": None}
    assert values.failures == {"everything": RUN_FAILURE, "logged": RUN_FAILURE}
    assert values.missing == values.failures | {"ratio": NO_VALUE}
    assert np.isnan(values.numbers).tolist() == [False, True, True] and values.categories.tolist() == [-1]


@pytest.mark.parametrize(
    "spellings",
    [
        [17, 17.0, "17", "17.0", " 17 ", np.int8(17), Decimal("17.00")],
        [True, "TRUE", 1],
        [-5, "-5", -5.0],
        [0, -0.0],
        [2.5, "2.5"],
    ],
)
def test_a_value_means_the_same_however_it_is_typed(spellings):
    features = {"number": request.number("x"), "is": request.category("x") == spellings[0]}
    for spelling in spellings:
        assert dict(read([], {"x": spelling}, **features)) == {"number": float(spellings[0]), "is": 1}


def test_different_texts_are_different_categories():
    texts = ["01234", "1234", "17.10", "17.1", "us", "US", str(2**64), str(2**64 + 1), -1, -2]
    assert len({*map(category_of, texts), -1, -2}) == len(texts) + 2


def test_hashes_never_change_since_models_are_trained_on_them():
    country = request.category("country")
    values = read([], {"country": "US"}, plain=country, row=country.cross(country).hash(1_000_000))
    assert dict(values) == {"plain": -1777716306307293379, "row": 379742}


def test_a_batch_gives_arrays_for_a_model():
    store = MemoryStore()
    store.write([happened(1, ad=5), happened(2, ad=6)])
    features = [feature("ads", events.last(3, event.category("ad"))), feature("count", events.count())]
    batch = Reader(store, features=features).read_many(
        {"user": user, "now": NOW} for user in ("u", "new", None)
    )
    assert batch["ads"].tolist() == batch.categories.tolist() == [[5, 6, -1], [-1, -1, -1], [-1, -1, -1]]
    assert batch["count"].tolist() == [2, 0, 0] and batch.row(-3)["ads"] == [5, 6, None]
    with pytest.raises(KeyError, match="did you mean 'count'"):
        batch["cuont"]


def test_bad_requests_name_the_cause():
    reader = Reader(MemoryStore(), features=[feature("x", request.number("x"))])
    assert reader.read(fields={"x": 1, "unused": [1, 2]})["x"] == 1
    for arguments, message in [
        ({"now": NOW * 1000}, "now: .* use seconds"),
        ({"user": 1.5}, "user: expected"),
        ({"usr": 1}, "did you mean 'user'"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            reader.read_many([arguments])


@pytest.mark.parametrize("odd", [[1, 2], {"a": 1}, float("inf"), 2**300, b"x"])
def test_a_request_field_that_cannot_be_read_fails_only_the_features_that_read_it(odd):
    values = read(
        [happened(1)],
        {"odd": odd, "hour": 9},
        number=request.number("odd").otherwise(0),
        category=request.category("odd").otherwise("none"),
        hour=request.number("hour"),
        count=events.count(),
    )
    assert dict(values) == {"number": None, "category": None, "hour": 9, "count": 1}
    assert values.failures == dict.fromkeys(["number", "category"], RUN_FAILURE)


def test_a_field_that_one_record_sets_and_clears_is_set():
    for score in range(20):
        record = {"type": "profile", "user": "u", "time": NOW - 1, "fields": {"x": score}, "clear": ["x"]}
        assert read([record], x=profile.number("x"))["x"] == score


def test_a_plan_too_large_to_address_is_refused(monkeypatch):
    monkeypatch.setattr("mirach_features.plan.linker.MAX_BUFFER_WORDS", 2**17)
    with pytest.raises(InvalidInput, match="need 3 MiB a request; the limit is 1"):
        read([], wide=events.sum(sum(price * factor for factor in range(200))))
