"""A router that follows a routes file: shares, standbys, resharding, and files that are bad."""

import shutil
import threading
from collections import Counter
from contextlib import suppress

import pytest

from mirach import Client, ServiceError
from mirach_node.routing.settings import read_routes
from mirach_protocol.errors import InvalidInput
from mirach_protocol.wire.requests import encode_request
from tests.services.process import wait_until
from tests.serving.cluster import REQUEST, Held, Load, StatedFeed, route, small_index, write_routes
from tests.serving.commands import Command

BLUE, GREEN = [3, 2, 1], [6, 5, 4]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "routes.yaml"


def ready_routes(client):
    return [each.name for each in client.stats().routes if each.ready]


def answers(client, count=40):
    return Counter(tuple(reply.ids) for reply in client.search_many([REQUEST] * count))


def test_shares_split_requests_and_a_standby_takes_over_from_a_dead_route(cluster, file):
    blue, green, spare = (cluster.node(small_index(ids)) for ids in (BLUE, GREEN, [9]))
    routes = (
        route("blue", [blue], share=3),
        route("green", [green], share=1),
        route("spare", [spare], share=0),
    )
    client = cluster.client(cluster.following(write_routes(file, *routes)))
    wait_until(lambda: len(ready_routes(client)) == 3)
    counts = answers(client, 800)
    assert set(counts) == {tuple(BLUE), tuple(GREEN)}
    assert 120 < counts[tuple(GREEN)] < 280
    blue.node.close()  # before its health says so
    assert set(answers(client)) == {tuple(GREEN)}
    green.node.close()
    assert (client.search(REQUEST).ids, client.explain(9, REQUEST).rank, len(client)) == ([9], 1, 1)
    spare.node.close()
    with pytest.raises(ServiceError, match=r"UNAVAILABLE: shard 0: .*stopping"):
        client.search(REQUEST)
    assert client.stats().problem.startswith("route blue: shard 0: stopping; route green")


def test_resharding_waits_until_the_new_route_has_caught_up_and_fails_no_request(cluster, file):
    feed = StatedFeed(30.0)
    old = route("blue", [cluster.node(small_index(), StatedFeed(0.5))])
    halves = cluster.node(small_index([4]), feed), cluster.node(small_index([5, 6]), opened=False)
    client = cluster.client(cluster.following(write_routes(file, old)))
    with Load(lambda: client.search(REQUEST).ids) as load:
        write_routes(file, route("green", halves[:1], halves[1:]))
        wait_until(lambda: [each.name for each in client.stats().routes] == ["green", "blue"])
        halves[1].node.open()
        wait_until(lambda: client.stats().routes[0].problem == "catching up")
        assert (set(answers(client)), client.stats().ready) == ({tuple(BLUE)}, True)
        feed.stale_s = 1.0
        wait_until(lambda: [each.name for each in client.stats().routes] == ["green"])
        assert set(answers(client)) == {tuple(GREEN)}
        write_routes(file, old)
        wait_until(lambda: ready_routes(client) == ["blue"])
    assert {tuple(ids) for ids in load.results} == {tuple(BLUE), tuple(GREEN)}


def test_a_route_that_hangs_leaves_time_for_another(cluster, file):
    held = Held(small_index())
    routes = (
        route("blue", [cluster.node(held.index)]),
        route("spare", [cluster.node(small_index(GREEN))], share=0),
    )
    client = cluster.client(cluster.following(write_routes(file, *routes)))
    cluster.callback(held.release)
    wait_until(lambda: len(ready_routes(client)) == 2)
    assert (client.search(REQUEST, timeout_s=4).ids, held.sizes) == (GREEN, [1])


def test_tight_calls_leave_a_frozen_route_and_return_when_it_thaws(cluster, file):
    held, thawed = Held(small_index()), threading.Event()
    blue, spare = cluster.node(held.index), cluster.node(small_index(GREEN))
    routes = route("blue", [blue]), route("spare", [spare], share=0)
    client, stats = cluster.client(cluster.following(write_routes(file, *routes))), blue.node.stats
    wait_until(lambda: len(ready_routes(client)) == 2)
    blue.node.stats = lambda deadline: thawed.wait() and stats(deadline)
    cluster.callback(thaw := lambda: (held.release(), thawed.set()))

    def tight():
        with suppress(ServiceError):
            return client.search(REQUEST, timeout_s=0.3).ids

    wait_until(lambda: tight() == GREEN, what="the standby")
    thaw()
    wait_until(lambda: tight() == BLUE, what="the first route")


def test_traffic_does_not_move_to_a_standby_that_has_fallen_behind(cluster, file):
    feed = StatedFeed(0.2)
    blue, green = cluster.node(small_index(), StatedFeed(0.2)), cluster.node(small_index(GREEN), feed)
    write_routes(file, route("blue", [blue]), route("green", [green], share=0))
    client = cluster.client(cluster.following(file))
    wait_until(lambda: len(ready_routes(client)) == 2)
    feed.stale_s = 50.0  # so it may hold ads that blue has long paused
    write_routes(file, route("blue", [blue], share=0), route("green", [green]))
    wait_until(lambda: [each.share for each in client.stats().routes] == [0, 1])
    assert set(answers(client)) == {tuple(BLUE)}
    feed.stale_s = 0.2
    wait_until(lambda: set(answers(client)) == {tuple(GREEN)})


