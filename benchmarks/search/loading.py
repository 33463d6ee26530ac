"""Loading on one core, through `apply` and from the files that the command line reads."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.report import Report
from benchmarks.workload import Workload
from mirach import Index
from mirach.cli._inputs import Problems, load


def measure(report: Report, smoke: bool, seed: int) -> None:
    workload = Workload(1_000 if smoke else 200_000, 0.1, seed)
    report.section(f"Loading {workload.ads:,} ads, per second of processor time")
    standard = [record | {"embedding": record["embedding"].tolist()} for record in workload.records()]
    short = [
        record | {"targeting": f"small0 in [v{ad % 2}] and number0 in [{ad % 50}..70] and large0 in [v{ad}]"}
        for ad, record in enumerate(standard)
    ]

    def rate(fill: Callable[[Index], object]) -> float:
        index, start = Index(workload.dim, workload.attributes, backend="cpu", threads=1), time.process_time()
        fill(index)
        if len(index) != workload.ads:
            raise AssertionError("some ads did not load")
        return workload.ads / (time.process_time() - start)

    report.at_least(
        "`apply`, short distinct expressions", rate(lambda index: index.apply(short)), 30_000, "ads/s"
    )
    report.note("`apply`, the standard workload", f"{rate(lambda index: index.apply(standard)):,.0f} ads/s")
    with tempfile.TemporaryDirectory() as folder:
        files = {"JSON Lines": Path(folder, "ads.jsonl"), "Parquet": Path(folder, "ads.parquet")}
        files["JSON Lines"].write_bytes(msgspec.json.Encoder().encode_lines(standard))
        pq.write_table(pa.concat_tables(workload.tables()), files["Parquet"])
        for name, file in files.items():
            figure = rate(lambda index, file=file: load(index, [str(file)], Problems()))
            report.note(f"{name}, the standard workload", f"{figure:,.0f} ads/s")
