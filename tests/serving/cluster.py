"""Real servers on loopback, inside the test's process."""

from contextlib import ExitStack

from mirach import Client
from mirach_node.serving.meters import Meters
from mirach_node.serving.node import Node
from mirach_node.serving.server import Listener, Server


class Cluster(ExitStack):
    def node(self, index, feed=None, apply=True, opened=True, **listening):
        listener, meters = Listener(**{"port": 0, "drain_delay_s": 0} | listening), Meters()
        node = Node(index.shard, meters, index.apply if apply else None, feed, listener.max_queued)
        if opened:
            node.open()
        server = self.enter_context(Server(node, meters, listener))
        server.node, server.meters = node, meters
        return server

    def client(self, server, **options):
        return self.enter_context(Client(server.address, **options))
