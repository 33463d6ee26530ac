import random

import numpy as np
import pytest
import torch

from mirach_features import MemoryStore, Reader, event, events, feature, profile, request
from mirach_model.data.dataset import Dataset
from mirach_model.data.events import Events
from mirach_model.data.examples import TEST, TRAIN, VALIDATION, find_examples
from mirach_model.data.history import History
from mirach_model.data.logs import Logs
from mirach_model.evaluation.requests import Requests
from mirach_model.inputs.fields import infer_fields
from mirach_model.settings import Recipe
from mirach_model.training.summary import summary
from mirach_protocol.errors import InvalidInput
from tests.model.bundles import EVENTS, LOGS, PROFILES, START_S


def log(*rows, names=("user", "time", "ad", "action")):
    return {name: [row[at] for row in rows] for at, name in enumerate(names)}


def labels(columns):
    read = Events(columns, Recipe())
    examples, _ = find_examples(read, Recipe(), [2**62, 2**62])
    times = read.times_us[examples.rows] // 10**6
    return list(zip(times.tolist(), read.ads[examples.rows].tolist(), examples.clicked.tolist(), strict=True))


def test_a_click_is_credited_to_its_impression():
    rows = [
        ("a", 10, 1, "impression"),
        ("a", 20, 1, "Impression"),
        ("b", 21, 1, "impression"),
        ("b", 21, 1, "impression"),  # logged twice
        ("a", 25, 1, "CLICK"),
        ("a", 26, 1, "click"),  # a double click
        ("a", 30, 2, "click"),  # its impression was lost
        ("a", 40, 3, "like"),
        ("a", 41, None, "page view"),
        ("b", 200_000, 1, "click"),  # over a day later
    ]
    expected = [(10, 1, False), (20, 1, True), (21, 1, False), (30, 2, True), (200_000, 1, True)]
    assert labels(log(*rows)) == labels(log(*rows[::-1])) == expected


@pytest.mark.parametrize(
    ("user", "details", "count"),
    [
        ("a", {"id": [1, 2, 3]}, 3),
        ("a", {"id": [1, 1, 2], "surface": ["feed", "story", "feed"]}, 2),
        ("a", {"id": [None, None, None], "surface": ["feed", "story", "feed"]}, 2),
        ("a", {"slot": [1, 2, 3]}, 3),
        ("a", {"unnamed 0": [1, 2, 3]}, 1),
        (None, {}, 3),
        (None, {"id": [1, 1, 2]}, 2),
    ],
)
def test_impressions_at_one_time_are_told_apart_as_they_are_online(user, details, count):
    assert (
        labels(log(*[(user, 10, 1, 0)] * 3, names=("user", "time", "ad", "clicked")) | details)
        == [(10, 1, False)] * count
    )


def test_anonymous_clicks_are_not_one_users_double_click():
    rows = [(None, 3600, 1, "impression")] * 5 + [(None, 3600, 1, "click")] * 3
    assert sorted(clicked for *_, clicked in labels(log(*rows))) == [False] * 2 + [True] * 3


def test_ids_keep_every_digit():
    big = [2**62 + ad for ad in LOGS.events["ad"]]
    ads = {str(2**62 + ad): features for ad, features in LOGS.ads.items()}  # as JSON gives them
    data = Dataset(Logs(LOGS.events | {"ad": list(map(str, big))}, ads, LOGS.profiles), Recipe(history=8))
    small = Dataset(LOGS, Recipe(history=8))
    assert (data.catalogue.keys - 2**62).tolist() == small.catalogue.keys.tolist()
    assert all(map(torch.equal, [*data.users, *data.ads], [*small.users, *small.ads]))
    for bad in (-2, 2**63, "shoes", None):
        with pytest.raises(InvalidInput, match="an ad's id"):
            History(LOGS._replace(ads={bad: {}}), Recipe())


