"""Throughput: publishing, indexing, catching up, and restarting from a snapshot."""

import os
import time

import numpy as np

from benchmarks.report import Report
from benchmarks.streaming.processes import IndexerProcess, NodeProcess, Site, alone_on_a_core
from benchmarks.workload import Workload
from mirach import Index
from mirach.index.warming import warm
from mirach.publisher import Publisher
from mirach_node.following.follower import Follower
from mirach_node.following.snapshots import Snapshots
from mirach_protocol.log.surveys import survey
from tests.services.process import wait_until


def publish(report: Report, site: Site, workload: Workload, count: int) -> None:
    publisher, records = Publisher(site.spec_file, site.broker.address), list(workload.records(count))
    began_s = time.perf_counter()
    assert publisher.publish(record | {"version": 1} for record in records).published == count
    report.note("Publisher.publish", f"{count / (time.perf_counter() - began_s):,.0f} ads/s")


def index(report: Report, site: Site, indexer: IndexerProcess, count: int) -> str:
    """From the sorter's first message to the log's last row. Other offsets of the log are under 1%."""
    admin, topics = site.broker.admin(), site.topics

    def time_of(topic: str, offsets: int) -> float:
        while sum(survey(admin, topic).ends.values()) < offsets:
            time.sleep(0.05)
        return time.perf_counter()

    with alone_on_a_core(indexer.process.pid, [site.broker.process.pid, os.getpid()]):
        began_s = time_of(topics.sorted, 1)
        time_of(topics.log, count)
        rate = count / (time_of(topics.log, sum(survey(admin, topics.sorted).ends.values())) - began_s)
    report.at_least("An indexer on one core, both stages", rate, 15_000, "ads/s")
    return f"indexer {rate:,.0f} ads/s"


def take_over(report: Report, site: Site, indexer: IndexerProcess) -> None:
    indexer.stop()
    publisher, began_s = Publisher(site.spec_file, site.broker.address), time.perf_counter()
    publisher.publish([{"type": "campaign", "id": 0, "deleted": True}])
    indexer.start()
    publisher.wait()
    report.note(
        "An indexer's restart, until every partition has a heartbeat",
        f"{time.perf_counter() - began_s:.1f} s",
    )


def follow(report: Report, site: Site, workload: Workload, count: int) -> str:
    """Leaves a snapshot beside the spec."""
    rates, expected = [], Index.from_file(site.spec_file, "reference")
    for folder in (None, None, site.spec_file.parent):
        node = Index.from_file(site.spec_file, "cpu")
        warm(node)
        feed, began_s = Follower(node.shard, site.topics, snapshot_folder=folder), time.perf_counter()
        feed.start()
        try:
            wait_until(lambda feed=feed: feed.problem() is None, 300)
            rates.append(len(node) / (time.perf_counter() - began_s))
        finally:
            feed.stop()
        assert len(node) == count
    expected.apply_table(next(workload.tables(count)))
    for request in map(workload.request, range(3)):
        reply, right = node.search(request), expected.search(request)
        assert (reply.ids, reply.eligible) == (right.ids, right.eligible)
        assert np.allclose(reply.scores, right.scores, rtol=1e-4)
    slowest, rate, fastest = sorted(rates)
    report.at_least("A node, from an empty shard to ready, median of 3", rate, 100_000, "rows/s")
    report.note("The slowest and the fastest", f"{slowest:,.0f} and {fastest:,.0f} rows/s")
    return f"catch-up {rate:,.0f} rows/s"


def restart(report: Report, site: Site, workload: Workload) -> str:
    """Leaves a snapshot of the whole workload beside the spec."""
    node, request = Index.from_file(site.spec_file, "cpu"), workload.request(0)
    snapshots = Snapshots(next(site.spec_file.parent.glob("*.snapshot")), node.shard)
    bookmark = snapshots.load(lambda _: None)
    for table in workload.tables():
        node.apply_table(table)
    began_s = time.perf_counter()
    snapshots.save(bookmark)
    held_s = time.perf_counter() - began_s
    snapshots.wait()
    report.note(
        f"Saving {snapshots.path.stat().st_size / 1e9:.2f} GB holds changes back for", f"{held_s:.2f} s"
    )
    seconds = {}
    for where in ("in the page cache", "on disk"):
        if where == "on disk":
            with open(snapshots.path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        began_s = time.perf_counter()
        with NodeProcess(site, "--snapshots", site.spec_file.parent, "--max-staleness", 5) as process:
            wait_until(process.is_serving, 120)
            seconds[where] = time.perf_counter() - began_s
            with process.client() as client:
                assert client.search(request).ids == node.search(request).ids
        report.at_most(f"`mirach serve` to ready, with the snapshot {where}", seconds[where], 5, "s")
    return f"restart {max(seconds.values()):.1f} s"
