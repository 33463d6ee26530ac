"""The measurements, the most wanted first. A stage that fails does not stop the rest."""

import functools
import multiprocessing
import platform
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import click
import numba
import numpy as np
import torch

from benchmarks.gpu import ROOT, sweep, traffic
from benchmarks.gpu.corpus import Corpus, encode
from benchmarks.gpu.graphs import check_graphs, launching
from benchmarks.gpu.results import Results
from benchmarks.gpu.timing import Stopwatch
from benchmarks.report import Report
from mirach_kernels.backend import BackendUnavailable, open_backend
from mirach_kernels.batch import Batch
from mirach_kernels.gpu.device import Device

_SECONDS = 440  # nothing begins later, which ends the run within 8 minutes
_LINR_SHARE = 1.7 / 15.5


class Sizes(NamedTuple):
    distinct_ads: int = 4_000_000
    ads: int = 16_000_000
    linr_ads: int = 15_500_000
    most_ads: int = 200_000_000
    reference_ads: int = 100_000
    float_ads: int = 1_000_000
    k: int = 1000
    batch: int = 32
    requests: int = 256
    repeats: int = 7
    sweep_s: float = 30  # for each sweep
    traffic_s: float = 2
    loads: tuple = ((2, 1), (8, 1), (2, 4), (4, 4), (4, 16))


_SMOKE = Sizes(600, 1200, 1100, 2400, 600, 600, 5, 2, 2, 1, 0, 0.1, ((1, 2),))


def run_stages(report: Report, smoke: bool, seed: int) -> str:
    try:
        device = open_backend("gpu").device
    except BackendUnavailable as error:
        raise click.ClickException(str(error)) from None
    if not (device.is_card or smoke):
        raise click.ClickException(
            "the interpreter's times mean nothing: unset TRITON_INTERPRET, or add --smoke"
        )
    folder = Path(tempfile.mkdtemp(prefix="mirach-")) if smoke else ROOT / "benchmarks/results"
    results, sizes = Results(report, folder / "gpu.json"), _SMOKE if smoke else Sizes()
    workers = 1 + max(callers for callers, _ in sizes.loads)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        stages = Stages(results, device, sizes, seed, pool)
        for title, stage in stages.in_order():
            report.section(title)
            try:
                stage() if stages.has_time() else results.not_measured(title, "no time was left")
            except Exception as error:
                if smoke:
                    raise
                traceback.print_exc()
                results.not_measured(title, repr(error))
    if smoke:
        return (
            f"gpu smoke run on {device.name}: the answers agree; its times mean nothing; see {results.path}"
        )
    rates = [
        f"{name} {results.figures[name] / 1e9:,.1f} billion" if name in results.figures else f"no {name}"
        for name in ("scored_per_s", "matched_per_s", "eligible_per_s")
    ]
    return f"gpu on {device.name}: {', '.join(rates)}"


