"""An embedded index with a model: ads carry features, and deliveries change nothing but their vectors."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from mirach import Index
from mirach_node.store.contents import Contents
from mirach_protocol.errors import InvalidInput
from tests.gpu.devices import require_gpu
from tests.streaming.models import IDS, SPEC, Plain, ad, delivery, modelled, observed, random_records


def with_own_vectors(records):
    """The same ads without a model: each gets the vector of its own features and its last good context."""
    versions, clicks = {}, {}
    for record in records:
        if record.get("type") == "delivery" and "unknown" not in record:
            number, version = record["id"], record.get("version")
            if record["context"]["clicks"] != "many" and (
                version is None or version > versions.get(number, -1)
            ):
                versions[number] = versions.get(number, -1) if version is None else version
                clicks[number] = 0 if record.get("deleted") else record["context"]["clicks"]
    index = Index(2, SPEC["attributes"], backend="cpu", threads=1)
    for record in records:
        if "features" in record:
            last = clicks.get(record["id"], 0)
            record = record | {"embedding": [record["features"]["size"], last], "bias": np.float32(last) / 10}
        index.apply([record])
    return index


@pytest.mark.parametrize("seed", range(5))
def test_any_order_and_batching_equals_vectors_worked_out_by_hand(seed):
    rng, index, records = random.Random(seed), modelled(Plain()), []
    for turn in range(12):
        records += (batch := random_records(rng, rng.choice([1, 4, 30]), turn))
        index.apply(batch)
    assert observed(index) == observed(with_own_vectors(records))


def test_deliveries_and_swaps_reach_the_gpus_copy(request):
    require_gpu(request)
    indexes = [modelled(Plain(), backend) for backend in ("gpu", "reference")]
    search = {"k": 5, "experts": {"values": [[0.01, 0.03]]}}
    steps = [
        lambda index: index.apply([ad(1, 30), ad(2, 20), ad(3, 10, paused=True)]),
        lambda index: index.apply([delivery(2, 9), delivery(3, 50)]),
        lambda index: index.holdings.swap(Plain(reads="weight")),
        lambda index: index.apply([delivery(1, 40), {"id": 2, "deleted": True}]),
    ]
    for step, ids in zip(steps, [[1, 2], [2, 1], [2, 1], [1]], strict=True):
        list(map(step, indexes))
        reply, expected = (index.search(search) for index in indexes)
        assert (reply.ids, reply.scores) == (ids, pytest.approx(expected.scores, rel=1e-5))


def test_neither_a_delivery_nor_a_new_bid_reads_an_ad_again():
    index = modelled(model := Plain())
    index.apply([ad(1), ad(2)])
    index.apply([delivery(1), ad(2, bid=3), delivery(3)])
    assert (model.ads_read, len(index)) == (2, 2)


def test_concurrent_calls_end_as_the_highest_versions():
    index, final = modelled(Plain()), modelled(Plain())

    def records(version):
        return [make(number, version, version=version) for number in IDS for make in (ad, delivery)]

    everything = [record for version in range(1, 40) for record in records(version)]
    random.Random(1).shuffle(everything)
    with ThreadPoolExecutor(4) as pool:
        swaps = pool.map(index.holdings.swap, [Plain("other", 3), Plain()] * 3)
        list(pool.map(index.apply, [everything[at : at + 5] for at in range(0, len(everything), 5)]))
        list(swaps)
    index.holdings.swap(Plain())
    final.apply(records(39))
    assert observed(index) == observed(final)


def test_a_context_lasts_as_long_as_its_ad_and_without_one_as_long_as_a_delete(monkeypatch):
    now_s = 1e9
    monkeypatch.setattr("mirach_node.shard.Contents", partial(Contents, clock=lambda: now_s))
    monkeypatch.setattr("mirach.index.holdings.time", SimpleNamespace(time=lambda: now_s))
    index, final = (modelled(Plain(), deleteRetention=1) for _ in range(2))
    final.apply([ad(1), ad(2), ad(3), delivery(1, 5), delivery(2, 4)])
    index.apply([delivery(1, 5, version=5), delivery(2, 5, version=5), delivery(3, 5, version=5), ad(3)])
    index.apply([ad(1), {"id": 3, "deleted": True}])
    now_s += 1.1
    assert index.apply([delivery(1, 4, version=4), delivery(2, 4, version=4), ad(2), ad(3)]).stale == 1
    assert observed(index) == observed(final)


def test_a_swap_keeps_versions_stops_and_contexts_and_a_model_that_loses_an_ad_is_refused():
    rng, first, second = random.Random(3), Plain(), Plain("second", 5, "weight")
    index, twins = modelled(first), {model: modelled(model) for model in (first, second)}
    for turn, model in enumerate([second, first, second]):
        records, before = random_records(rng, 60, turn), index.shard
        for each in (index, *twins.values()):
            each.apply(records)
        index.holdings.swap(model)
        assert observed(index) == observed(twins[model]) and len(before) == len(index)
    index.apply([ad(99, features={"colour": "red"})])
    with pytest.raises(InvalidInput, match=r"cannot encode 1 of the ads, such as ad 99: features\.colour"):
        index.holdings.swap(Plain(reads="colour"))
    assert index.model is second


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (ad(1, features=None, embedding=[1, 0]), "features is required"),
        (ad(1, features=[1]), "features: expected an object"),
        (ad(1, features={"a": {"b": 1}}), "features.a: expected a number, text"),
        (ad(1, features={"a": [float("nan")]}), "features.a: holds NaN"),
        (ad(1, features={"a": 2**70}), "beyond 64 bits"),
        (ad(1, features={"a": "\ud800"}), "invalid Unicode"),
        (ad(1, features={"a": "x" * 2**20}), "the limit is 1 MiB"),
        (ad(1, 1e300), "the model gives NaN"),
        (delivery(1, [[1]]), "context.clicks: expected a number, text"),
    ],
)
def test_bad_features_and_contexts_are_rejected_alone(record, reason):
    report = modelled(Plain()).apply([ad(2), record, ad(3, features={"size": np.int8(1), "none": None})])
    assert (report.applied, [(each.position, reason in each.reason) for each in report.rejected]) == (
        2,
        [(1, True)],
    )


@pytest.mark.parametrize("extra", [[], [delivery(1, 7)], [ad(5, 1e300)], [ad(5, float("nan"))]])
def test_a_table_equals_its_records(extra):
    records = [ad(1, 2.0), ad(2, features={"weight": 1.0}), ad(3, 1e300, paused=True), *extra]
    index, other = modelled(Plain()), modelled(Plain())
    table = pa.Table.from_struct_array(pa.array(records))
    assert index.apply_table(table) == other.apply(records)
    assert observed(index) == observed(other)
