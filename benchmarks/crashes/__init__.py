"""Seeded faults under load. Every replica must then equal a fresh `Index` of the acknowledged records."""

import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.crashes.audit import audit
from benchmarks.crashes.faults import FAULTS, SLOW_FAULTS, Fleet
from benchmarks.crashes.generations import KILLS, fill_under_kills
from benchmarks.crashes.traffic import Traffic
from benchmarks.report import Report
from benchmarks.streaming.processes import Site
from mirach_protocol.kafka import Cluster
from mirach_protocol.log.topics import Topics
from tests.oracle import ATTRIBUTES, LABELS, World
from tests.services.kafka import Kafka
from tests.streaming.pipeline import write_spec

FAULT_COUNT = 100
_AUDIT_EVERY = 25
_BROKER = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 200}


def run(report: Report, smoke: bool, seed: int) -> str:
    """A smoke run has each quick fault once, and one kill of the broker."""
    rng, world = random.Random(seed), World(seed)
    faults = [*FAULTS, SLOW_FAULTS[0]] if smoke else (3 * SLOW_FAULTS + FAULT_COUNT * FAULTS)[:FAULT_COUNT]
    rng.shuffle(faults)
    totals: Counter[str] = Counter()
    with Kafka(_BROKER) as broker, tempfile.TemporaryDirectory() as folder:
        spec_file = write_spec(Path(folder), {"dim": world.dim, "attributes": ATTRIBUTES, "labels": LABELS})
        site = Site(broker, Topics(Cluster(broker.address), broker.create_topic(partitions=3)), spec_file)
        site.topics.create(4)
        with Traffic(site.topics, world) as traffic:
            with Fleet(site, traffic, rng) as fleet:
                for done, fault in enumerate(faults, 1):
                    time.sleep(rng.uniform(0, 0.3 if smoke else 1))
                    fault(fleet)
                    fleet.assert_alive()
                    if done % _AUDIT_EVERY == 0 or done == len(faults):
                        totals.update(audit(fleet, World(seed + done)))
                second = None if smoke else fill_under_kills(fleet)
            if second:
                with Fleet(second, traffic, rng) as fleet:
                    totals.update(audit(fleet, World(seed)))
    report.section(f"{len(faults)} faults, while {len(traffic.records):,} records were published")
    for fault, count in Counter(faults).items():
        report.note(fault.__name__.replace("_", " ").capitalize(), str(count))
    report.note("Kills from the start of a second generation's fill", str(KILLS * (not smoke)))
    report.section(f"{len(fleet.nodes)} replicas against a fresh Index")
    report.note("Compared", f"{totals['searches']:,} searches and {totals['ads']:,} ads' explanations")
    wrong = ("lost", "back from deletion", "in another state", "different replies")
    for measure in wrong:
        report.at_most(measure.capitalize(), totals[measure], 0, "")
    assert not any(totals[measure] for measure in wrong), totals
    return f"crashes: {len(faults)} faults, {len(traffic.records):,} records, every replica exact"