def test_a_huge_users_exclusions_are_held_once():
    steps = np.random.default_rng(0).permutation(4000)
    history = History(Logs({"user": steps * 0, "time": steps, "ad": steps % 3900}), Recipe(repeats=False))
    requests = Requests(history, TEST, 100)
    for time_us, excluded in zip(requests.times_us, requests.excluded, strict=True):
        assert excluded.tolist() == list(range(min(time_us // 10**6, 3900)))
        assert np.shares_memory(excluded, requests.excluded[0])


@pytest.mark.parametrize(
    ("yes", "no"), [(1, 0), (True, False), ("TRUE", None), ("Yes", "no"), ("1.0", "0.0")]
)
def test_a_column_of_answers(yes, no):
    columns = log(
        ("a", 1, 7, yes), ("a", 2, 8, no), (None, 3, 9, yes), names=("User", "TIME", "Ad", "Clicked")
    )
    assert labels(columns) == [(1, 7, True), (2, 8, False), (3, 9, True)]
    history = feature(
        "history", events.where(Events(columns, Recipe()).engaged).last(2, event.category("Ad"))
    )
    store = MemoryStore()
    store.write(
        {"user": "a", "time": ad, "fields": {"Ad": ad, "Clicked": each}} for ad, each in [(7, yes), (8, no)]
    )
    assert Reader(store, features=[history]).read("a")["history"] == [7, None]


@pytest.mark.parametrize(
    ("name", "yes", "no"),
    [
        ("is_clicked", 1, 0),
        ("Was Clicked?", "yes", "no"),
        ("clicks", 1, None),
        ("event_type", "Click", "impression"),
        ("label", "click", "impression"),
    ],
)
def test_an_outcome_under_another_name_is_found(name, yes, no):
    columns = log(("a", 1, 7, yes, 0), ("a", 2, 8, no, 1), names=("user", "time", "ad", name, "is_mobile"))
    assert labels(columns) == [(1, 7, True), (2, 8, False)]


def test_an_outcome_is_not_guessed():
    columns = {"user": [1, 1], "time": [1, 2], "ad": [7, 8], "clicks": [1, 3], "clicks_before": [0, 1]}
    assert labels(columns) == [(1, 7, True), (2, 8, True)]
    with pytest.raises(InvalidInput, match="both 'clicks' and 'kind' seem to say"):
        labels(columns | {"clicks": [0, 1], "kind": ["click", "view"]})


@pytest.mark.parametrize("days", [(90, 9, 1), (1, 98, 1), (1, 1, 98), (50, 49, 1)])
def test_three_dates_are_enough_to_split(days):
    dates = np.repeat([0, 1, 2], days)
    history = History(Logs({"user": range(100), "time": dates * 86_400, "ad": np.arange(100) % 5}), Recipe())
    assert history.examples.parts.tolist() == dates.tolist()


def test_other_tables_may_keep_the_usual_names():
    def renamed(columns, **names):
        return {names.get(name, name): column for name, column in columns.items()}

    delivery = {"id": [5], "time": [START_S], "version": [9], "spend": [2.0]}
    logs = LOGS._replace(events=renamed(LOGS.events, user="uid", time="at", ad="item"), delivery=delivery)
    data = Dataset(logs, Recipe(user_column="uid", time_column="at", ad_column="item"))
    assert all(map(torch.equal, data.users, Dataset(LOGS, Recipe()).users))
    assert data.delivery.names == ["spend"]


CLICKS = {name: LOGS.events[name] for name in ("user", "time", "ad")}


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({}, None),
        ({"events": CLICKS | {"y": [at % 2 for at in range(len(EVENTS))]}}, "--click-column: y"),
        (
            {"events": CLICKS | {"user": ["1.23457E+15"] * len(EVENTS)}, "profiles": None},
            "rounded users' ids",
        ),
        ({"profiles": {"user": ["U1"], "age": [30]}}, "profiles has no user of the events"),
        ({"profiles": LOGS.profiles | {"time": [2 * START_S] * 20}}, "profiles has no user of the events"),
        ({"ads": {999: {"topic": "golf"}}}, "no ad that has features is in the events"),
        ({"delivery": {"ad": [5], "time": [2 * START_S], "spend": [1]}}, "delivery log has no ad"),
        ({"events": {name: column[:200] for name, column in CLICKS.items()}}, "so few clicks"),
    ],
)
def test_logs_that_would_train_badly_get_a_warning(change, warning):
    data = Dataset(LOGS._replace(**{"events": CLICKS} | change), Recipe(validation_share=0.4))
    warnings = [line for line in summary(data) if line.startswith("Warning")]
    assert [warning in line for line in warnings] == [True] * bool(warning)


def test_training_sees_what_serving_would_have():
    data, store = Dataset(LOGS, Recipe(history=8)), MemoryStore()
    store.write(EVENTS + PROFILES)
    asked = [{"user": EVENTS[row]["user"], "now": EVENTS[row]["time"]} for row in data.examples.rows]
    served = data.user_inputs.arrays(Reader(store, features=data.user_inputs.configs).read_many(asked))
    assert all(map(torch.equal, served, data.users))
    assert data.users.recent[-1].all() and not data.users.recent[0].any() and data.users.tokens.all()


def test_the_future_changes_no_example():
    data = Dataset(LOGS, Recipe(history=8))
    is_late = np.array(LOGS.events["time"]) * 10**6 >= data.cuts_us[1]
    changed = LOGS.events | {"ad": np.where(is_late, 1, LOGS.events["ad"])}
    other = Dataset(LOGS._replace(events=changed), Recipe(history=8), cuts_us=data.cuts_us)
    assert is_late.any() and all(map(torch.equal, [*data.users, *data.ads], [*other.users, *other.ads]))


def test_counted_delivery_is_of_the_past_alone():
    delivery, choices = History(LOGS, Recipe()).delivery, random.Random(1)
    asked = [(each["fields"]["ad"], each["time"] + choices.choice([0, 1, 3600, 3601])) for each in EVENTS]
    asked.append((999, START_S + 9000))

    def count(ad, now, action, span):
        return sum(
            e["fields"] == {"ad": ad, "action": action} and now - span <= e["time"] < now for e in EVENTS
        )

    windows = [(action, span) for action in ("impression", "click") for span in (3600, 86_400, 604_800)]
    ads, times = np.array(asked).T
    assert delivery.names == [
        f"{kind}_{span}" for kind in ("impressions", "clicks") for span in ("1h", "24h", "7d")
    ]
    assert delivery.at(ads, times * 10**6).tolist() == [[count(*each, *w) for w in windows] for each in asked]


def test_logged_delivery_is_of_the_past_alone():
    logged = log((5, 200, 2.0), (5, 100, 1.0), (6, 50, 9.0), names=("ad", "time", "spend"))
    delivery = History(LOGS._replace(delivery=logged), Recipe()).delivery
    ads, times = np.array([(5, 100), (5, 101), (5, 200), (5, 999), (6, 50), (6, 51), (7, 999), (4, 999)]).T
    expected = [np.nan, 1, 1, 2, np.nan, 9, np.nan, np.nan]
    np.testing.assert_array_equal(delivery.at(ads, times * 10**6)[:, 0], expected)


def test_the_splits():
    history = History(LOGS, Recipe(validation_share=0.1, test_share=0.2))
    parts, clicked = history.examples.parts, history.examples.clicked
    assert (np.diff(parts) >= 0).all()
    assert np.bincount(parts[clicked]) / clicked.sum() == pytest.approx([0.7, 0.1, 0.2], abs=0.01)

    history = History(LOGS, Recipe(split="last"))
    owners = history.events.owners[history.examples.rows]
    for owner in range(20):
        own = history.examples.parts[(owners == owner) & history.examples.clicked].tolist()
        assert own == [TRAIN] * (len(own) - 2) + [VALIDATION, TEST]


def test_thinned_impressions_keep_the_click_rate():
    steps = np.arange(100_000)
    columns = {"user": steps % 50, "time": steps, "ad": steps % 97, "clicked": steps % 100 == 0}
    examples = History(Logs(columns), Recipe()).examples
    assert len(examples.rows) < 35_000 and examples.clicked.sum() == 1000
    assert examples.weights.sum() == pytest.approx(100_000, rel=0.02)


def test_each_surface_has_a_history():
    surfaces = [f"s{at % 7}" for at in range(len(EVENTS))]
    data = Dataset(LOGS._replace(events=LOGS.events | {"surface": surfaces}), Recipe())
    assert data.users.surfaces.shape[1] == 5 and data.users.surfaces.any(2).any(0).all()


def test_a_teams_own_features():
    own = [feature("seen", events.within("1d").count()), feature("age", profile.number("age").bucket([30]))]
    data = Dataset(LOGS._replace(features=own), Recipe())
    assert [config.name for config in data.user_inputs.configs[-2:]] == ["seen", "age"]
    assert data.users.positions.std() > 0 and data.users.tokens.unique().tolist() == [1, 2]
    with pytest.raises(InvalidInput, match="'action' is not known before a request"):
        Dataset(LOGS._replace(features=[feature("cheat", request.category("action"))]), Recipe())


def test_vectors_too_short_to_measure_give_no_nan():
    data = Dataset(LOGS._replace(ads={ad: {"look": [1e-320, 0.0]} for ad in LOGS.ads}), Recipe())
    assert data.ads.vectors.shape[1] == 2 and data.ads.vectors.isfinite().all()


def test_the_kinds_of_fields():
    ads = [
        {
            "price": 1,
            "zip": "01234",
            "brand_id": 7,
            "title": "red shoes",
            "tags": [1, 2],
            "look": [0.5, 1],
            "on": True,
        },
        {
            "price": "2.5",
            "zip": "90210",
            "brand_id": 8,
            "title": "hat",
            "tags": [3, 4],
            "look": [1, 0],
            "no": None,
        },
    ]
    kinds = {field.name: field.kind for field in infer_fields(ads, [])}
    assert kinds == {"price": "number", "title": "text", "look": "vector"} | dict.fromkeys(
        ["zip", "brand_id", "tags", "on"], "category"
    )


@pytest.mark.parametrize(
    ("values", "odd"),
    [
        (["1", "2", "n/a"], "n/a"),
        (["1,5", "2,5"], "1,5"),
        (["$3", "4 kg"], "$3"),
        (["1", "NaN", ""], None),
        (["a", "b", "3"], None),
    ],
)
def test_a_field_that_is_nearly_a_number_gets_a_warning(values, odd):
    infer_fields([{"price": value} for value in values], doubts := [])
    assert [f"because {odd!r} is not" in doubt for doubt in doubts] == [True] * bool(odd)


@pytest.mark.parametrize(
    ("change", "recipe", "cause"),
    [
        ({"ad": "shoes"}, {}, "row 1: ad: an ad's id is a whole number .* give each ad the number"),
        ({"ad": "1.23457E+12"}, {}, "row 1: ad: a spreadsheet has rounded this id"),
        ({"ad": "007"}, {}, "row 1: ad: expected an ad's id, below 2\\^63 and with no leading zero"),
        ({"ad": 2.0**60}, {}, "row 1: ad: an ad's id: expected a whole number"),
        ({"ad": None}, {}, "row 1: ad: a click or impression needs an ad's id"),
        ({"ad": 3}, {}, "at least two ads"),
        ({"action": "tap"}, {}, "say which of 'tap' counts as a click"),
        ({"clicked": 0}, {}, "0 clicks; training needs at least 20"),
        ({"clicked": 2}, {}, "row 1: clicked: expected 1 or 0"),
        ({"time": START_S}, {}, "three different times"),
        ({"time": "2027-01-02 10:00"}, {}, "give the time zone"),
        ({"score": 3.5}, {"teacher_column": "score"}, "row 1: score: expected a ranker's probability"),
        ({}, {"ad_column": "ads"}, "unknown column 'ads'; did you mean 'ad'"),
        ({}, {"request_fields": ("ad",)}, "'ad' is not known before a request"),
    ],
)
def test_a_bad_log_is_named(change, recipe, cause):
    columns = LOGS.events | {name: [value] * len(EVENTS) for name, value in change.items()}
    with pytest.raises(InvalidInput, match=cause):
        Dataset(LOGS._replace(events=columns), Recipe(**recipe))
