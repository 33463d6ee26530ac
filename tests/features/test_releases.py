from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

import pytest

from mirach_features import (
    MemoryStore,
    Reader,
    Registry,
    Samples,
    check,
    event,
    events,
    feature,
    profile,
    request,
)
from mirach_features.limits import KEPT_VERSIONS
from mirach_features.stores.store import LIVE
from mirach_protocol.errors import InvalidInput
from tests.services.process import wait_until

NOW = 1_800_000_000
x, action = request.number("x"), event.category("action")
RECORDS = [{"user": "u", "time": NOW - 5, "fields": {"action": "click", "price": 0}}]


def times(name, factor):
    return feature(name, x * factor)


def read(reader):
    return dict(reader.read(fields={"x": 1}))


def test_of_seven_features_with_faults_in_two_one_deploy_puts_five_live(store):
    features = [feature(name, events.within(f"{day}d").count()) for day, name in enumerate("ABCDEFG", 1)]
    features[3] = feature("D", events.sum(action))
    features[6] = feature("G", events.sum(event.number("price").log()))
    done = Registry(store).deploy(features, Samples(RECORDS))
    assert [config.name for config in done.deployed] == list("ABCEF")
    assert [fault.name for fault in done.faults] == ["D", "G"]
    assert (
        "expected a number" in done.faults[0].reason and "fails on sample user 'u'" in done.faults[1].reason
    )
    store.write(RECORDS)
    with Reader(store) as reader:
        assert dict(reader.read("u", now=NOW, timeout_s=60)) == dict.fromkeys("ABCEF", 1)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (events.sum(event.number("prise")), "unknown event field 'prise'; did you mean 'price'"),
        (events.where(event.number("action") > 1).count(), "holds text in the samples"),
        (events.count().log(), "fails on a user with no data"),
        (events.count() + 1, "fails on sample 1: expected 0, got 2.0"),
    ],
)
def test_samples_catch_what_types_cannot(value, message):
    expected = {} if "no data" in message else {"f": 0}
    samples = Samples([*RECORDS, {"type": "request", "user": "u", "time": NOW, "expect": expected}])
    configs, (fault,) = check([feature("f", value)], samples)
    assert not configs and message in fault.reason


def test_two_features_with_one_name_are_both_held_back():
    configs, faults = check([times("a", 1), times("a", 2), times("b", 1), times("b", 1)])
    assert [config.name for config in configs] == ["b"] and [fault.name for fault in faults] == ["a"]


def test_one_feature_is_deployed_rolled_back_and_removed_alone(store):
    registry = Registry(store)
    with Reader(store) as reader:
        first = registry.deploy([times("a", 1), times("b", 10)]).deployed[0]
        for factor in (2, 3, 4):
            registry.deploy([times("a", factor)])
        assert registry.deploy([times("a", 4)]).unchanged[0].name == "a"
        assert registry.deploy([feature("b", events.sum(action))]).faults
        wait_until(lambda: read(reader) == {"a": 4, "b": 10})
        registry.rollback("a")
        wait_until(lambda: read(reader) == {"a": 3, "b": 10})
        assert registry.rollback("a", first.version) == first
        registry.remove("b")
        wait_until(lambda: read(reader) == {"a": 1})
        registry.rollback("b")
        wait_until(lambda: read(reader) == {"a": 1, "b": 10})
    for arguments, message in [(["a"], "no earlier version"), (["aa"], "did you mean 'a'")]:
        with pytest.raises(InvalidInput, match=message):
            registry.rollback(*arguments)


def test_a_pinned_version_cannot_be_changed_or_removed_under_its_model(store):
    registry = Registry(store)
    registry.deploy([times("a", 1), times("b", 2), feature("c", events.count())])
    pinned = registry.pin("ranker", ["b", "a"])
    for factor in range(3, KEPT_VERSIONS + 6):
        registry.deploy([times("a", factor)])
    assert len(registry.past("a")) == KEPT_VERSIONS
    with pytest.raises(InvalidInput, match="a is pinned by ranker"):
        registry.remove("a")
    with pytest.raises(InvalidInput, match="already pins other"):
        registry.pin("ranker", ["b", "a"])
    assert registry.pin("ranker", pinned) == pinned
    assert Reader(store, model="ranker").read(fields={"x": 1}).numbers.tolist() == [2, 1]
    registry.unpin("ranker")
    registry.remove("a")
    with pytest.raises(InvalidInput, match="unknown model 'ranker'"):
        Reader(store, model="ranker")


