"""What an index takes of memory and of Kafka's disks, which the sizing page calculates from. Linux only."""

import re
import tempfile
from pathlib import Path

from benchmarks.report import Report
from benchmarks.streaming.processes import IndexerProcess, NodeProcess, Site, tuned_broker
from benchmarks.workload import Workload
from mirach.publisher import Publisher
from mirach_protocol.kafka import Cluster
from mirach_protocol.log.topics import Topics
from tests.services.process import Service, wait_until
from tests.streaming.pipeline import write_spec


def run(report: Report, smoke: bool, seed: int) -> str:
    workload = Workload(2000 if smoke else 300_000, 0.1, seed)
    with tuned_broker() as broker, tempfile.TemporaryDirectory() as folder:
        spec_file = write_spec(Path(folder), {"dim": workload.dim, "attributes": workload.attributes})
        site = Site(broker, Topics(Cluster(broker.address)), spec_file)
        site.topics.create()
        with IndexerProcess(site) as indexer, NodeProcess(site) as node:
            wait_until(node.is_serving, 120)
            empty = {"An indexer": _megabytes(indexer, "VmRSS"), "A node": _megabytes(node, "VmRSS")}
            publisher = Publisher(spec_file, broker.address, timeout_s=600)
            publisher.publish(record | {"version": 1} for record in workload.records())
            publisher.wait()
            with node.client() as client:
                stats = client.stats()
            assert stats.ads == workload.ads
            report.section(f"Memory, empty and at its peak while {workload.ads:,} ads are published at once")
            for (name, before), process in zip(empty.items(), (indexer, node), strict=True):
                report.note(name, f"{before:,.0f} MB, {_megabytes(process, 'VmHWM'):,.0f} MB")
        report.section("Bytes an ad")
        held = (stats.vector_bytes + stats.targeting_bytes + stats.other_bytes) / stats.ads
        report.note("In a node", f"{held:,.0f}")
        for topic in (site.topics.campaigns, site.topics.sorted, site.topics.log):
            size = sum(file.stat().st_size for file in broker.folder.glob(f"data/{topic}-*/*.log"))
            report.note(f"In the topic {topic}", f"{size / workload.ads:,.0f}")
    return f"sizing: {held:,.0f} bytes an ad in a node"


def _megabytes(service: Service, field: str) -> float:
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024 / 1e6