def test_a_removed_route_finishes_its_requests(cluster, file):
    held = Held(small_index())
    router = cluster.following(write_routes(file, route("blue", [cluster.node(held.index)])))
    client = cluster.client(router)
    cluster.callback(held.release)
    call = cluster.methods(router).Search.future(encode_request(REQUEST)[0])
    wait_until(lambda: held.sizes)
    write_routes(file, route("green", [cluster.node(small_index(GREEN))]))
    wait_until(lambda: ready_routes(client) == ["green"])
    assert client.search(REQUEST).ids == GREEN
    held.release()
    assert call.result()


def test_a_bad_file_changes_nothing_and_a_swapped_link_is_followed(cluster, file, tmp_path):
    def mount(name, node):  # as Kubernetes updates a ConfigMap
        (tmp_path / name).mkdir()
        write_routes(tmp_path / name / file.name, route(name, [node]))
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").replace(tmp_path / "data")

    mount("blue", cluster.node(small_index()))
    file.symlink_to(f"data/{file.name}")
    client = cluster.client(cluster.following(file))
    for text, cause in (("routes: [", "routes.yaml:1"), ("", "found 0"), (None, "No such file")):
        shutil.rmtree(tmp_path / "blue") if text is None else file.write_text(text)
        wait_until(lambda cause=cause: cause in (client.stats().refused or ""))
        assert client.search(REQUEST).ids == BLUE
    mount("green", cluster.node(small_index(GREEN)))
    wait_until(lambda: ready_routes(client) == ["green"])
    assert (client.search(REQUEST).ids, client.stats().refused) == (GREEN, None)


def test_a_write_reaches_every_route(cluster, file):
    indexes = small_index(), small_index()
    routes = (route(at, [cluster.node(index)], share=at) for at, index in enumerate(indexes))
    client = cluster.client(cluster.following(write_routes(file, *routes)))
    wait_until(lambda: len(ready_routes(client)) == 2)
    assert client.apply([{"id": 3, "deleted": True}]).applied == 1
    assert [index.search(REQUEST).ids for index in indexes] == [[2, 1]] * 2


def test_a_write_reports_what_any_route_rejected(cluster, file):
    indexes = small_index(), small_index()
    for index, name in zip(indexes, "ab", strict=True):
        index.declare({name: "string"})
    routes = (route(at, [cluster.node(index)]) for at, index in enumerate(indexes))
    client = cluster.client(cluster.following(write_routes(file, *routes)))
    wait_until(lambda: len(ready_routes(client)) == 2)
    names = enumerate(["a", "country", "b"], 1)
    report = client.apply(
        {"id": at, "targeting": f"exists({name})", "embedding": [1, 0]} for at, name in names
    )
    assert (report.applied, report.stale, [each.position for each in report.rejected]) == (1, 0, [0, 2])


def test_a_write_is_refused_while_a_route_with_a_bad_bundle_would_miss_it(cluster, file):
    routes = route("blue", [cluster.node(small_index())]), route("green", [cluster.node(small_index())])
    client = cluster.client(cluster.following(write_routes(file, routes[0], routes[1] | {"model": "absent"})))
    with pytest.raises(ServiceError, match="UNAVAILABLE: route green: apply needs every route"):
        client.apply([{"id": 3, "deleted": True}])
    assert len(client) == 3


@pytest.mark.parametrize(
    ("routes", "cause"),
    [
        ("[{name: a, shard: [[x]]}]", r"routes\[0\]: unknown field 'shard'; did you mean 'shards'"),
        ("[{name: a, shards: [x], share: 1}, {name: a, shards: [y]}]", "route 'a': .* name of its own"),
        ("[{name: a, shards: [x], share: 1}, {name: b, shards: [y]}]", "route 'b': share is required"),
        ("[{name: a, shards: [[]]}]", "route 'a': shards: expected one or more"),
        ("[{name: a, shards: ['x:0']}]", "route 'a': expected HOST:PORT"),
        ("[{name: a, shards: [x], share: -1}]", "share: expected 0 or more"),
        ("[{name: a, shards: [x], share: .nan}]", "share: expected 0 or more"),
        ("[{name: a, shards: [x], share: 10%}]", r"routes\[0\].share: expected float"),
    ],
)
def test_a_fault_in_the_file_is_named(file, routes, cause):
    file.write_text(f"routes: {routes}")
    with pytest.raises(InvalidInput, match=f"routes.yaml: .*{cause}"):
        read_routes(file)


def test_the_command_starts_without_routes_and_follows_its_file(cluster, file):
    with Command("router", f"--routes={write_routes(file)}", ready=False) as router:
        client = cluster.enter_context(Client(router.address))
        assert client.stats().problem == "there are no routes"
        write_routes(file, route("blue", [cluster.node(small_index())]))
        wait_until(lambda: client.stats().ready)
        assert client.search(REQUEST).ids == BLUE
