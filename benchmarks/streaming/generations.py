"""An indexer with a model: its rates for ads and deliveries, and the time to fill a second generation."""

import os
import random
import signal
import tempfile
import time
from pathlib import Path

from benchmarks.report import Report
from benchmarks.streaming.processes import IndexerProcess, Site, alone_on_a_core, tuned_broker
from benchmarks.workload import Workload
from mirach import Index
from mirach.publisher import Publisher
from mirach_node.following.follower import Follower
from mirach_protocol.kafka import Cluster
from mirach_protocol.log.topics import Topics
from tests.model.bundles import ADS, tiny_bundle
from tests.services.kafka import Kafka
from tests.services.process import wait_until
from tests.streaming.pipeline import write_spec

_PATIENCE_S = 300


def run(report: Report, smoke: bool, seed: int) -> str:
    with tuned_broker() as broker:
        return measure(report, broker, smoke, seed)


def measure(report: Report, broker: Kafka, smoke: bool, seed: int) -> str:
    count = 500 if smoke else 100_000
    workload, rng = Workload(count, 0.1, seed), random.Random(seed)
    ads = [
        {**record, "embedding": None, "bias": None, "features": rng.choice(ADS)["features"]}
        for record in workload.records(count)
    ]
    deliveries = [
        {
            "type": "delivery",
            "id": ad["id"],
            "context": {"impressions_1h": 900, "clicks_1h": rng.randrange(99)},
        }
        for ad in ads
    ]
    with tempfile.TemporaryDirectory() as name:
        folder, cluster = Path(name), Cluster(broker.address)
        old, new = (tiny_bundle(folder / str(number), number, workload.dim) for number in range(2))
        spec = {"dim": workload.dim, "attributes": workload.attributes}
        site = Site(
            broker, Topics(cluster, "modelled"), write_spec(folder, spec | {"model": {"path": str(old)}})
        )
        site.topics.create_campaigns()
        report.section(f"{count:,} ads with features, a model without a sentence encoder, and one core")
        with IndexerProcess(site, "--generation", "old", "--session-timeout", 60) as indexer:
            rates = [_rate(site, indexer, records) for records in (ads, deliveries)]
            indexer.stop()
        report.note("An indexer, both stages", f"{rates[0]:,.0f} ads/s, {rates[1]:,.0f} deliveries/s")
        topics = Topics(cluster, "modelled", generation="new")
        with IndexerProcess(site, "--generation", "new", "--model", new, "--session-timeout", 3) as indexer:
            seconds = _fill(site, indexer, topics)
            report.note("Filling a new generation with those ads and deliveries", f"{seconds:.1f} s")
            node = Index.from_file(write_spec(folder, spec), "cpu")
            feed = Follower(node.shard, topics)
            feed.start()
            try:
                wait_until(lambda: feed.problem() is None, _PATIENCE_S)
            finally:
                feed.stop()
        expected, began_s = Index.from_file(site.spec_file, "cpu", model=new), time.perf_counter()
        expected.apply(ads + deliveries)
        report.note("The same records in an embedded Index", f"{time.perf_counter() - began_s:.1f} s")
        for request in map(workload.request, range(3)):
            assert (reply := node.search(request)).ids and reply == expected.search(request)
    return f"with a model {rates[0]:,.0f} ads/s and {rates[1]:,.0f} deliveries/s"


def _rate(site: Site, indexer: IndexerProcess, records: list[dict]) -> float:
    """They wait in the campaign topic while the indexer is frozen."""
    wait_until(indexer.is_writing, _PATIENCE_S)
    publisher = Publisher(site.spec_file, site.broker.address, site.topics.campaigns)
    publisher.publish(records[:10])  # which loads the compiled code
    publisher.wait()
    indexer.process.send_signal(signal.SIGSTOP)
    assert publisher.publish(records[10:]).published == len(records) - 10
    with alone_on_a_core(indexer.process.pid, [site.broker.process.pid, os.getpid()]):
        began_s = time.perf_counter()
        indexer.process.send_signal(signal.SIGCONT)
        assert not publisher.wait().rejected
        return len(records) / (time.perf_counter() - began_s)


def _fill(site: Site, indexer: IndexerProcess, topics: Topics) -> float:
    """From the log's creation until the indexer is ready."""
    admin = site.broker.admin()
    wait_until(lambda: topics.log in admin.list_topics(timeout=10).topics, _PATIENCE_S)
    began_s = time.perf_counter()
    with alone_on_a_core(indexer.process.pid, [site.broker.process.pid, os.getpid()]):
        wait_until(lambda: time.sleep(0.05) or indexer.is_writing(), _PATIENCE_S)
    return time.perf_counter() - began_s
