"""Every way to reach an index gives what the `Index` itself gives."""

import pytest

from mirach import Index
from tests.oracle import ATTRIBUTES, LABELS, World


@pytest.mark.parametrize("seed", [1, 2])
def test_random_records_and_requests(cluster, seed):
    world, index = World(seed), Index(7, ATTRIBUTES, LABELS)
    client = cluster.client(cluster.node(Index(7, ATTRIBUTES, LABELS)))
    records = world.records(700)
    assert client.apply(records) == index.apply(records)
    assert len(client) == len(index)
    requests = [
        world.request() | world.sometimes(0.5, funnel=lambda: True, details=lambda: True) for _ in range(70)
    ]
    assert client.search_many(requests) == index.search_many(requests)
    for request in requests:
        assert client.search(request) == index.search(request)
        ad = world.randrange(world.ads)
        assert client.explain(ad, request) == index.explain(ad, request)
