"""Ten times the input takes no more than about ten times the time and memory."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.indexes import loaded
from benchmarks.interfaces.corpora import DeepTrees, Postcodes, Standard, churned
from benchmarks.report import Report
from benchmarks.timing import latencies
from mirach import Index

MOST = 15  # the larger input also falls out of the processor's caches
Json = dict[str, Any]


def measure(report: Report, folder: Path, smoke: bool, seed: int) -> str:
    shrink, ratios = 100 if smoke else 1, {}
    corpora = {
        "standard ads": (100_000, lambda ads: Standard(ads, 0.1, seed)),
        "ads with postcodes": (20_000, lambda ads: Postcodes(ads, seed)),
        "deep expressions": (20_000, lambda ads: DeepTrees(ads, seed)),
    }
    for title, (ads, make) in corpora.items():
        small, large = (_costs(make(count // shrink)) for count in (ads, 10 * ads))
        ratios |= {f"{ads:,} {title}: {cost}": large[cost] / small[cost] for cost in small}
    for title, (count, timer) in _PARTS.items():
        count = max(1, count // shrink)
        ratios[f"{count:,} {title}"] = timer(10 * count) / timer(count)
    report.section("The cost of ten times as many")
    for title, ratio in ratios.items():
        report.at_most(title, ratio, MOST, "x")

    corpus = Standard(100_000 // shrink, 0.1, seed)
    fresh, worn = _costs(corpus), _costs(corpus, churned)
    report.section(f"{corpus.ads:,} ads after ten times as many changes, against a fresh index")
    report.at_most("A search", worn["a search"] / fresh["a search"], 1.5, "x")
    report.at_most("Memory", worn["memory"] / fresh["memory"], 1.5, "x")
    return f"ten times the input costs at most {max(ratios.values()):.1f}x"


def _costs(corpus: Standard, tables: Callable[[Standard], Any] = Standard.tables) -> dict[str, float]:
    index, given = Index(corpus.dim, corpus.attributes, backend="cpu", threads=1), list(tables(corpus))
    costs = {"loading": _seconds(lambda: loaded(index, given))}
    stats, requests = index.stats(), [corpus.request(number) for number in range(30)]
    costs["memory"] = stats.vector_bytes + stats.targeting_bytes + stats.other_bytes
    costs["a search"] = latencies({"": index.search}, requests)[""].p50_ms
    deletes = [
        {"id": ad, "deleted": True} for ad in np.random.default_rng(0).permutation(corpus.ads).tolist()
    ]
    return costs | {"deleting": _seconds(lambda: index.apply(deletes))}


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _ad(number: int, targeting: str = "true", **fields: Any) -> Json:
    return {"id": number, "targeting": targeting, "embedding": [number % 97, number % 89]} | fields


def _index() -> Index:
    return Index(2, {"x": "string", "n": "integer", "at": "geo"}, {"tag": "string"}, "cpu", 1)


def _applying(records: Callable[[int], list[Json]]) -> Callable[[int], float]:
    def timer(count: int) -> float:
        given, seconds = records(count), []
        for index in (_index() for _ in range(3)):
            seconds.append(_seconds(lambda index=index: index.apply(given)))
            if len(index) != len(given):
                raise AssertionError("an ad was rejected")
        return min(seconds)

    return timer


def _searching(fields: Callable[[int], Json]) -> Callable[[int], float]:
    def timer(count: int) -> float:
        index, request = _index(), {"k": 10, "experts": {"values": [[1, 2]]}} | fields(count)
        index.apply(
            _ad(n, f"x not in [v{n}] or n in [{n}..]", labels={"tag": f"t{n}"}) for n in range(20_000)
        )
        return latencies({"": index.search}, [request] * 10)[""].p50_ms

    return timer


def _listed(pattern: str, count: int, joint: str = ", ") -> str:
    return joint.join(pattern.format(n, 7 * n, 7 * n + 5) for n in range(count))


_PARTS = {
    "values in one ad": (10_000, _applying(lambda n: [_ad(1, f"x in [{_listed('v{0}', n)}]")])),
    "ranges in one ad": (5_000, _applying(lambda n: [_ad(1, f"n in [{_listed('{1}..{2}', n)}]")])),
    "OR groups in one ad": (
        2_000,
        _applying(lambda n: [_ad(1, _listed("(x in [v{0}] or n in [{0}])", n, " and "))]),
    ),
    "ads with a circle each": (
        20_000,
        _applying(lambda n: [_ad(at, f"at within [{at / n}, 5, 9km]") for at in range(n)]),
    ),
    "ads with a range each": (
        20_000,
        _applying(lambda n: [_ad(at, f"n in [{at}..{at * at}]") for at in range(n)]),
    ),
    "values in one user": (1_000, _searching(lambda n: {"attributes": {"x": [f"v{at}" for at in range(n)]}})),
    "integers in one user": (1_000, _searching(lambda n: {"attributes": {"n": list(range(n))}})),
    "excluded ads": (10_000, _searching(lambda n: {"exclude": {"ads": list(range(n))}})),
    "values in a filter": (5_000, _searching(lambda n: {"filter": f"tag in [{_listed('t{0}', n)}]"})),
    "paths": (6, _searching(lambda n: {"paths": {f"p{at}": {"floor": at} for at in range(n)}})),
}