class Stages:
    def __init__(self, results: Results, device: Device, sizes: Sizes, seed: int, pool: Executor) -> None:
        import triton  # only once the device has been opened

        self.results, self.sizes, self._pool, self._started = results, sizes, pool, time.monotonic()
        self._stopwatch, self._settings = Stopwatch(device, sizes.repeats), device.settings
        encoding = functools.partial(
            encode, sizes.distinct_ads, seed=seed, requests=sizes.requests, k=sizes.k
        )
        self._encoded = {
            share: pool.submit(encoding, eligible=share, float_ads=sizes.float_ads * (share == 1))
            for share in (1.0, 0.1, 0.3, 0.01, _LINR_SHARE)
        }
        self._may_use_graphs = True
        self._cpu = open_backend("cpu")
        versions = {each.__name__: str(each.__version__) for each in (torch, triton, np, numba)}
        versions |= {"python": platform.python_version(), "cuda": torch.version.cuda}
        results.save(device=device.name, versions=versions, seed=seed, sizes=sizes._asdict())

    def in_order(self) -> list[tuple[str, Callable[[], None]]]:
        ads = f"{self.sizes.ads:,} ads (repeats of {self.sizes.distinct_ads:,}), K = {self.sizes.k:,}"
        return [
            (f"All eligible: {ads}", self.all_eligible),
            (f"10% eligible: {ads}", self.headline),
            (f"1% eligible: {ads}", lambda: self.against_torch(self._corpus(0.01), 1)),
            ("LiNR's shape", self.linr),
            (f"30% eligible: {ads}", self.served),
            (f"INT8 against FP16, all eligible: {ads}", self.against_halves),
            (f"Growing to {self.sizes.most_ads:,} ads, 10% eligible", self.growth),
        ]

    def has_time(self) -> bool:
        return time.monotonic() < self._started + _SECONDS

    def all_eligible(self) -> None:
        from benchmarks.gpu.peers import PLAIN_SHAPES, plain_dot

        corpus = self._everyone = self._corpus(1.0)
        results = self.results
        one, many = corpus.batch(corpus.requests[:1]), corpus.batch(corpus.requests[: self.sizes.batch])
        self._sweep("alone", corpus, one, sweep.ALONE)
        self._sweep("shared", corpus, many, sweep.SHARED)
        seconds, ads = self._on_card(corpus, one), corpus.backend.resident.ads
        results.rate(
            "scored_per_s", "Ads scored, one request: the fused kernel", corpus.ads / seconds["scan"], 20
        )
        results.rate("scored_in_all_kernels_per_s", "  all its kernels", corpus.ads / seconds["kernels"])
        ad_bytes = sum(part[0].nbytes for part in (ads.vectors, ads.scoring, ads.expressions))
        results.save(copy_bytes_per_s=(bandwidth := self._stopwatch.copy_bandwidth()), bytes_per_ad=ad_bytes)
        share = 100 * ad_bytes * corpus.ads / seconds["scan"] / bandwidth
        results.at_least(
            "bandwidth_percent", f"  of the copy bandwidth, {bandwidth / 1e9:,.0f} GB/s", share, 85, "%"
        )
        weights = torch.tensor(one.experts, device=corpus.backend.device.place)
        plain = min(
            self._stopwatch.on_card(functools.partial(plain_dot, corpus.backend, weights, *shape))["all"]
            for shape in PLAIN_SHAPES
        )
        results.at_most(
            "against_plain_dot", "  its time against a plain dot", seconds["scan"] / plain, 1.1, "x"
        )
        self._pipeline(corpus, 100)

    def headline(self) -> None:
        corpus = self._growing = self._corpus(0.1)
        requests = corpus.requests[: self.sizes.batch]
        counting = corpus.batch(requests)
        counting.paths["k"] = 0
        self._sweep("matching", corpus, counting, sweep.MATCHING)
        self._sweep("sharing_at_10", corpus, corpus.batch(requests), sweep.SHARING)
        searching = functools.partial(corpus.backend.search, counting)
        seconds = self._stopwatch.on_card(searching)["all"]  # from the programs to the counts of eligible ads
        self.results.rate(
            "matched_per_s", "Ads matched, in batches", corpus.ads * len(requests) / seconds, 200
        )
        self.against_torch(corpus, 10)

    def against_torch(self, corpus: Corpus, percent: int) -> None:
        from benchmarks.gpu.peers import unfused_searches

        self._pipeline(corpus, percent)
        request, seconds = corpus.requests[0], {}
        scores = corpus.index.search(request).scores
        for name, search in unfused_searches(corpus.backend, corpus.batch([request])).items():
            np.testing.assert_allclose(search(), scores, rtol=1e-4)
            seconds[name] = self._stopwatch.for_caller([search])[1]
        ours = self._stopwatch.for_caller([lambda: corpus.index.search(request)])[1]
        self.results.save(**{f"torch_s_at_{percent}": seconds})
        measure = f"Against unfused torch ({min(seconds, key=seconds.get)})"
        self.results.at_least(f"against_torch_at_{percent}", measure, min(seconds.values()) / ours, 5, "x")

    def linr(self) -> None:
        corpus = self._corpus(_LINR_SHARE, self.sizes.linr_ads)
        searches = [
            functools.partial(corpus.index.search, each | {"k": 2000}) for each in corpus.requests[:64]
        ]
        measure = f"{corpus.ads:,} ads, 11% eligible, K = 2,000: p50"
        self.results.at_most("linr_ms", measure, 1e3 * self._stopwatch.for_caller(searches)[1], 0.5, "ms")
        with launching(corpus.backend.device, graphs=False):
            self.results.save(linr_ms_without_graphs=(ms := 1e3 * self._stopwatch.for_caller(searches)[1]))
        self.results.report.note("  without graphs", f"{ms:.2f} ms")

    def served(self) -> None:
        corpus = self._corpus(0.3)
        self._sweep("sharing_at_30", corpus, corpus.batch(corpus.requests[: self.sizes.batch]), sweep.SHARING)
        self.against_torch(corpus, 30)
        corpus.index.apply(corpus.updates[:200])  # compiles the removal of ads
        loads = traffic.serve(corpus, self._pool, self.sizes.loads, self.sizes.traffic_s)
        self.results.save(grpc_loads=loads)
        best = max(loads, key=lambda load: (-max(load["p99_s"], 0.005), load["eligible_per_s"]))
        measure = f"Eligible through gRPC, {best['callers']} callers of {best['requests_per_call']} requests"
        self.results.rate("grpc_eligible_per_s", measure, best["eligible_per_s"], 10)
        self.results.at_most("grpc_p99_ms", "  p99", 1e3 * best["p99_s"], 5, "ms")
        self.results.at_least("grpc_updates_per_s", "  updates", best["updates_per_s"], 9900, "/s")
        corpus.check_against(self._cpu, corpus.batch(corpus.requests[:4]))

    def against_halves(self) -> None:
        from benchmarks.gpu.precision import half_batch, in_halves, kept_shares

        corpus, results, sizes = self._everyone, self.results, self.sizes
        half, batch = in_halves(corpus), half_batch(corpus, corpus.requests[0])
        results.save(sweep_fp16=self._trials(half, batch, sweep.ALONE))  # each is timed at its own best
        fp16 = self._stopwatch.on_card(lambda: half.search(batch), half.device)["scan"]
        int8 = self._on_card(corpus, corpus.batch(corpus.requests[:1]))["scan"]
        results.rate("fp16_scored_per_s", "Ads scored in FP16, one request", corpus.ads / fp16)
        results.at_least("int8_against_fp16", "  INT8's speed against it", fp16 / int8, 1.8, "x")
        unrepeated = Corpus(corpus.encoded, self._settings)
        unrepeated.grow(sizes.float_ads)
        results.save(float_top_k_kept=(kept := kept_shares(unrepeated, corpus.requests[: sizes.batch])))
        figure = f"INT8 {kept['int8']:.2%}, FP16 {kept['fp16']:.2%}"
        results.report.note(f"Share of the float top K that is kept, of {sizes.float_ads:,} ads", figure)

    def growth(self) -> None:
        corpus, points = self._growing, []
        for ads in np.geomspace(corpus.ads, self.sizes.most_ads, 4).round().astype(int).tolist():
            while corpus.ads < ads and self.has_time():
                corpus.grow(min(corpus.ads + 1_000_000, ads))
            batch = corpus.batch(corpus.requests[:1])
            corpus.check_against(self._cpu, batch)
            points.append({"ads": corpus.ads, "seconds": self._on_card(corpus, batch)["kernels"]})
            self.results.save(growth=points, resident_bytes=corpus.backend.resident.nbytes)
            if corpus.ads < ads:
                self.results.not_measured(f"{self.sizes.most_ads:,} ads", "no time was left")
                break
        first, last = (point["seconds"] / point["ads"] for point in (points[0], points[-1]))
        measure = f"Time for each of {corpus.ads:,} ads, against {points[0]['ads']:,}"
        self.results.at_most("growth_ratio", measure, last / first, 1.1, "x")
        if self.has_time():
            self._pipeline(corpus, "10_grown")  # the host's share of a search is least here

    def _corpus(self, share: float, ads: int | None = None) -> Corpus:
        """Checked against the reference while it is small, and against the CPU at its full size."""
        corpus = Corpus(self._encoded.pop(share).result(), self._settings._replace(graphs=False))
        corpus.grow(self.sizes.reference_ads)
        options = {"rank_by": "relevance", "floor": 10.0, "exclude": {"ads": list(range(0, 500, 3))}}
        corpus.check_against(
            open_backend("reference"), corpus.batch([corpus.requests[0], corpus.requests[1] | options])
        )
        corpus.grow(ads or self.sizes.ads)
        corpus.check_against(self._cpu, corpus.batch(corpus.requests[: self.sizes.batch]))
        corpus.check_against(self._cpu, corpus.batch(corpus.requests[:1]))
        self.results.report.note(
            "Answers equal the reference's and the CPU's", f"at {time.monotonic() - self._started:.0f} s"
        )
        self._check_graphs(corpus)
        return corpus

    def _check_graphs(self, corpus: Corpus) -> None:
        """If they fail, all else is measured without them."""
        try:
            for size in (1, self.sizes.batch) if self._may_use_graphs else ():
                check_graphs(corpus, size)
        except (AssertionError, RuntimeError) as error:
            traceback.print_exc()
            self._may_use_graphs = False
            self.results.not_measured("With CUDA graphs", repr(error))
        self._settings = corpus.backend.device.settings = self._settings._replace(graphs=self._may_use_graphs)
        self.results.save(graphs=self._may_use_graphs)

    def _pipeline(self, corpus: Corpus, percent: int | str) -> None:
        wait(self._encoded.values())  # receiving them would slow this process
        index, requests, size = corpus.index, corpus.requests, self.sizes.batch
        batches = [requests[first : first + size] for first in range(0, len(requests), size)]
        eligible = sum(reply.eligible for batch in batches for reply in index.search_many(batch)) / len(
            batches
        )
        calls = (
            [functools.partial(index.search_many, batch) for batch in batches],
            [functools.partial(index.search, each) for each in requests[:size]],
        )
        many, one = map(self._stopwatch.for_caller, calls)
        with launching(corpus.backend.device, graphs=False):
            plain = [self._stopwatch.for_caller(each)[1] for each in calls]
        name, target = ("eligible_per_s", 10) if percent == 10 else (f"eligible_per_s_at_{percent}", None)
        self.results.rate(
            name, f"Eligible ads through search_many, batches of {size}", eligible / many[0], target
        )
        for kind, count, (_, p50, p99), plain_p50 in (
            ("batch", size, many, plain[0]),
            ("request", 1, one, plain[1]),
        ):
            kernels = self._on_card(corpus, corpus.batch(requests[:count]))
            seconds = {"p50_s": p50, "p99_s": p99, "p50_without_graphs_s": plain_p50, "card_s": kernels}
            self.results.save(**{f"{kind}_at_{percent}": seconds})
            figure = f"p50 {1e3 * p50:.2f} ms ({1e3 * plain_p50:.2f} without graphs), p99 {1e3 * p99:.2f} ms"
            figure += f", kernels {1e3 * kernels['kernels']:.2f} ms"
            self.results.report.note(f"  one {kind}", figure)

    def _on_card(self, corpus: Corpus, batch: Batch) -> dict[str, float]:
        return self._stopwatch.on_card(lambda: corpus.backend.search(batch), corpus.backend.device)

    def _sweep(self, name: str, corpus: Corpus, batch: Batch, choices: sweep.Choices) -> None:
        trials = self._trials(corpus.backend, batch, choices)
        self._settings = corpus.backend.device.settings
        self.results.save(**{f"sweep_{name}": trials}, settings=self._settings._asdict())

    def _trials(self, backend: Any, batch: Batch, choices: sweep.Choices) -> list[dict[str, Any]]:
        until = min(time.monotonic() + self.sizes.sweep_s, self._started + _SECONDS)
        return sweep.sweep(backend, batch, choices, self._stopwatch, lambda: time.monotonic() < until)
