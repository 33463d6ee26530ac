"""What gRPC, the router and tracing cost, and how a node behaves under overload, loss and bad input.

A rate is measured with the server on one core and its callers on another. Linux only.
"""

import tempfile
from pathlib import Path

from benchmarks.report import Report
from benchmarks.serving import faults, latency, rates
from benchmarks.serving.hosts import Corpus, Setting
from benchmarks.workload import Workload


def run(report: Report, smoke: bool, seed: int) -> str:
    large = Workload(12_000 if smoke else 4_000_000, 0.1, seed)
    with tempfile.TemporaryDirectory(prefix="mirach-bench-") as folder:
        setting = Setting(
            Corpus.build(large, Path(folder, "large.npz")),
            Corpus.build(Workload(10_000, 0.1, seed), Path(folder, "tiny.npz"), first_id=large.ads),
            [large.request(number) for number in range(32 if smoke else 256)],
            scale=0.05 if smoke else 1.0,
        )
        added_us = latency.measure(report, setting)
        share, tiny_rate = rates.measure(report, setting)
        goodput = faults.measure(report, setting)
    return (
        f"serving: gRPC adds {added_us:,.0f} us; {share:.0%} of search_many's rate;"
        f" {tiny_rate:,.0f} requests/s a core on a tiny index; {goodput:.0%} goodput at three times capacity"
    )
