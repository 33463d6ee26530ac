"""Each kind of request through each interface. `Index` in the caller's process is the limit for the rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.json

from benchmarks import controls
from benchmarks.indexes import loaded
from benchmarks.interfaces.commands import ENCODER, piped, server, write_lines, write_parquet
from benchmarks.model.serving import World, build_world
from benchmarks.report import Report
from benchmarks.timing import latencies
from benchmarks.workload import Workload
from mirach import Client, Index
from mirach.cli._inputs import Problems, load
from tests.streaming.pipeline import write_spec

BATCH = 16
Engines = dict[str, Index | Client]
Command = Callable[[bytes], bytes]


def measure(report: Report, folder: Path, smoke: bool, seed: int) -> str:
    (modelled := folder / "modelled").mkdir()
    world, added = build_world(modelled, *((300, 20, 50) if smoke else (1_000, 60, 1_000)), seed), []
    for ads in _sizes(smoke):
        workload = Workload(ads, 0.1, seed, 96, 6)
        added += _measure(report, folder, workload, smoke), _measure_users(report, world, workload)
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
    with _interfaces(index, local) as (engines, search):
        for title, fields in kinds.items():
            added = max(added, _searches(report, title, engines, [each | fields for each in plain], search))
        ad = index.search(plain[0]).ids[0]
        calls = {name: lambda request, e=engine: e.explain(ad, request) for name, engine in engines.items()}
        with piped("explain", ad, *local) as explain:
            _row(report, "Explain", calls, plain, explain)
        batches = [plain[first : first + BATCH] for first in range(0, len(plain), 4)][:12]
        _row(report, f"A batch of {BATCH}", {name: e.search_many for name, e in engines.items()}, batches)
    return added


def _measure_users(report: Report, world: World, workload: Workload) -> float:
    """The same rules, without campaigns. A model of the default sizes makes the vectors."""
    folder, bundle = world.folder, world.bundles[0]
    spec = write_spec(folder, {"dim": world.indexes[0].model.dim, "attributes": workload.attributes})
    features = pyarrow.json.read_json(folder / "ads.jsonl")["features"]
    tables = [
        table.select(["id", "targeting", "bid"]).append_column(
            "features", features.take(table["id"].to_numpy() % len(features))
        )
        for table in workload.tables()
    ]
    index = loaded(Index.from_file(spec, "cpu", 1, model=bundle, store=world.store), tables)
    users = (
        "--model",
        bundle,
        "--events",
        folder / "events.parquet",
        "--profiles",
        folder / "profiles.parquet",
    )
    local = ("--index", spec, "--ads", write_parquet(folder / "ads.parquet", tables), "--threads", 1)
    requests = [
        request | {"attributes": workload.request(number)["attributes"]}
        for number, request in enumerate(world.requests)
    ]
    with _interfaces(index, local, users) as (engines, search):
        return _searches(report, "A user, through a model", engines, requests, search)


@contextmanager
def _interfaces(
    index: Index, local: tuple[object, ...], users: tuple[object, ...] = ()
) -> Iterator[tuple[Engines, Command]]:
    """`local` and `users` are the options that give a command the same ads and the same model."""
    with (
        piped("search", *local, *users) as search,
        server("serve", *local, *users) as node,
        server("router", "--shard", node.address, *users) as router,
        Client(node.address) as direct,
        Client(router.address) as routed,
    ):
        yield {"Python": index, "gRPC": direct, "router": routed}, search


def _searches(report: Report, title: str, engines: Engines, requests: list[Any], search: Command) -> float:
    if len({str(engine.search(requests[0]).to_dict()) for engine in engines.values()}) > 1:
        raise AssertionError("the interfaces disagree")
    return _row(report, title, {name: engine.search for name, engine in engines.items()}, requests, search)


def _row(
    report: Report,
    title: str,
    calls: dict[str, Callable[[Any], object]],
    inputs: list[Any],
    command: Command | None = None,
) -> float:
    """Returns the most that an interface adds."""
    by_number = {name: lambda at, call=call: call(inputs[at]) for name, call in calls.items()}
    if command:
        lines = [ENCODER.encode(each) + b"\n" for each in inputs]
        by_number["CLI"] = lambda at: command(lines[at])
    timed = {name: latency.p50_ms for name, latency in latencies(by_number, range(len(inputs))).items()}
    report.note(title, ", ".join(f"{name} {ms:.3g}" for name, ms in timed.items()))
    return max(timed.values()) - timed["Python"]