def test_a_keeper_withdraws_only_what_nobody_else_has_changed_or_pinned(store):
    registry, keepers = Registry(store), dict.fromkeys("abcdef", "me")
    registry.deploy([times(name, 1) for name in keepers])
    registry.deploy([times(name, 2) for name in keepers], keepers=keepers)
    registry.deploy([times("b", 2)])
    registry.deploy([times("c", 2)], keepers={"c": "another"})
    registry.rollback("d")
    registry.pin("ranker", ["e"])
    registry.remove("f")
    registry.rollback("f")
    assert (registry.withdraw(keepers), registry.withdraw(keepers)) == (["a"], [])
    assert [config.name for config in registry.live()[0]] == list("bcdef")
    assert registry.keepers() == {"c": "another", "e": "me"}
    assert registry.rollback("a") == times("a", 2).compile()


def test_only_what_is_asked_for_is_computed_or_fetched():
    store, fetched = MemoryStore(), []
    Registry(store).deploy([feature("age", profile.number("age")), feature("count", events.count())])
    with Reader(store, ["age", "later"]) as reader:
        store.fetch = lambda keys, _: fetched.extend(keys) or [None]
        assert reader.read("u").missing == {"age": "no value", "later": "not deployed"}
        assert fetched == ["profile:u"] and len(reader.plan.steps) == 1
        Registry(store).deploy([times("later", 2)])
        wait_until(lambda: read(reader)["later"] == 2)


def test_a_feature_that_fails_to_load_or_run_is_isolated_counted_and_reported(store, caplog):
    registry = Registry(store)
    registry.deploy([times("a", 1), times("b", 2), feature("c", (x - 1).log())])
    with Reader(store) as reader:
        store.commit(store.revision(), {LIVE: {"b": b'{"format": 9}', "d": b"\xff"}})
        wait_until(lambda: "d" in read(reader))
        before = reader.failures["c"]
        values = reader.read(fields={"x": 1})
        assert dict(values) == {"a": 1, "b": 2, "c": None, "d": None}
        assert set(values.failures) == {"c", "d"} and "reads format 1, not 9" in reader.faults["b"]
        assert reader.failures == {"b": 1, "c": before + 1, "d": 1}
        assert caplog.text.count("feature c:") == 1 and "feature d: cannot be loaded" in caplog.text
        registry.deploy([times("b", 3), times("d", 4)])
        wait_until(lambda: read(reader) == {"a": 1, "b": 3, "c": None, "d": 4})
        assert reader.faults == {}


def test_no_request_is_dropped_or_mixed_during_releases(store):
    registry, done = Registry(store), Event()

    def release(factor):
        filler = sum(request.number(f"{factor}.{at}") for at in range(100))  # so that the graph is compacted
        registry.deploy([times("a", factor), times("b", -factor), feature("filler", filler)])

    def query(seen):
        while not done.wait(0.0005):
            values = reader.read("u", {"x": 1})
            assert values["a"] == -values["b"] and not values.failures
            seen.add(values["a"])

    release(1)
    seen = [set(), set(), set()]
    with Reader(store) as reader, ThreadPoolExecutor() as pool:
        queries = [pool.submit(query, each) for each in seen]
        try:
            for factor in range(2, 40):
                release(factor)
                wait_until(
                    lambda factor=factor: (
                        all(factor in each for each in seen) or any(map(Future.done, queries))
                    )
                )
        finally:
            done.set()
        assert [each.result() for each in queries] == [None] * 3


def test_concurrent_deploys_lose_no_version(store):
    with ThreadPoolExecutor(4) as pool:
        done = list(pool.map(lambda factor: Registry(store).deploy([times("a", factor)]), range(12)))
    registry = Registry(store)
    assert {*registry.past("a"), registry.live()[0][0].version} == {each.deployed[0].version for each in done}
