"""Replicas that are slow, stale or gone, and shards that are missing or mixed up."""

import pytest
from grpc import StatusCode

from mirach import Index, ServiceError
from mirach_node.routing import replicas
from mirach_protocol.errors import InvalidInput
from mirach_protocol.wire.requests import encode_request
from tests.oracle import ATTRIBUTES, LABELS, World
from tests.services.process import HOST, free_ports, wait_until
from tests.serving.cluster import REQUEST, Held, StatedFeed, small_index


def nobody():
    return f"{HOST}:{free_ports(1)[0]}"


def open_held(*ids):
    held = Held(small_index(*ids))
    held.release()
    return held


def test_load_spreads_over_replicas(cluster):
    small_index().search(REQUEST)  # a replica that had to load the kernels would be avoided as slow
    twins = [open_held(), open_held()]
    client = cluster.client(cluster.router([*(cluster.node(twin.index) for twin in twins), nobody()]))
    assert all(client.search(REQUEST).ids == [3, 2, 1] for _ in range(200))
    assert min(len(twin.sizes) for twin in twins) > 20


def test_a_hung_replica_is_raced_and_then_avoided(cluster):
    hung = Held(small_index())
    stuck = cluster.node(hung.index)
    client = cluster.client(cluster.router([stuck, cluster.node(small_index())]))
    cluster.callback(hung.release)
    assert all(client.search(REQUEST, timeout_s=20).ids == [3, 2, 1] for _ in range(300))
    assert hung.sizes
    assert stuck.meters._queued() < 30


def test_a_replica_that_refuses_is_replaced_before_its_health_says_so(cluster):
    feed = StatedFeed(0.1)
    client = cluster.client(cluster.router([cluster.node(small_index(), feed), cluster.node(small_index())]))
    feed.text = "too stale"
    for _ in range(20):
        assert [reply.ids for reply in client.search_many([REQUEST] * 2)] == [[3, 2, 1]] * 2


def test_a_missing_shard_is_an_error_unless_allowed(cluster):
    client = cluster.client(cluster.router([cluster.node(small_index())], [nobody()]))
    for call in (client.search, lambda request: client.explain(1, request), lambda _: len(client)):
        with pytest.raises(ServiceError, match="UNAVAILABLE: shard 1: "):
            call(REQUEST)
    partial = REQUEST | {"allow_partial": True}
    assert client.search(partial).to_dict()["missing_shards"] == [1]
    assert client.search(partial).ids == [3, 2, 1]
    assert client.search(partial | {"paths": {"a": {}}}).to_dict()["missing_shards"] == [1]
    with pytest.raises(ServiceError, match="shard 1"):
        client.search_many([partial, REQUEST])
    with pytest.raises(ServiceError, match="shard 1: apply needs every replica"):
        client.apply([{"id": 2, "deleted": True}])
    with pytest.raises(ServiceError, match="shard 0"):
        cluster.client(cluster.router([nobody()], [nobody()])).search(partial)


def test_a_partial_answer_comes_before_the_deadline(cluster):
    hung = Held(small_index([4]))
    client = cluster.client(cluster.router([cluster.node(hung.index)], [cluster.node(small_index())]))
    cluster.callback(hung.release)
    reply = client.search(REQUEST | {"allow_partial": True}, timeout_s=4)
    assert (reply.ids, reply.missing_shards) == ([3, 2, 1], [0])


def test_staleness_is_the_largest_and_a_shards_problem_is_passed_on(cluster):
    feeds = StatedFeed(2.0), StatedFeed(30.0)
    shards = [[cluster.node(small_index([at]), feed)] for at, feed in enumerate(feeds)]
    client = cluster.client(cluster.router(*shards))
    assert 30 <= client.search(REQUEST).staleness_s < 35
    assert (client.stats().staleness_s, client.stats().ready) == (30, True)
    feeds[1].text = "cut off from Kafka"
    with pytest.raises(ServiceError, match=r"UNAVAILABLE: shard 1: .*cut off from Kafka"):
        client.search(REQUEST)
    assert client.stats().problem == "shard 1: cut off from Kafka"


def test_every_shard_gets_the_same_clock(cluster):
    clocks, indexes = [], [small_index([1]), small_index([2])]
    for index in indexes:
        check = index.shard.check
        index.shard.check = lambda request, check=check: (
            clocks.append(request.paths[0].now_us) or check(request)
        )
    cluster.client(cluster.router(*([cluster.node(index)] for index in indexes))).search(REQUEST)
    assert clocks[0] == clocks[1] is not None


def test_replicas_given_as_shards_are_noticed(cluster):
    twins = [cluster.node(small_index()) for _ in range(2)]
    with pytest.raises(ServiceError, match="FAILED_PRECONDITION: ad 1 is on two shards"):
        cluster.client(cluster.router(twins[:1], twins[1:])).search(REQUEST)
    with pytest.raises(InvalidInput, match="given for two shards"):
        cluster.router(twins[:1], [f"localhost:{twins[0].port}"])


