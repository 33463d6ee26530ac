"""Thresholds and reruns never lose an ad. Small launches bring them on with a few thousand ads."""

import numpy as np
import pytest

ADS = 4096
SMALL = {"block_slots": 256, "shared_block_slots": 256, "spare_finalists": 16, "rerun_slots": 2048}
SMALL |= {"rows": 128, "shared_rows": 128, "workers_per_processor": 3, "threshold_buckets": 128}
USER = {"experts": {"values": [[1.0, 0.0]]}}


def ads(count=ADS, **columns):
    columns = {"id": range(count), "embedding": [[1.0, 0.0]] * count} | columns
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), targeting="true") for row in rows]


def test_ordinary_ads_need_one_sample_and_one_scan(twins):
    random, pair = np.random.default_rng(1), twins(16, **SMALL)
    vectors, bids = random.normal(0, 0.3, (ADS, 16)), random.lognormal(0, 0.5, ADS)
    pair.apply(ads(embedding=vectors, bid=bids, advertiser_id=random.integers(1000, size=ADS)))
    options = [{}, {"rank_by": "relevance"}, {"max_per_advertiser": 1}, {"floor": 1500.0}]
    users = [{"values": values, "keys": keys} for values, keys in random.normal(size=(4, 2, 5, 16))]
    pair.check(*({"k": 20, "experts": user} | more for user, more in zip(users, options, strict=True)))
    assert pair.launched == ["scan", "raise_threshold", "scan", "raise_threshold", "score_exactly"]


@pytest.mark.parametrize("count", [ADS, pytest.param(2_000_000, marks=pytest.mark.large)])
def test_equal_scores_go_by_id(twins, count):
    pair = twins(2, **SMALL if count == ADS else {})
    pair.apply(ads(count, id=np.arange(count)[::-1]))
    assert pair.check(USER | {"k": 5})[0].ids == [0, 1, 2, 3, 4]
    assert pair.launched.count("score_exactly") > 1
    assert pair.gpu.explain(3000, USER | {"k": 5}) == pair.reference.explain(3000, USER | {"k": 5})


@pytest.mark.parametrize("spread", [1.0, -0.5, 1e-7], ids=["rising", "falling", "closer than float32"])
def test_scores_sorted_along_the_slots(twins, spread):
    pair = twins(2, **SMALL)
    pair.apply(ads(bid=1 + np.linspace(0, spread, ADS)))
    pair.check(USER | {"k": 30})


@pytest.mark.parametrize("count", [ADS, pytest.param(400_000, marks=pytest.mark.large)])
@pytest.mark.parametrize("others", [3, 500])
def test_one_advertiser_owns_the_best_ads_under_a_cap(twins, count, others):
    random, pair = np.random.default_rng(2), twins(2, **SMALL if count == ADS else {})
    bids = random.random(count)
    pair.apply(
        ads(count, bid=bids, advertiser_id=np.where(bids > 0.75, 0, 1 + random.integers(others, size=count)))
    )
    assert len(pair.check(USER | {"k": 20, "max_per_advertiser": 2})[0].ids) == min(20, 2 + 2 * others)


def test_a_floor_between_two_floats(twins):
    pair, bids = twins(2, **SMALL), 1 + np.arange(2000) * 1e-12
    pair.apply(ads(2000, bid=bids, bid_type=["cpm"] * 2000))
    (reply,) = pair.check(USER | {"k": 10, "floor": float(bids[-4]), "funnel": True})
    assert reply.ids == [1999, 1998, 1997, 1996]


@pytest.mark.parametrize("seed", range(3))
def test_values_at_the_edges_of_float32(twins, seed):
    random, pair, count = np.random.default_rng(seed), twins(4, **SMALL), 1024
    sizes = np.array([0, 1e-44, 1e-38, 1e-20, 1e-3, 1, 30, 1e4, 1e19, 3e38])

    def draw(*shape):
        return random.uniform(-1, 1, shape) * random.choice(sizes, (shape[0], 1))

    columns = {"embedding": draw(count, 4), "bias": draw(count, 1)[:, 0], "bid": abs(draw(count, 1)[:, 0])}
    pair.apply(ads(count, **columns, bid_type=random.choice(["cpc", "cpm"], count)))
    users = [{"values": draw(2, 4), "keys": draw(2, 4), "biases": draw(2, 1)[:, 0]} for _ in range(2)]
    users.append({"values": random.normal(size=(3, 4))})
    pair.check(*({"k": 40, "experts": user, "rank_by": by} for user in users for by in ("ecpm", "relevance")))


def test_scores_do_not_depend_on_slot_or_batch(twins):
    random, first, second = np.random.default_rng(3), twins(40), twins(40)
    records = ads(300, embedding=random.normal(size=(300, 40)))
    first.apply(records)
    second.apply(records[::-1])
    requests = [{"k": 300, "experts": {"values": random.normal(size=(count, 40))}} for count in (3, 8, 9, 16)]
    assert first.check(*requests) == [second.gpu.search(request) for request in requests]
