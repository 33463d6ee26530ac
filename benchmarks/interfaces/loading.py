"""Each shape of ad through each way in. The limit for text is merely parsing the same JSON."""

import subprocess
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import msgspec

from benchmarks.indexes import loaded
from benchmarks.interfaces.commands import mirach, server, write_lines, write_parquet
from benchmarks.interfaces.corpora import DeepTrees, Postcodes, Standard
from benchmarks.report import Report
from benchmarks.streaming.processes import IndexerProcess, Site, tuned_broker
from mirach import Client, Index
from mirach_protocol.kafka import Cluster
from mirach_protocol.log.topics import Topics
from tests.services.kafka import Kafka
from tests.streaming.pipeline import write_spec


def measure(report: Report, folder: Path, smoke: bool, seed: int) -> str:
    corpora = {
        "standard": lambda: Standard(1_000, 0.1, seed),
        "standard, more": lambda: Standard(60_000, 0.1, seed),
        "dim 768": lambda: Standard(20_000, 0.1, seed, 768),
        "postcodes": lambda: Postcodes(30_000, seed),
        "deep expressions": lambda: DeepTrees(30_000, seed),
    }
    with tuned_broker() as broker:
        rates = [
            _measure(report, folder, broker, title, make())
            for title, make in list(corpora.items())[: 1 if smoke else None]
        ]
    return f"Kafka takes {rates[min(1, len(rates) - 1)]:,.0f} standard ads/s from a file to a node"


def _measure(report: Report, folder: Path, broker: Kafka, title: str, corpus: Standard) -> float:
    spec = write_spec(folder, {"dim": corpus.dim, "attributes": corpus.attributes})
    records, tables = list(corpus.records()), list(corpus.tables())
    lines, parquet = write_lines(folder / "ads.jsonl", records), write_parquet(folder / "ads.parquet", tables)
    requests = write_lines(folder / "requests.jsonl", [corpus.request(0)])
    expected = loaded(Index.from_file(spec), tables).search(corpus.request(0)).ids
    report.section(f"Loading {corpus.ads:,} ads ({title}; {lines.stat().st_size // corpus.ads:,} bytes each)")

    def timed(way: str, work: Callable[[], object], engine: Index | Client | None = None) -> float:
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
        if engine is not None and engine.search(corpus.request(0)).ids != expected:
            raise AssertionError(f"{way}: the ads did not all arrive")
        report.note(way, f"{seconds:.3f} s, {corpus.ads / seconds:,.0f} ads/s")
        return corpus.ads / seconds

    def run(*command: object) -> None:
        subprocess.run(list(map(str, command)), check=True, capture_output=True)

    with lines.open("rb") as text:
        timed("The limit: parsing the JSON", lambda: deque(map(msgspec.json.decode, text), 0))
    by_record, by_table = Index.from_file(spec), Index.from_file(spec)
    timed("Python, `apply`", lambda: by_record.apply(records), by_record)
    timed("Python, `apply_table`", lambda: loaded(by_table, tables), by_table)
    for name, file in {"JSON Lines": lines, "Parquet": parquet}.items():
        command = mirach("search", "--index", spec, "--ads", file, requests)
        timed(f"CLI, {name}, from its start to its answer", lambda command=command: run(*command))
    for way in ("gRPC", "router"):
        with ExitStack() as running:
            address = running.enter_context(server("serve", "--index", spec, "--allow-apply")).address
            if way == "router":
                address = running.enter_context(server("router", "--shard", address, "--allow-apply")).address
            client = running.enter_context(Client(address))
            timed(f"{way}, `apply`", lambda client=client: client.apply(records), client)

    site = Site(broker, Topics(Cluster(broker.address), spec.stem), spec)
    with IndexerProcess(site), server(*site.command("serve")[3:]) as node, Client(node.address) as client:
        publish = site.command("publish", lines, "--wait")
        return timed("Kafka, `mirach publish --wait`", lambda: run(*publish), client)
