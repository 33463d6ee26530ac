"""The processes under test, and what is done to them."""

import random
import resource
import signal
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from benchmarks.crashes.traffic import Traffic
from benchmarks.streaming.processes import IndexerProcess, NodeProcess, Site
from mirach.publisher.waiting import Receipt, wait_until_served
from mirach_protocol.log.surveys import survey
from tests.services.process import Service, wait_until
from tests.streaming.pipeline import configure

SESSION_S = 2
PATIENCE_S = 120
_EAGER = {
    "cleanup.policy": "compact",
    "segment.ms": 200,
    "min.cleanable.dirty.ratio": 0,
    "delete.retention.ms": 500,
}


class Fleet(ExitStack):
    """Two indexers, a node with every ad, and two nodes that share them."""

    def __init__(self, site: Site, traffic: Traffic, rng: random.Random) -> None:
        super().__init__()
        self.site, self.traffic, self.rng = site, traffic, rng
        self.indexers = [IndexerProcess(site, "--session-timeout", SESSION_S) for _ in range(2)]
        saving = "--snapshots", site.spec_file.parent, "--snapshot-interval", 0.5
        self.nodes = {
            place: NodeProcess(site, "--shard", "{}/{}".format(*place), "--backend", "cpu", *saving)
            for place in [(0, 1), (0, 2), (1, 2)]
        }

    def __enter__(self) -> Self:
        with ExitStack() as starting:
            for service in self._services():
                starting.enter_context(service)
            self._wait_for_nodes()
            self.push(starting.pop_all())
        return self

    def assert_alive(self) -> None:
        for service in self._services():
            assert service.process.poll() is None, service.output()[-3000:]

    def indexer(self) -> IndexerProcess:
        """One that is at work."""

        def working() -> list[IndexerProcess]:
            self.assert_alive()
            return [each for each in self.indexers if "writing partitions" in each.output()]

        return self.rng.choice(wait_until(working, PATIENCE_S, "an indexer to work"))

    def node(self) -> tuple[NodeProcess, Path]:
        """One that serves, and its snapshot."""
        (number, count), node = self.rng.choice(list(self.nodes.items()))
        wait_until(node.is_serving, PATIENCE_S, "a node to serve")
        return node, self.site.spec_file.with_name(f"{self.site.topics.log}-{number}-of-{count}.snapshot")

    def settle(self) -> None:
        """As `mirach publish --wait` does."""
        self._wait_for_nodes()
        sent = survey(self.site.broker.admin(), self.site.topics.campaigns)
        replicas = wait_until_served(
            self.site.topics, Receipt(sent.topic_id, sent.ends), PATIENCE_S, lambda _: None
        )
        assert len(replicas) == len(self.nodes), replicas

    def _wait_for_nodes(self) -> None:
        for node in self.nodes.values():
            wait_until(
                lambda node=node: self.assert_alive() or node.is_serving(), PATIENCE_S, "a node to serve"
            )

    def _services(self) -> list[Service]:
        return [*self.indexers, *self.nodes.values()]


def _start_again(service: Service) -> None:
    service.kill()
    (service.folder / "output.log").unlink()
    service.start()


def _fill_disk(service: Service, room: int) -> None:
    """Writes past this many bytes of any file fail, as they do on a full disk."""
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))


def kill_an_indexer(fleet: Fleet) -> None:
    _start_again(fleet.indexer())


def freeze_an_indexer_until_it_is_replaced(fleet: Fleet) -> None:
    process = fleet.indexer().process
    process.send_signal(signal.SIGSTOP)
    time.sleep(SESSION_S * fleet.rng.uniform(1, 2))
    process.send_signal(signal.SIGCONT)


def rebalance(fleet: Fleet) -> None:
    (indexer := fleet.indexer()).stop()
    assert indexer.process.returncode == 0, indexer.output()[-3000:]
    _start_again(indexer)


def kill_a_node(fleet: Fleet) -> None:
    _start_again(fleet.node()[0])


def kill_a_node_during_a_snapshot(fleet: Fleet) -> None:
    node, snapshot = fleet.node()
    deadline_s = time.monotonic() + PATIENCE_S
    while True:
        assert time.monotonic() < deadline_s, "no snapshot was begun"
        if snapshot.with_suffix(".partial").exists():
            return _start_again(node)
        time.sleep(0.0002)


def fill_the_disk_of_a_node(fleet: Fleet) -> None:
    node, snapshot = fleet.node()
    wait_until(snapshot.exists, PATIENCE_S, "a snapshot")
    failures = node.output().count("was not saved")
    _fill_disk(node, snapshot.stat().st_size - 100)
    wait_until(lambda: node.output().count("was not saved") > failures, PATIENCE_S, "a snapshot to fail")
    _start_again(node)


def damage_a_snapshot(fleet: Fleet) -> None:
    node, snapshot = fleet.node()
    wait_until(snapshot.exists, PATIENCE_S, "a snapshot")
    node.kill()
    data = bytearray(snapshot.read_bytes())
    data[fleet.rng.randrange(len(data))] ^= 1 << fleet.rng.randrange(8)
    snapshot.write_bytes(data)
    _start_again(node)


def compact_the_log(fleet: Fleet) -> None:
    """For a second. What the cleaner has begun by then, it finishes."""
    admin, topic = fleet.site.broker.admin(), fleet.site.topics.log
    configure(admin, topic, _EAGER)
    time.sleep(1)
    configure(admin, topic, {"segment.ms": 3_600_000})


def compact_the_campaigns_and_read_them_again(fleet: Fleet) -> None:
    """Only what has been indexed: what Kafka drops before then, nobody can recover."""
    admin, topics = fleet.site.broker.admin(), fleet.site.topics
    configure(admin, topics.campaigns, {"segment.ms": 200})
    time.sleep(0.5)
    with fleet.traffic.paused():
        fleet.settle()
        configure(admin, topics.campaigns, _EAGER)
        time.sleep(1)
        configure(admin, topics.campaigns, {"cleanup.policy": "delete", "segment.ms": 3_600_000})
    admin.delete_topics([topics.sorted])[topics.sorted].result(60)


def duplicate_records(fleet: Fleet) -> None:
    fleet.traffic.duplicate()


def reorder_records(fleet: Fleet) -> None:
    fleet.traffic.reorder()


def abort_records(fleet: Fleet) -> None:
    fleet.traffic.abort()


def malform_records(fleet: Fleet) -> None:
    fleet.traffic.malform()


def kill_the_broker(fleet: Fleet) -> None:
    fleet.indexer()
    _start_again(fleet.site.broker)


def fill_the_disk_of_the_broker(fleet: Fleet) -> None:
    """Kafka halts when it cannot write."""
    fleet.indexer()
    _fill_disk(fleet.site.broker, 1)
    fleet.site.broker.process.wait(PATIENCE_S)
    _start_again(fleet.site.broker)


FAULTS = [
    kill_an_indexer,
    freeze_an_indexer_until_it_is_replaced,
    rebalance,
    kill_a_node,
    kill_a_node_during_a_snapshot,
    fill_the_disk_of_a_node,
    damage_a_snapshot,
    compact_the_log,
    duplicate_records,
    reorder_records,
    abort_records,
    malform_records,
]
SLOW_FAULTS = [
    kill_the_broker,
    fill_the_disk_of_the_broker,
    compact_the_campaigns_and_read_them_again,
]
