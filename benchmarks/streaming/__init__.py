"""From a publish to a servable ad, through a real broker and a real indexer process."""

import tempfile
from pathlib import Path

from benchmarks.report import Report
from benchmarks.streaming import bulk, generations, steady, transactions
from benchmarks.streaming.processes import IndexerProcess, Site, tuned_broker
from benchmarks.workload import Workload
from mirach_protocol.kafka import Cluster
from mirach_protocol.log.topics import Topics
from tests.streaming.pipeline import write_spec


def run(report: Report, smoke: bool, seed: int) -> str:
    ads, streamed, seconds = (3000, 2000, 0.3) if smoke else (4_000_000, 400_000, 10)
    workload = Workload(ads, 0.1, seed)
    with tuned_broker() as broker, tempfile.TemporaryDirectory() as folder:
        spec_file = write_spec(Path(folder), {"dim": workload.dim, "attributes": workload.attributes})
        site = Site(broker, Topics(Cluster(broker.address)), spec_file)
        site.topics.create()
        report.section(f"{streamed:,} full ads, in bulk")
        bulk.publish(report, site, workload, streamed)
        with IndexerProcess(site) as indexer:
            headlines = [bulk.index(report, site, indexer, streamed)]
            bulk.take_over(report, site, indexer)
            headlines.append(bulk.follow(report, site, workload, streamed))
            report.section(f"A node of {ads:,} ads; those beyond {streamed:,} are loaded past the log")
            headlines.append(bulk.restart(report, site, workload))
            report.section(f"The same node, at {steady.RATE:,} updates/s")
            headlines += steady.run(report, site, indexer, workload, seconds)
        report.section(f"One hop through Kafka, at {steady.RATE:,} messages/s")
        transactions.run(report, site, seconds / 3)
        headlines.append(generations.measure(report, broker, smoke, seed))
    return "streaming: " + "; ".join(headlines)
