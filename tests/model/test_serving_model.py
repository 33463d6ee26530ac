import numpy as np
import pytest

from mirach_features import MemoryStore, Reader
from mirach_model.bundle import load_model
from mirach_protocol.errors import InvalidInput
from tests.model.bundles import ADS, EVENTS, PROFILES, USERS, tiny_bundle

IDS, FEATURES = [ad["id"] for ad in ADS], [ad["features"] for ad in ADS]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load_model(tiny_bundle(tmp_path_factory.mktemp("bundle")))


@pytest.fixture(scope="module")
def reader(model):
    store = MemoryStore()
    assert not store.write(EVENTS + PROFILES)
    return Reader(store, features=model.feature_configs)


def test_a_user_does_not_depend_on_the_batch(model, reader):
    requests = [{"user": user["id"], "now": "2024-01-01T00:00:00Z"} for user in USERS] * 15 + [{}]
    together = model.encode_users(reader.read_many(requests))
    assert [each.shape for each in together] == [(301, 4, 8), (301, 4, 8), (301, 4)]
    assert all(each.dtype == np.float32 and np.isfinite(each).all() for each in together)
    for at in (0, 7, 299, 300):
        for alone, batched in zip(
            model.encode_users(reader.read_many([requests[at]])), together, strict=True
        ):
            np.testing.assert_array_equal(alone[0], batched[at])
    assert len(np.unique(together[0][:20, 0, 0])) == 20


def test_a_requests_fields_stand_in_for_a_profile(model, reader):
    def values(**request):
        return model.encode_users(reader.read_many([request]))[0]

    assert (values(user="nobody") == values()).all()
    assert (values(fields={"country": "US"}) != values()).any()
    assert (values(user="u1", fields=USERS[1]["features"]) == values(user="u1")).all()
    assert (values(user="u1", fields={"age": 55}) != values(user="u1")).any()
    assert np.isfinite(values(fields={"age": 1e300, "country": ["a", "list"]})).all()


def test_an_ad_does_not_depend_on_the_batch(model):
    together = model.read_ads(IDS, FEATURES)
    for at in (0, 31, 59):
        np.testing.assert_array_equal(model.read_ads([IDS[at]], [FEATURES[at]])[0], together[at])


def test_nothing_in_gives_nothing_out(model, reader):
    assert [each.shape for each in model.encode_ads(model.read_ads([], []), [])] == [(0, 8), (0,)]
    assert model.encode_users(reader.read_many([]))[0].shape == (0, 4, 8)


def test_delivery_moves_the_bias(model):
    contexts = [None, {}, {"unused": "x"}, {"impressions_1h": 900, "clicks_1h": 1}, {"clicks_1h": 90}]
    _, biases = model.encode_ads(model.read_ads([1] * 5, FEATURES[:1] * 5), contexts)
    assert biases[3] < biases[0] == biases[1] == biases[2] < biases[4]


def test_spellings_of_one_value_agree(model):
    plain = {"topic": "golf", "price": 17, "tags": "tag1", "title": "new golf offer"}
    other = {
        "topic": [" golf"],
        "price": "17.0",
        "tags": ["tag1", None],
        "title": "New GOLF offer!",
        "later": 1,
    }
    model.check_features(other)
    first, second = model.read_ads([999, 2**63 - 1], [plain, other])
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        ([1], "features: expected an object"),
        ({"price": "cheap"}, "features.price: expected a finite number"),
        ({"price": [1, 2]}, "features.price: expected a finite number"),
        ({"price": float("nan")}, "features.price: expected a finite number"),
        ({"topic": 10**400}, "features.topic: expected a finite number"),
        ({"tags": [["a"]]}, "features.tags: expected numbers, text"),
        ({"other": {"a": 1}}, "features.other: expected numbers, text"),
        ({"tags": ["a"] * 5000}, "features.tags: 5,000 items"),
        ({"title": "a" * 70_000}, "features.title: 70,000 characters"),
    ],
)
def test_bad_features_are_named(model, features, cause):
    with pytest.raises(InvalidInput, match=cause):
        model.check_features(features)


@pytest.mark.parametrize("value", ["many", float("inf"), [1], {"a": 1}])
def test_a_bad_context_is_named(model, value):
    with pytest.raises(InvalidInput, match=r"context\.clicks_1h: expected a finite number"):
        model.check_context({"clicks_1h": value})