def placed(cluster, number, count, **options):
    return cluster.node(small_index([number + 1]), place=(number, count), **options)


@pytest.mark.parametrize(
    ("given", "missing"), [([0, 1], [2]), ([2, 0], [1]), ([1], [0, 2]), ([0, 0, 2], [1])]
)
def test_a_shard_that_was_not_given_is_missing(cluster, given, missing):
    router = cluster.router(*([placed(cluster, number, 3)] for number in given))
    client = cluster.client(router)
    with pytest.raises(ServiceError, match=f"UNAVAILABLE: shard {missing[0]}: "):
        client.search(REQUEST)
    reply = client.search(REQUEST | {"allow_partial": True})
    assert ({ad - 1 for ad in reply.ids}, reply.missing_shards) == (set(given), missing)
    assert router.problem().startswith(f"no ready replica of shard {missing[0]}")
    assert not client.stats().ready


def test_a_replica_of_another_shard_is_never_used(cluster):
    strays = [placed(cluster, 1, 2), placed(cluster, 2, 3)]
    client = cluster.client(cluster.router([*strays, placed(cluster, 0, 2)], [placed(cluster, 1, 2)]))
    assert all(client.search(REQUEST).ids == [2, 1] for _ in range(30))
    stats = cluster.client(strays[1]).stats()
    assert (stats.shard, stats.shard_count) == (2, 3)


def test_shards_go_in_any_order_and_an_address_that_changes_shard_is_noticed(cluster):
    first = placed(cluster, 0, 2)
    client = cluster.client(cluster.router([placed(cluster, 1, 2)], [first]))
    assert (client.search(REQUEST).ids, client.stats().ready) == ([2, 1], True)
    first.drain()
    placed(cluster, 2, 3, port=first.port)

    def refusal():
        with pytest.raises(ServiceError) as caught:
            client.search(REQUEST)
        return caught.value.message

    wait_until(lambda: refusal() == f"shard 0: {first.address} holds shard 2/3, not 0/2")


def test_writes_reach_an_ad_however_the_files_were_split(cluster):
    world = World(4)
    whole, *parts = (Index(7, ATTRIBUTES, LABELS) for _ in range(4))
    whole.apply(files := world.records(400))
    for number, part in enumerate(parts):
        part.apply(
            each for each in files if each.get("type") == "campaign" or int(each["id"]) // 7 % 3 == number
        )
    client = cluster.client(cluster.router(*([cluster.node(part)] for part in parts)))
    for _ in range(8):
        records, request = world.records(100), world.request() | {"k": 1000, "funnel": True}
        assert client.apply(records) == whole.apply(records)
        assert (client.search(request), len(client)) == (whole.search(request), len(whole))


def test_a_delete_or_stop_reaches_every_copy_and_older_records_stay_stale(cluster):
    client = cluster.client(
        cluster.router(*([cluster.node(small_index(ids))] for ids in ([1, 2, 5], [2, 3, 4])))
    )
    report = client.apply(
        [{"id": 1, "version": 5, "deleted": True}, {"id": 2, "deleted": True}, {"id": 4, "paused": "yes"}]
    )
    assert (report.applied, len(report.rejected)) == (2, 1)
    assert client.apply([{"id": 1, "version": 4, "targeting": "true", "embedding": [1, 1]}]).stale == 1
    assert client.search(REQUEST).ids == [5, 3]


def test_apply_is_off_unless_asked_for(cluster):
    with pytest.raises(ServiceError, match="start the router with --allow-apply"):
        cluster.client(cluster.router([cluster.node(small_index())], apply=False)).apply([{}])


def test_calls_beyond_the_limit_are_shed(cluster):
    hung = Held(small_index())
    router = cluster.router([cluster.node(hung.index)], max_queued=2)
    cluster.callback(hung.release)
    calls = [cluster.methods(router).Search.future(encode_request(REQUEST)[0]) for _ in range(5)]
    wait_until(lambda: sum(call.done() for call in calls) == 3)
    hung.release()
    assert [call.code() for call in calls].count(StatusCode.RESOURCE_EXHAUSTED) == 3


def test_a_name_follows_its_addresses(cluster, monkeypatch):
    first, second = (cluster.node(small_index()).address for _ in range(2))
    found = {first}
    monkeypatch.setattr(replicas, "_resolved", lambda name: set(found))
    shard = replicas.Replicas(["nodes:7400"], None)
    cluster.callback(shard.close)
    for found, expected in (({first, second}, {first, second}), ({second}, {second}), (set(), {second})):  # noqa: B007
        shard.resolve()
        assert set(shard.current) == expected
        wait_until(lambda: shard.ready_count() == len(shard.current))
