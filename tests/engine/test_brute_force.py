"""Every backend equals brute force on seeded random expressions, users and update sequences."""

import pytest

from tests.oracle import ATTRIBUTES, LABELS, BruteForce, World, assert_same_reply


@pytest.mark.parametrize(
    ("seed", "ads", "dim", "batches"),
    [
        (1, 1, 7, [0, 1, 1, 3]),
        (2, 40, 1, [1] * 6 + [30, 30]),
        (3, 300, 7, [300, 50, 400]),
        (4, 200, 100, [250, 250]),
        (5, 60, 1024, [80]),
        (6, 2500, 32, [3000, 3000]),
    ],
)
def test_random_updates_and_requests(new_index, seed, ads, dim, batches):
    world, index, oracle = (
        World(seed, ads, dim),
        new_index(dim, ATTRIBUTES, LABELS),
        BruteForce(ATTRIBUTES, LABELS),
    )
    for size in batches:
        records = world.records(size)
        report = index.apply(records)
        assert report.rejected == []
        assert (report.applied, report.applied + report.stale) == (oracle.apply(records), size)
        assert len(index) == len(oracle)
        requests = [world.request() for _ in range(6)]
        replies = index.search_many(requests)
        for request, reply in zip(requests, replies, strict=True):
            assert_same_reply(reply, oracle.search(request))
        assert index.search(requests[-1]) == replies[-1]
