"""A batch is one replay of what was recorded for its shape, and nothing of an earlier batch stays in it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.gpu.devices import IS_INTERPRETED

SMALL = {"block_slots": 512, "shared_block_slots": 512, "spare_finalists": 16, "shared_from": 0.0}
interpreted = pytest.mark.skipif(not IS_INTERPRETED, reason="it looks inside the stand-in for CUDA graphs")


def ads(ids, seed=0):
    random = np.random.default_rng(seed)
    return [
        {"id": id_, "targeting": f"x in [a{id_ % 3}, b{id_ % 400}]", "advertiser_id": id_ % 200}
        | {"labels": {"size": id_ % 5}, "embedding": random.normal(size=4), "bid": random.random()}
        for id_ in ids
    ]


def request(seed, **options):
    random = np.random.default_rng(seed)
    values = [f"a{seed % 3}", *(f"b{n}" for n in random.integers(400, size=random.integers(1, 6)))]
    experts = {"values": random.normal(size=(random.integers(1, 9), 4))}
    return {"k": int(random.integers(1, 17)), "attributes": {"x": values}, "experts": experts} | options


@pytest.fixture
def pair(twins, monkeypatch):
    from tests.gpu.recorder import Recorder

    pair = twins(4, {"x": "string"}, {"size": "integer"}, **SMALL)
    device = pair.backend.device
    device.tile = lambda setting, needed: min(setting, 512)  # fixed, as on a card
    pair.recorder = Recorder(device, monkeypatch) if IS_INTERPRETED else None
    pair.recordings = pair.backend.workspace.recordings
    pair.apply(ads(range(2100)))
    return pair


def test_one_graph_answers_other_batches_of_its_shape_and_follows_updates(pair):
    def batch(seed, size):
        options = {"filter": f"size not in [{seed % 5}]", "exclude": {"ads": list(range(seed, 900, 7))}}
        options |= {"rank_by": ("ecpm", "relevance")[seed % 2], "max_per_advertiser": 1 + seed % 2}
        return [request(10 * seed + n, floor=20.0 * seed, **options if n == 0 else {}) for n in range(size)]

    for seed, size in enumerate([8, 5, 7]):
        pair.check(*batch(seed, size))
    pages = pair.backend.resident.tables.page_count
    pair.apply([*ads(range(2000, 2200), seed=1), {"id": 3, "deleted": True}])
    pair.check(*batch(3, 6))
    (recording,) = pair.recordings.values()
    assert recording.graph and pair.backend.resident.tables.page_count > pages
    assert pair.backend.device.capture_failure is None


@interpreted
def test_a_search_is_one_replay_one_wait_and_a_copy_each_way(pair):
    for seed in range(2):
        pair.recorder.replays = pair.recorder.waits = 0
        pair.check(request(seed), request(9, experts={"values": np.eye(12, 4)}))
    (graph,) = pair.recorder.graphs
    copies = [at for at, (call, *_) in enumerate(graph.nodes) if "copy_" in str(call)]
    assert (pair.recorder.replays, pair.recorder.waits, copies) == (1, 1, [0, len(graph.nodes) - 1])
    assert pair.launched.count("score_exactly") == 2


@pytest.mark.parametrize("cause", ["more ads", "a first flight", "a larger search"])
def test_no_graph_outlives_a_tensor_that_it_points_to(pair, cause):
    for _ in range(2):
        pair.check(request(0))
    (old,) = pair.recordings.values()
    if cause == "more ads":
        pair.backend.reserve(5000)
    elif cause == "a first flight":
        pair.apply([ad | {"end": 1} for ad in ads(range(0, 2100, 2))])
    else:
        pair.check(request(0, k=100))
    assert old.graph and old not in pair.recordings.values()
    pair.check(request(0))


def test_the_least_recently_used_shape_goes(pair, monkeypatch):
    monkeypatch.setattr("mirach_kernels.gpu.workspace.MOST_RECORDINGS", 2)
    for k in (128, 64, 128, 32):
        pair.gpu.search(request(0, k=k))
    assert [shape.passes[0].finalist_room for shape in pair.recordings] == [2 * 128 + 16, 2 * 32 + 16]


@interpreted
def test_searches_go_on_if_a_capture_fails(pair, caplog):
    pair.recorder.failure = "operation not permitted when stream is capturing"
    for seed in range(3):
        pair.check(request(seed))
    assert pair.recorder.replays == 0 and caplog.text.count(pair.recorder.failure) == 1


def test_threads_share_the_graphs(pair):
    requests = [request(seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(pair.gpu.search, requests)) == pair.check(*requests)


def test_a_search_in_inference_mode_does_not_spoil_later_ones(pair):
    import torch

    with torch.inference_mode():
        pair.check(request(0))
    pair.check(request(1))
