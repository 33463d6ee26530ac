"""Every way to reach an index gives what the `Index` itself gives."""

import asyncio
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from functools import reduce
from types import MappingProxyType

import numpy as np
import pytest

from mirach import AsyncClient, Index, InvalidRequest, Reason
from tests.oracle import ATTRIBUTES, LABELS, BruteForce, World, assert_same_reply

NAN = float("nan")
USER = {"k": 5, "experts": {"values": [[1.0] * 7]}}
AD = {"id": 1, "targeting": "true", "embedding": [1.0] * 7}


class Awaited:
    def __init__(self, cluster, address):
        self.runner, self.client = cluster.enter_context(asyncio.Runner()), AsyncClient(address)
        cluster.callback(lambda: self.runner.run(self.client.close()))

    def __getattr__(self, name):
        return lambda *arguments: self.runner.run(getattr(self.client, name)(*arguments))


def new_index():
    return Index(7, ATTRIBUTES, LABELS)


@pytest.fixture(params=["client", "async", "one shard", "three shards"])
def remote(request, cluster):
    server = cluster.node(new_index())
    if request.param == "async":
        return Awaited(cluster, server.address)
    if request.param == "one shard":
        server = cluster.router([server, cluster.node(new_index())])
    if request.param == "three shards":
        server = cluster.router(
            [server, cluster.node(new_index())], *([cluster.node(new_index())] for _ in "ab")
        )
    return cluster.client(server)


def test_random_records_and_requests(remote):
    world, index, oracle, reasons = World(1), new_index(), BruteForce(ATTRIBUTES, LABELS), Counter()
    for records in (world.records(700), world.records(100)):
        assert remote.apply(records) == index.apply(records)
        oracle.apply(records)
    assert (remote.stats().ads, remote.stats().campaigns) == (len(index), index.stats().campaigns)
    extras = {"funnel": lambda: True, "details": lambda: True}
    requests = [world.request() | world.sometimes(0.5, **extras) for _ in range(70)]
    assert remote.search_many(requests) == index.search_many(requests)
    for request in requests:
        reply = remote.search(request)
        assert reply == index.search(request)
        assert_same_reply(reply, oracle.search(request))
        wide = request | {"k": 300, "floor": None, "max_per_advertiser": None, "paths": None}
        eligible = index.search(wide).ids
        for ad in (world.randrange(world.ads), *world.sample(eligible, min(len(eligible), 2))):
            expected = index.explain(ad, request)
            assert remote.explain(ad, request) == expected
            reasons[expected.reason] += 1
    assert {"served", "outranked", "capped", "below_floor", "targeting", "unknown"} <= set(reasons)


def test_ties_large_ids_and_one_advertiser_owning_the_top(remote):
    index, top = new_index(), 2**63 - 1
    ads = [AD | {"id": top - at, "bid_type": "cpm", "bias": at % 3, "advertiser_id": top} for at in range(60)]
    ads += [
        AD | {"id": 2**53 + at, "bid_type": "cpm", "bid": 0.5, "advertiser_id": at % 4} for at in range(30)
    ]
    ads += [AD | {"id": at, "bid_type": "cpm", "bid": 0.1} for at in range(5)]
    assert remote.apply(ads) == index.apply(ads)
    for options in ({}, {"max_per_advertiser": 2}, {"exclude": {"ads": [str(top - 59)], "advertisers": [1]}}):
        request = USER | {"k": 13, "details": True} | options
        assert remote.search(request) == index.search(request)
        for ad in (top, 2**53 + 1, 2**53 + 28, 4):
            assert remote.explain(ad, request) == index.explain(ad, request)


def test_other_spellings_of_a_request(remote):
    index, world = new_index(), World(3)
    records = world.records(300)
    remote.apply(records), index.apply(records)
    for options in (
        {"k": np.int64(9), "attributes": {"age": np.int32(30), "interest": {"a"}, "country": None}},
        {"attributes": MappingProxyType({"interest": np.array(["a", "b"]), "n": 2**63 - 1, "age": "31"})},
        {"experts": {"values": np.arange(14.0).reshape(7, 2).T, "biases": (0, 1)}, "rank_by": " Relevance"},
        {"experts": {"values": np.ones((2, 14), np.float32)[:, ::2]}, "exclude": {"ads": np.arange(90)[::2]}},
        {"now": datetime(2027, 3, 2, tzinfo=UTC), "filter": " ", "max_per_advertiser": 10**30, "paths": {}},
        {"now": "1969-12-31T23:59:59.25Z", "attributes": {"country": "\0é😀"}},
        {
            "withheld": ["age"],
            "funnel": True,
            "paths": {"z": {"withheld": []}, "": {"funnel": False}, "a": {}},
        },
        {"k": None, "paths": {"b": {"k": 1, "details": True, "paths": None}, "a": {"k": 2, "floor": 1e9}}},
        {"attributes": {"other": object()}, "ignore_undeclared": True},
    ):
        request = USER | {"now": 1_804_000_000} | options
        assert remote.search(request) == index.search(request)
        assert list(remote.search(request).paths) == list(index.search(request).paths)


def test_a_paths_withheld_adds_to_the_requests(remote):
    remote.apply(
        AD | {"id": at, "targeting": f"not exists({name})"} for at, name in enumerate(["age", "country", "n"])
    )
    paths = {"same": {}, "empty": {"withheld": []}, "more": {"withheld": ["country"]}}
    request = USER | {"withheld": ["age"], "paths": paths}
    assert [path.ids for path in remote.search(request).paths.values()] == [[1, 2], [1, 2], [2]]
    assert [path.served for path in remote.explain(1, request).paths.values()] == [True, True, False]


