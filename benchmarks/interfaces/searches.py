"""A plain search on many shapes of index, against pyroaring and torch, and then over gRPC."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.indexes import loaded
from benchmarks.interfaces.corpora import (
    DeepTrees,
    FlatBids,
    HeavyUsers,
    OnePostcode,
    Postcodes,
    Repeated,
    Standard,
    churned,
)
from benchmarks.peers.unfused import TorchScorer
from benchmarks.report import Report
from benchmarks.serving.hosts import SERVER_CORE, Corpus, Host, router
from benchmarks.timing import latencies
from mirach import Client, Index

KS = (1, 1000, 16_384)


def measure(report: Report, folder: Path, smoke: bool, seed: int) -> str:
    worst = math.inf
    for title, corpus, index in _cases(smoke, seed):
        report.section(f"{corpus.ads:,} ads, dim {corpus.dim}, {corpus.experts} experts, {title}")
        is_quick = corpus.ads <= 50_000 or isinstance(corpus, Postcodes)
        requests = [corpus.request(user) for user in range(2 if smoke else 200 if is_quick else 20)]
        peer = _peer(corpus, index, requests[0], smoke)
        with nullcontext({}) if smoke else _served(index, folder) as clients:
            for k in KS:
                calls = {"Python": index.search, "peer": peer} | {
                    name: each.search for name, each in clients.items()
                }
                timed = latencies(calls, [request | {"k": k} for request in requests])
                ratio = timed["peer"].p50_ms / timed["Python"].p50_ms
                times = ", ".join(f"{name} {latency.p50_ms:.3g}" for name, latency in timed.items())
                report.at_least(f"K = {k:,}, ms: {times}", ratio, 1, "x")
                worst = min(worst, ratio)
    return f"the slowest search is {worst:.2f}x as fast as pyroaring and torch"


def _cases(smoke: bool, seed: int) -> Iterator[tuple[str, Standard, Index]]:
    def size(ads: int) -> int:
        return 600 if smoke else ads

    makers: dict[str, Callable[[], Standard]] = {
        "10% eligible": lambda: Standard(size(1_000), 0.1, seed, 32, 1),
        "all eligible": lambda: Standard(size(1_000), 1, seed, 768, 16),
        "all eligible, in the cache": lambda: Standard(size(50_000), 1, seed, 32, 1),
        "30% eligible": lambda: Standard(size(300_000), 0.3, seed, 768, 16),
        "3% eligible": lambda: Standard(size(500_000), 0.03, seed, 300, 3),
        "users with 5,000 values": lambda: HeavyUsers(size(500_000), 0.1, seed),
        "one in 500 with 50,000 postcodes": lambda: Postcodes(size(300_000), seed),
        "one postcode each": lambda: OnePostcode(size(4_000_000), seed),
        "all-distinct deep expressions": lambda: DeepTrees(size(300_000), seed),
        "one CPM bid for all": lambda: FlatBids(size(1_000_000), 1, seed),
        "after ten times its size in churn": lambda: Standard(size(200_000), 0.1, seed),
        "10% eligible, rules repeated five times": lambda: Repeated(size(20_000_000), 0.1, seed, 48, 4),
    }
    for title, make in makers.items():
        corpus = make()
        index = Index(corpus.dim, corpus.attributes, backend="cpu", threads=1)
        yield title, corpus, loaded(index, churned(corpus) if "churn" in title else corpus.tables())


@contextmanager
def _served(index: Index, folder: Path) -> Iterator[dict[str, Client]]:
    saved = Corpus.save(index, folder / "index.npz")
    with Host(saved, core=SERVER_CORE) as host, router([host]) as routed:
        saved.file.unlink()
        with Client(host.address) as direct, Client(routed) as through:
            yield {"gRPC": direct, "router": through}


def _peer(corpus: Standard, index: Index, first: dict[str, Any], smoke: bool) -> Callable[[Any], Any]:
    """Tuned for this corpus, and checked against Mirach. It too returns lists."""
    match, scorer = corpus.matcher(), TorchScorer(corpus.vectors, corpus.bids, corpus.biases)
    eligible, reply = match(first["attributes"]), index.search(first)
    scorer.tune(first, eligible, compiled=not smoke)
    shared = np.isin(scorer.search(first, eligible)[0], reply.ids)
    if reply.eligible != len(eligible) or len(shared) != len(reply.ids) or (~shared).sum() > 2:  # near ties
        raise AssertionError("the answer differs from pyroaring's and torch's")
    return lambda request: [each.tolist() for each in scorer.search(request, match(request["attributes"]))]
