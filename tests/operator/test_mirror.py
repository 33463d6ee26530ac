"""News of one object comes from watches, listings and writes, in any order."""

import asyncio

import pytest

from mirach_operator.children.names import INSTANCE
from mirach_operator.kinds import SERVICE
from mirach_operator.running import program
from mirach_operator.running.mirror import Mirror

KEY = "team", "ads"


def service(version, name="ads", namespace="team", index="ads"):
    metadata = {"namespace": namespace, "name": name, "uid": namespace + name, "labels": {INSTANCE: index}}
    return {"metadata": metadata | {"resourceVersion": str(version)}}


def test_late_news_neither_ages_an_object_nor_brings_it_back():
    mirror = Mirror(lambda *_: None)
    for version in (10, 9):
        mirror.note(SERVICE, service(version))
    mirror.drop(SERVICE, service(8))
    assert mirror.of(SERVICE, KEY) == [service(10)]
    mirror.drop(SERVICE, service(11))
    mirror.note(SERVICE, service(10))
    assert mirror.of(SERVICE, KEY) == []


def test_a_listing_drops_only_what_it_could_have_seen():
    mirror, kept = Mirror(lambda *_: None), [service(30, "newer"), service(5, namespace="other")]
    for each in (service(5, "missed"), *kept):
        mirror.note(SERVICE, each)
    mirror.correct(SERVICE, "team", {"items": [], "metadata": {"resourceVersion": "20"}})
    assert mirror.of(SERVICE, KEY) + mirror.of(SERVICE, ("other", "ads")) == kept


def test_what_went_before_the_watches_began_is_noticed_within_seconds(monkeypatch):
    class EmptyApi:
        async def listing(self, *_):
            return {"items": [], "metadata": {"resourceVersion": "20"}}

    async def sleep(seconds):
        if seconds > 5:
            raise TimeoutError

    async def remaining():
        operator = program._Operator(EmptyApi(), None, None, [])
        operator.mirror.note(SERVICE, service(5))
        with pytest.raises(TimeoutError):
            await operator.keep_listing()
        return operator.mirror.of(SERVICE, KEY)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    assert asyncio.run(remaining()) == []


def test_a_relabelled_child_wakes_both_indexes():
    woken = []
    mirror = Mirror(lambda kind, key, old, new: woken.append(key))
    mirror.note(SERVICE, service(1))
    mirror.note(SERVICE, service(2, index="other"))
    assert sorted(woken) == [KEY, KEY, ("team", "other")] and mirror.of(SERVICE, KEY) == []
