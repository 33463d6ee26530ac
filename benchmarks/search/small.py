"""Where fixed costs rule: a small index, and a command that starts from nothing."""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.indexes import check_against_reference, loaded
from benchmarks.peers.faiss_scans import faiss_scans
from benchmarks.peers.roaring import RoaringIndex, ids_of
from benchmarks.report import Report
from benchmarks.timing import latencies
from benchmarks.workload import Workload
from mirach import Index

EXAMPLES = Path(__file__).parents[2] / "examples"


def measure(report: Report, smoke: bool, seed: int) -> None:
    workload = Workload(1_000 if smoke else 10_000, 0.1, seed)
    report.section(f"{workload.ads:,} ads, 10% eligible, K = 10, one thread")
    index = loaded(Index(workload.dim, workload.attributes, backend="cpu", threads=1), workload.tables())
    requests = [workload.request(number, k=10) for number in range(10 if smoke else 500)]
    as_lists = [
        each | {"experts": {part: rows.tolist() for part, rows in each["experts"].items()}}
        for each in requests
    ]
    check_against_reference(index, requests[:3])
    flat, roaring = faiss_scans(workload.vectors)[0], RoaringIndex(workload)
    bitmaps = [flat.bitmap(ids_of(roaring.match(request["attributes"]))) for request in requests]
    calls = {
        "Mirach": lambda at: index.search(requests[at]),
        "Mirach, with the experts as Python lists": lambda at: index.search(as_lists[at]),
        flat.name: lambda at: flat.search(requests[at], bitmaps[at]),
    }
    timed = latencies(calls, range(len(requests)), turn=100)
    for name, latency in timed.items():
        report.note(name, str(latency))
    report.at_most(
        "Slower than Faiss flat by", 1000 * (timed["Mirach"].p50_ms - timed[flat.name].p50_ms), 100, "µs"
    )

    report.section("`mirach search` on the example files")
    runs = sorted([_first_answer_s() for _ in range(2 if smoke else 6)][1:])
    report.at_most("First answer, once compiled", runs[len(runs) // 2], 1.5, "s")


def _first_answer_s() -> float:
    arguments = ["--index", "index.yaml", "--ads", "ads.jsonl", "requests.jsonl", "--json"]
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "mirach", "search", *arguments], cwd=EXAMPLES, stdout=subprocess.PIPE
    ) as command:
        answered, seconds = command.stdout.readline(), time.perf_counter() - start
        command.stdout.read()
    if command.returncode or b'"ids"' not in answered:
        raise AssertionError("mirach search failed")
    return seconds
