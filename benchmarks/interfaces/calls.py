"""Each kind of request through each interface. `Index` in the caller's process is the limit for the rest."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import controls
from benchmarks.interfaces.commands import ENCODER, piped, server, write_lines, write_parquet
from benchmarks.report import Report
from benchmarks.timing import latencies
from benchmarks.workload import Workload
from mirach import Client, Index
from mirach.cli._inputs import Problems, load
from tests.streaming.pipeline import write_spec

BATCH = 16


def measure(report: Report, folder: Path, smoke: bool, seed: int) -> str:
    added = [_measure(report, folder, Workload(ads, 0.1, seed, 96, 6), smoke) for ads in _sizes(smoke)]
    return f"an interface adds at most {max(added):.2f} ms to a request"


def _sizes(smoke: bool) -> tuple[int, ...]:
    return (1_000,) if smoke else (1_000, 1_000_000)


def _measure(report: Report, folder: Path, workload: Workload, smoke: bool) -> float:
    random, campaigns = np.random.default_rng(workload.seed), workload.ads // controls.ADS_PER_CAMPAIGN
    attributes = workload.attributes | controls.ATTRIBUTES
    spec = write_spec(folder, {"dim": workload.dim, "attributes": attributes, "labels": controls.LABELS})
    files = (
        write_parquet(folder / "ads.parquet", controls.with_controls(workload, campaigns, random)),
        write_lines(
            folder / "campaigns.jsonl", (controls.campaign_record(n, random) for n in range(campaigns))
        ),
    )
    index = Index.from_file(spec, "cpu", 1)
    load(index, map(str, files), Problems())
    plain = [controls.located(workload.request(number, 100)) for number in range(2 if smoke else 60)]
    kinds = {
        "A plain search": {},
        "All controls": controls.all_controls(workload.ads, campaigns, random),
        "Four paths": {
            "paths": {f"{width}": {"filter": f"width not in [{width}]"} for width in controls.WIDTHS}
        },
        "With a funnel": {"funnel": True},
    }
    report.section(f"{workload.ads:,} ads in campaigns, K = 100, median ms")
    local, added = ("--index", spec, "--ads", files[0], "--ads", files[1], "--threads", 1), 0.0
    with ExitStack() as running:
        node = running.enter_context(server("serve", *local)).address
        addresses = {"gRPC": node, "router": running.enter_context(server("router", "--shard", node)).address}
        engines = {"Python": index} | {
            name: running.enter_context(Client(at)) for name, at in addresses.items()
        }
        search = running.enter_context(piped("search", *local))
        for title, fields in kinds.items():
            requests = [request | fields for request in plain]
            if len({str(engine.search(requests[0]).to_dict()) for engine in engines.values()}) > 1:
                raise AssertionError("the interfaces disagree")
            calls = {name: engine.search for name, engine in engines.items()}
            added = max(added, _row(report, title, calls, requests, search))
        ad = index.search(plain[0]).ids[0]
        calls = {name: lambda request, e=engine: e.explain(ad, request) for name, engine in engines.items()}
        _row(report, "Explain", calls, plain, running.enter_context(piped("explain", ad, *local)))
        batches = [plain[first : first + BATCH] for first in range(0, len(plain), 4)][:12]
        _row(report, f"A batch of {BATCH}", {name: e.search_many for name, e in engines.items()}, batches)
    return added


def _row(
    report: Report,
    title: str,
    calls: dict[str, Callable[[Any], object]],
    inputs: list[Any],
    command: Callable[[bytes], bytes] | None = None,
) -> float:
    """Returns the most that an interface adds."""
    by_number = {name: lambda at, call=call: call(inputs[at]) for name, call in calls.items()}
    if command:
        lines = [ENCODER.encode(each) + b"\n" for each in inputs]
        by_number["CLI"] = lambda at: command(lines[at])
    timed = {name: latency.p50_ms for name, latency in latencies(by_number, range(len(inputs))).items()}
    report.note(title, ", ".join(f"{name} {ms:.3g}" for name, ms in timed.items()))
    return max(timed.values()) - timed["Python"]
