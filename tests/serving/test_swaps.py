"""A new model under load, and back. Each reply must be the one that the model it names would give."""

import gc
import itertools
import shutil
import weakref

import pytest

from mirach import Client
from mirach_protocol.errors import InvalidInput
from tests.model.bundles import ADS, tiny_bundle
from tests.services.process import wait_until
from tests.serving.cluster import REQUEST, Load, route, small_index, write_routes
from tests.serving.commands import Command
from tests.serving.modelled import REQUESTS, STORE, by_hand, indexed, write_inputs, write_spec


@pytest.fixture(scope="module")
def truths(bundles):
    """Each model's replies to REQUESTS, by its name."""
    return {index.model.name: index.search_many(REQUESTS) for index in map(indexed, bundles)}


def checked(engine, truths):
    turns = itertools.count()

    def search():
        reply = engine.search(REQUESTS[at := next(turns) % len(REQUESTS)])
        assert reply == truths[reply.model][at]
        return reply.model

    return Load(search)


def served(load, model):
    wait_until(lambda: load.results[-10:] == [model] * 10, what=f"replies from {model}")


def test_an_index_swaps_and_rolls_back_under_searches_and_writes(bundles, truths):
    index, numbers = indexed(bundles[0]), itertools.count(100)

    def write():
        return index.apply([ADS[0] | {"id": next(numbers), "targeting": "country in [FR]"}]).applied

    with checked(index, truths) as load, Load(write) as writes:
        for folder, name in itertools.islice(itertools.cycle(zip(bundles, truths, strict=True)), 1, 5):
            index.swap_model(folder)
            served(load, name)
    assert len(index) == len(ADS) + sum(writes.results) > len(ADS)


def test_the_old_generation_is_freed_without_a_collection(bundles):
    index = indexed(bundles[0])
    index.search(REQUESTS[0])
    old = [weakref.ref(each) for each in (index.model, index.shard._contents.ads, index.shard._backend)]
    gc.disable()  # a server freezes what it has loaded
    try:
        index.swap_model(bundles[1])
        assert [each() for each in old] == [None] * 3
    finally:
        gc.enable()


def test_a_bad_bundle_is_refused_while_the_old_one_serves(bundles, truths, tmp_path):
    index, broken = indexed(bundles[0]), shutil.copytree(bundles[1], tmp_path / "broken")
    next(broken.glob("*.safetensors")).write_bytes(b"cut short")
    with pytest.raises(InvalidInput, match="broken"):
        index.swap_model(broken)
    assert index.search_many(REQUESTS) == next(iter(truths.values()))
    with pytest.raises(InvalidInput, match="has no model"):
        small_index().swap_model(bundles[0])


def test_a_node_behind_a_front_follows_its_spec(bundles, truths, tmp_path):
    (blue, green), spec = truths, write_spec(tmp_path / "index.yaml", 8, bundles[0])
    options = f"--index={spec}", "--backend=cpu", "--fronts=1", *write_inputs(tmp_path)
    with Command("serve", *options, inputs=False) as node, Client(node.address) as client:
        with checked(client, truths) as load:
            served(load, blue)
            write_spec(spec, 12, tmp_path / "late")
            wait_until(lambda: "late" in (client.stats().refused or ""))
            shutil.copytree(bundles[1], tmp_path / "late")
            served(load, green)
            write_spec(spec, 8, bundles[0])
            served(load, blue)
        private = REQUESTS[0] | {"withheld": ["age"], "attributes": {"country": "JP"}}
        private["user"] = {"id": "u1", "features": {"country": "JP"}}
        assert client.search(private) == indexed(bundles[0]).search(private)
        assert (client.stats().model, client.stats().refused) == (blue, None)


def test_a_canary_keeps_its_users_and_hands_them_back_when_it_dies(cluster, bundles, truths, tmp_path):
    (blue, green), nodes = truths, [cluster.node(indexed(folder)) for folder in bundles]

    def green_users(share):
        routes = zip(truths, nodes, bundles, (100 - share, share), strict=True)
        write_routes(file, *(route(name, [node], model=at, share=own) for name, node, at, own in routes))
        wait_until(
            lambda: [each.share for each in client.stats().routes if each.ready] == [100 - share, share]
        )
        replies = client.search_many({"k": 1, "user": {"id": user}} for user in range(400))
        return {user for user, reply in enumerate(replies) if reply.model == green}

    file = write_routes(tmp_path / "routes.yaml", route(blue, nodes[:1], model=bundles[0]))
    client = cluster.client(cluster.following(file, STORE))
    with checked(client, truths) as load:
        few, many = green_users(10), green_users(50)
        assert (20 < len(few) < 65, 160 < len(many) < 240, few < many) == (True, True, True)
        assert green_users(10) == few
        named = by_hand(nodes[1].node.shard.towers._model, REQUESTS[0])
        named["experts"]["model"] = green
        assert client.search_many([named] * 20) == [truths[green][0]] * 20
        assert len(green_users(100)) == 400
        nodes[1].drain()
        served(load, blue)


def test_a_route_with_a_bad_bundle_or_another_models_nodes_is_never_used(cluster, bundles, truths, tmp_path):
    blue, twin = next(iter(truths)), tiny_bundle(tmp_path / "twin", seed=5)  # of the same size
    nodes = [cluster.node(indexed(bundles[0])) for _ in range(2)]
    file = write_routes(
        tmp_path / "routes.yaml",
        route("standby", nodes[:1], model=bundles[0], share=0),
        route("mistaken", nodes[1:], model=twin),
        route("own-vectors", [cluster.node(small_index())]),
        route("absent", nodes[1:], model="absent"),
    )
    client = cluster.client(cluster.following(file, STORE))
    assert client.search_many(REQUESTS) == truths[blue]
    assert client.search(REQUEST).ids == [3, 2, 1]
    wait_until(lambda: [each.ready for each in client.stats().routes] == [True, False, True, False])
    _, mistaken, _, absent = client.stats().routes
    assert f"holds the ads of {blue}, not of tiny-" in mistaken.problem
    assert str(tmp_path / "absent") in absent.problem
    shutil.copytree(bundles[0], tmp_path / "absent")
    wait_until(lambda: client.stats().routes[-1].ready)
