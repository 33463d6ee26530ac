"""Real servers on loopback, inside the test's process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from mirach import Client, Index
from mirach_node.routing.router import Router
from mirach_node.routing.routes import Routes
from mirach_node.routing.settings import RouteSettings, to_shards
from mirach_node.serving.meters import Meters
from mirach_node.serving.node import Node
from mirach_node.serving.server import Listener, Server
from mirach_node.towers import Towers, open_model
from mirach_protocol.wire.channels import open_channel, unary_methods
from tests.services.process import wait_until


class Cluster(ExitStack):
    def node(self, index, feed=None, apply=True, opened=True, place=None, **listening):
        listener, meters = Listener(**{"port": 0, "drain_delay_s": 0} | listening), Meters()
        node = Node(index.shard, meters, index.apply if apply else None, feed, listener.max_queued, place)
        if opened:
            node.open()
        server = self.enter_context(Server(node, meters, listener))
        server.node, server.meters = node, meters
        return server

    def router(self, *shards, tls=None, apply=True, **listening):
        """Each shard is a list of servers or addresses. It returns once the live ones are known."""
        listener, meters = Listener(**{"port": 0, "drain_delay_s": 0} | listening), Meters()
        addresses = [[getattr(replica, "address", replica) for replica in shard] for shard in shards]
        routes = Routes(tls, None, listener.max_queued)
        self.callback(routes.close)
        routes.take([RouteSettings("default", to_shards(addresses))])
        router, groups = Router(routes, meters, listener.max_queued, apply), routes.entries[0].route.shards
        live = [sum(isinstance(each, Server) and not each.problem() for each in shard) for shard in shards]

        def healthy():
            return [sum(each.healthy for each in shard.current.values()) for shard in groups]

        wait_until(lambda: all(map(int.__ge__, healthy(), live)), 10, "the replicas")
        return self.enter_context(Server(router, meters, listener))

    def following(self, file, store=None):
        """A router with a routes file. It returns once it is ready."""
        meters, routes = Meters(), Routes(None, lambda folder: Towers(open_model(folder), store, 5), 256)
        routes.follow(file)
        server = self.enter_context(
            Server(Router(routes, meters, 256, True), meters, Listener(port=0, drain_delay_s=0))
        )
        wait_until(lambda: any(entry.route.has_caught_up for entry in routes.entries))
        return server

    def client(self, server, **options):
        return self.enter_context(Client(server.address, **options))

    def methods(self, server):
        """They take and give bytes."""
        return unary_methods(self.channel(server))

    def channel(self, server):
        return self.enter_context(open_channel(server.address, None))


def route(name, *shards, **others):
    return {
        "name": name,
        "shards": [[replica.address for replica in shard] for shard in shards],
        "share": 1,
        **others,
    }


def write_routes(file, *routes):
    file.write_text(json.dumps({"routes": routes}, default=str))
    return file


class Load:
    """Repeats a call on a few threads while its block runs. A call that fails, fails the block."""

    def __init__(self, call, threads=2, pause_s=0.003):
        self.results, self._ended, self._pool = [], threading.Event(), ThreadPoolExecutor(threads)

        def repeat():
            while not self._ended.wait(pause_s):
                self.results.append(call())

        self._runs = [self._pool.submit(repeat) for _ in range(threads)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._pool.shutdown()
        for run in self._runs:
            run.result()


REQUEST = {"k": 3, "attributes": {"country": "US"}, "experts": {"values": [[1.0, 0.0]]}}


def small_index(ids=(1, 2, 3)):
    """For REQUEST, a higher id ranks higher."""
    index = Index(2, {"country": "string", "age": "integer"}, {"width": "integer"})
    index.apply({"id": ad, "targeting": "country in [US]", "embedding": [ad / 10, 1]} for ad in ids)
    return index


class Held:
    """Makes an index's passes wait until `release`, and notes their sizes."""

    def __init__(self, index):
        self.index, self.sizes, self._go, answer = index, [], threading.Event(), index.shard.answer

        def held(requests):
            self.sizes.append(len(requests))
            assert self._go.wait(20)
            return answer(requests)

        index.shard.answer = held
        self.release, self.hold = self._go.set, self._go.clear


class StatedFeed:
    def __init__(self, staleness_s, problem=None):
        self.stale_s, self.text, self.has_been_ready = staleness_s, problem, True

    def problem(self):
        return self.text

    def staleness_s(self):
        return self.stale_s