def refusal(call, *arguments):
    with pytest.raises(InvalidRequest) as caught:
        call(*arguments)
    return str(caught.value)


def test_refusals(remote):
    index = new_index()
    faults = [
        {"k": 0},
        {"k": True},
        {"kk": 1},
        {"user": {"id": 1}},
        {"experts": {"values": [[1.0] * 6]}},
        {"experts": {"values": [[1.0] * 7], "keys": [[NAN] * 7]}},
        {"experts": {"values": [[1.0] * 7], "biases": [NAN]}},
        {"attributes": {"contry": "US"}},
        {"attributes": {"age": 31.0}},
        {"attributes": {"age": NAN}},
        {"attributes": {"age": 2**64}},
        {"attributes": {"country": True}},
        {"attributes": {"country": "\ud800"}},
        {"attributes": {"at": {"lat": 91, "lon": 0}}},
        {"attributes": {"interest": ["a"] * 10_001}},
        {"withheld": ["agé"]},
        {"filter": "width in [1"},
        {"exclude": {"ads": [-1]}},
        {"exclude": {"ads": list(range(100_001))}},
        {"paths": {"z": {"filter": "nothing in [1]"}, "a": {"attributes": {"no": 1}}}},
    ]
    for request in (*(USER | fault for fault in faults), [], None):
        assert refusal(remote.search, request) == refusal(index.search, request)
        assert refusal(remote.explain, 1, request) == refusal(index.explain, 1, request)
        many = [USER] * 33 + [request, USER | {"k": -1}]
        assert refusal(remote.search_many, many) == refusal(index.search_many, many)
    assert refusal(remote.explain, -1, USER) == refusal(index.explain, -1, USER)
    assert "attributes.country" in refusal(remote.search, USER | {"attributes": {"country": b"US"}})
    assert "Unicode" in refusal(remote.search, USER | {"filter": "category in ['\ud800']"})
    assert remote.search_many([]) == []


def test_rejected_records(remote):
    index = new_index()
    records = [
        *(AD | {"id": at, "embedding": np.ones(7, np.float32)} for at in range(2100)),
        AD | {"id": 2, "start": datetime(2020, 1, 1, tzinfo=UTC), "version": 3},
        AD | {"id": 2, "version": 2},
        AD | {"start": datetime(2020, 1, 1)},
        AD | {"bid": NAN},
        AD | {"id": 3, "embedding": [NAN] * 7, "paused": True},
        AD | {"id": 2.0**60},
        AD | {"targeting": "contry in [US]"},
        AD | {"type": "campain"},
        {"type": "campaign", "id": 1},
        {"targeting": "true"},
        "text",
        None,
    ]
    report = index.apply(records)
    assert remote.apply(iter(records)) == report
    assert (report.stale, len(report.rejected)) == (1, 10)
    assert remote.explain(3, USER) == index.explain(3, USER)
    assert index.explain(3, USER).reason is Reason.REJECTED
    with pytest.raises(TypeError, match="single record"):
        remote.apply(AD)


def test_every_spelling_of_a_record_arrives_as_it_was_given(remote):
    index, vector = new_index(), np.random.default_rng(0).normal(size=7)
    embeddings = [vector, vector.astype(">f4"), vector.astype("f2"), vector.repeat(2).astype("f4")[::2]]
    embeddings += [tuple(vector), list(range(7)), vector[:6], [], [1e39] * 7, [True] * 7, "text"]
    embeddings += [np.full(7, np.inf, np.float32), np.zeros(5000, np.float32), 3]
    records = [AD | {"id": at, "embedding": each} for at, each in enumerate(embeddings)]
    records += [AD | {"id": 50, "labels": {"category": "Zürich"}, "bid": None}]
    report = index.apply(records)
    assert (remote.apply(records), report.applied) == (report, 7)
    for request in (USER | {"k": 50}, USER | {"filter": "category in ['Zürich']"}):
        assert remote.search(request) == index.search(request)
    assert remote.apply([AD | {"labels": {"category": b"wine"}}]).applied == 0


def test_a_record_that_cannot_be_sent_is_rejected_alone_and_still_stops_its_ad(remote):
    index, ads = new_index(), [AD | {"id": at, "version": 5} for at in range(40)]
    remote.apply(ads), index.apply(ads)
    faults = [
        {"labels": {np.int64(1): 3}},
        *({"labels": {"width": reduce(lambda inner, _: [inner], range(depth), [])}} for depth in (600, 3000)),
        {"bid": 10**5000},
        {"start": Decimal(1_800_000_000)},
    ]
    wishes = [{}, {"paused": True}, {"Deleted": " Yes"}, {"paused": np.True_, "version": 4}]
    changes = [fault | wish for fault in faults for wish in wishes]
    changes += [{"targeting": "x" * (17 << 20), "paused": True}, {"paused": Decimal(1)}]
    records = [AD | {"id": at} | change for at, change in enumerate(changes)]
    records.insert(3, AD | {"id": Decimal(50), "bid": Decimal("1.5"), "embedding": [Decimal("0.1")] * 7})
    report, expected = remote.apply(records), index.apply(records)
    assert (report.applied, report.stale) == (expected.applied, expected.stale) == (1, 0)
    assert [each.position for each in report.rejected] == [each.position for each in expected.rejected]
    assert "the limit is 16 MiB" in report.rejected[-2].reason
    assert remote.search(USER | {"k": 50}) == index.search(USER | {"k": 50})
    assert remote.search(USER).eligible == 41 - 12


def test_records_before_an_iterables_failure_are_applied(remote):
    with pytest.raises(ZeroDivisionError):
        remote.apply(AD | {"id": 6 // at} for at in (2, 1, 0))
    assert remote.stats().ads == 2
