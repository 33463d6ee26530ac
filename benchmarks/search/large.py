"""Millions of ads, at each eligible share."""

import time

import numpy as np
from msgspec.structs import replace

from benchmarks.indexes import check_against_reference, loaded, twin
from benchmarks.peers.bandwidth import read_bandwidth
from benchmarks.peers.faiss_scans import FaissScan, faiss_scans
from benchmarks.peers.roaring import RoaringIndex, ids_of
from benchmarks.peers.unfused import TorchScorer
from benchmarks.report import Report
from benchmarks.search import chart
from benchmarks.timing import latencies
from benchmarks.workload import Workload
from mirach import Index
from mirach_protocol.requests import parse_request

SHARES = (0.1, 0.01, 0.3, 1.0)
BATCH = 16


def measure(report: Report, smoke: bool, seed: int) -> str:
    creatives = Workload(4_000 if smoke else 4_000_000, 1.0, seed)
    scans = faiss_scans(creatives.vectors)
    scorer = TorchScorer(creatives.vectors, creatives.bids, creatives.biases)
    bandwidth = read_bandwidth(1, 1 << (20 if smoke else 30))
    report.section(f"Read bandwidth of one thread: {bandwidth / 1e9:.1f} GB/s")
    headlines, charted = {}, {}
    for share in SHARES:
        workload = Workload(creatives.ads, share, seed)
        report.section(f"{workload.ads:,} ads, {share:.0%} eligible, K = 1,000, one thread")
        index = _load(report, workload)
        headlines[share], charted[share] = _search(report, index, workload, scans, scorer, bandwidth, smoke)
    if not smoke:
        chart.draw("4 million ads, K = 1,000, one core", charted)
    return headlines[SHARES[0]]


def _load(report: Report, workload: Workload) -> Index:
    index, seconds, text_bytes = Index(workload.dim, workload.attributes, backend="cpu", threads=1), 0.0, 0
    for table in workload.tables():
        start = time.perf_counter()
        loaded(index, [table])
        seconds += time.perf_counter() - start
        text_bytes += table["targeting"].nbytes - 4 * len(table)
    stats = index.stats()
    report.note("Loading Arrow tables", f"{workload.ads / seconds:,.0f} ads/s")
    if workload.eligible == SHARES[0]:
        report.at_most(
            "Vectors, with scale, bias and bid", stats.vector_bytes / stats.ads, workload.dim + 32, "B/ad"
        )
        report.note("Ids, and the table that finds them", f"{stats.other_bytes / stats.ads:.1f} B/ad")
        report.at_most(
            "Targeting index and expressions, against the ads' text",
            stats.targeting_bytes / text_bytes,
            1,
            "x",
        )
        distinct = sum(map(len, workload.texts))
        report.note("The same against distinct text only", f"{stats.targeting_bytes / distinct:.2f} x")
    return index


def _search(
    report: Report,
    index: Index,
    workload: Workload,
    scans: list[FaissScan],
    scorer: TorchScorer,
    bandwidth: float,
    smoke: bool,
) -> tuple[str, dict[str, float]]:
    share, roaring, both_threads = workload.eligible, RoaringIndex(workload), twin(index, "cpu", threads=2)
    requests = [workload.request(number) for number in range(BATCH if smoke else 32 if share == 1 else 100)]
    eligible = [ids_of(roaring.match(request["attributes"])) for request in requests]
    bitmaps = [scans[0].bitmap(ids) for ids in eligible]
    counts = [len(ids) for ids in eligible]
    tuned = scorer.tune(requests[0], eligible[0], compiled=not smoke)
    check_against_reference(index, requests[:2])
    for request, ids in zip(requests[:5], eligible, strict=False):
        reply = index.search(request)
        if reply.eligible != len(ids) or not np.allclose(
            reply.scores, scorer.search(request, ids)[1], rtol=1e-3
        ):
            raise AssertionError("the answer differs from pyroaring's and torch's")

    def count_matches(at: int) -> None:
        asked = index.shard.check(parse_request(requests[at]))
        index.shard.answer(
            [asked._replace(questions=[replace(q, path=replace(q.path, k=0)) for q in asked.questions])]
        )

    calls = {
        "Mirach": lambda at: index.search(requests[at]),
        "Mirach, two threads": lambda at: both_threads.search(requests[at]),
        "Mirach, K = 10": lambda at: index.search(requests[at] | {"k": 10}),
        "Mirach, K = 10,000": lambda at: index.search(requests[at] | {"k": 10_000}),
        "Mirach, matching alone": count_matches,
        "pyroaring, matching alone": lambda at: roaring.match(requests[at]["attributes"]),
        f"pyroaring and torch ({tuned})": lambda at: scorer.search(
            requests[at], ids_of(roaring.match(requests[at]["attributes"]))
        ),
    }
    calls |= {scan.name: lambda at, scan=scan: scan.search(requests[at], bitmaps[at]) for scan in scans}
    timed = latencies(calls, range(len(requests)))
    for name, latency in timed.items():
        report.note(name, str(latency))
    ours, two, _, _, matching, their_matching, unfused, *faiss_ms = (
        latency.p50_ms for latency in timed.values()
    )
    batches = [requests[first : first + BATCH] for first in range(0, len(requests) - BATCH + 1, BATCH)]
    batched = latencies({"": index.search_many}, batches)[""].p50_ms / BATCH
    report.note(f"Mirach, a request in a batch of {BATCH}", f"{batched:.3f} ms")
    scored = float(np.median(counts))
    report.note(
        "The limit: reading only the eligible vectors", f"{1000 * scored * workload.dim / bandwidth:.3f} ms"
    )
    rates = (
        f"{scored / ours / 1000:,.0f}M eligible ads/s scored, {workload.ads / ours / 1e6:.2f}B ads/s matched"
    )
    report.note("Whole searches", rates)

    report.at_least("Against the faster Faiss index", min(faiss_ms) / ours, 4 if share < 1 else 0.5, "x")
    if share == 1:
        report.at_least("The same, a request in a batch", min(faiss_ms) / batched, 0.7, "x")
    else:
        report.at_least("Matching alone, against pyroaring", their_matching / matching, 3, "x")
    if share >= 0.1:
        report.at_least("Against pyroaring and torch", unfused / ours, 10, "x")
    else:
        report.note("Against pyroaring and torch", f"{unfused / ours:.2f} x")
    if share == SHARES[0]:
        report.at_least("Two threads against one", ours / two, 1.7, "x")
    charted = {
        "Mirach": ours,
        "pyroaring and torch: the same answer": unfused,
        "Faiss: one dot product, given the eligible ads": min(faiss_ms),
    }
    headline = (
        f"{workload.ads:,} ads, {share:.0%} eligible, one thread: {ours:.2f} ms, {rates};"
        f" {min(faiss_ms) / ours:.1f}x Faiss, {unfused / ours:.1f}x pyroaring and torch"
    )
    return headline, charted
