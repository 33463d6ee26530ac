"""What features and towers add to a request, and swaps under load.

The models have the default sizes and random weights, since neither figure depends on training.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from benchmarks.report import Report
from benchmarks.serving.hosts import HOST, SERVER_CORE, pinned, wait_until_ready
from benchmarks.timing import latencies
from mirach import Client, Index, Reply, ServiceError
from mirach_features import MemoryStore, Store
from mirach_features.offline.load import load
from mirach_features.offline.logs import Naming
from mirach_features.stores.redis import RedisStore
from mirach_model.bundle import Model, load_model
from mirach_model.bundle.saving import save_bundle
from mirach_model.data.dataset import Dataset
from mirach_model.data.logs import Logs
from mirach_model.settings import Recipe, Settings
from mirach_model.towers.network import Network
from mirach_node.serving.meters import Meters
from mirach_node.serving.node import Node
from mirach_node.serving.server import Listener, Server, free_port
from mirach_protocol.requests import parse_request
from tests.services.redis import Redis

_START_S, _SPAN_S = 1_700_000_000, 30 * 86_400
_CALLERS, _DEADLINE_S, _SWAP_TIMEOUT_S = 4, 1.0, 120


class World(NamedTuple):
    folder: Path  # of ads.jsonl, events.parquet, profiles.parquet and the bundles
    bundles: list[Path]
    indexes: list[Index]
    store: Store
    requests: list[dict[str, Any]]


def run(report: Report, smoke: bool, seed: int) -> str:
    ads, users, events = (300, 20, 50) if smoke else (100_000, 300, 1000)
    with tempfile.TemporaryDirectory() as folder:
        world = build_world(Path(folder), ads, users, events, seed)
        report.section(f"Serving a model: {ads:,} synthetic ads, and users with {events:,} events each")
        model = world.indexes[0].model
        added_ms = added_time(report, "In memory", model, world.store, world.requests)
        if not smoke:
            with Redis() as redis, RedisStore(redis.url) as store:
                load(store, world.folder / "events.parquet", world.folder / "profiles.parquet", Naming())
                added_time(report, "Through Redis", model, store, world.requests)
        lost = _swap_in_node(report, world) + _swap_in_router(report, world)
    return f"features and towers add {added_ms:.2f} ms; swaps and rollbacks fail {lost} requests"


def added_time(report: Report, title: str, model: Model, store: Store, requests: Sequence[dict]) -> float:
    """`Index.search` with a user, over the same with that user's experts. It has no ads to blur that."""
    index = Index(model=model, store=store, backend="cpu", threads=1)
    assert index.shard.towers
    made = index.shard.towers.experts([parse_request(request).paths[0] for request in requests])
    pairs = [
        (
            request,
            {"k": request["k"], "experts": {"values": own.values, "keys": own.keys, "biases": own.biases}},
        )
        for request, own in zip(requests, made, strict=True)
    ]
    batches = [list(zip(*pairs[at : at + 20], strict=True)) for at in range(0, len(pairs) - 19, 20)]
    with pinned(SERVER_CORE):
        alone, together = (
            latencies({"user": lambda pair: call(pair[0]), "experts": lambda pair: call(pair[1])}, 3 * inputs)  # noqa: B023
            for call, inputs in ((index.search, pairs), (index.search_many, batches))
        )
    added_ms = alone["user"].p50_ms - alone["experts"].p50_ms
    report.at_most(f"{title}: features and towers add, on one core", added_ms, 1, "ms")
    report.note("  The whole search of an empty index", str(alone["user"]))
    shared_ms = (together["user"].p50_ms - together["experts"].p50_ms) / 20
    report.note("  Added to each of 20 requests that wait together", f"{shared_ms:.3f} ms")
    return added_ms


def build_world(folder: Path, ad_count: int, users: int, events_each: int, seed: int) -> World:
    random, size = np.random.default_rng(seed), users * events_each
    features = {
        ad: {"topic": f"t{ad % 97}", "tags": [f"a{ad % 31}", f"b{ad % 211}"], "price": float(ad % 500)}
        for ad in range(ad_count)
    }
    events = {
        "user": np.arange(size) % users,
        "time": np.sort(random.integers(_START_S, _START_S + _SPAN_S, size)),
        "ad": (ad_count * random.random(size) ** 3).astype(int),
        "action": random.choice(["impression", "click"], size, p=[0.8, 0.2]),
        "surface": random.choice(["feed", "search", "story"], size),
    }
    profiles = {"user": np.arange(users), "age": random.integers(18, 80, users)}
    profiles["country"] = random.choice(["US", "DE", "JP"], users)
    for name, columns in (
        ("events", events),
        ("profiles", profiles | {"time": np.full(users, _START_S - 1)}),
    ):
        pyarrow.parquet.write_table(pa.table(columns), folder / f"{name}.parquet")
    ads = [{"id": ad, "targeting": "true", "features": own} for ad, own in features.items()]
    (folder / "ads.jsonl").write_text("\n".join(map(json.dumps, ads)))

    logs = Logs(folder / "events.parquet", features, folder / "profiles.parquet")
    data, store, bundles = Dataset(logs, Recipe()), MemoryStore(), [folder / "blue", folder / "green"]
    load(store, logs.events, logs.profiles, Naming())
    indexes = []
    for number, bundle in enumerate(bundles):
        save_bundle(bundle, bundle.name, Network(data.sizes(Settings()), seed + number), data, {})
        indexes.append(Index(model=load_model(bundle), store=store, backend="cpu", threads=1))
        indexes[-1].apply(ads)
    now = _START_S + _SPAN_S
    requests = [
        {"k": 100, "now": now, "user": {"id": at, "features": {"surface": "feed"}}} for at in range(users)
    ]
    return World(folder, bundles, indexes, store, requests)


def _swap_in_node(report: Report, world: World) -> int:
    file = world.folder / "index.yaml"

    def move_to(at: int) -> None:
        spec = {"dim": world.indexes[at].model.dim, "model": {"path": str(world.bundles[at])}}
        file.write_text(
            json.dumps({"apiVersion": "mirach.dev/v1alpha1", "kind": "RetrievalIndex", "spec": spec})
        )

    move_to(0)
    with _command(world, "serve", f"--index={file}", "--ads=ads.jsonl", "--backend=cpu") as address:
        return _swap_and_roll_back(report, "A lone node", world, address, move_to)


def _swap_in_router(report: Report, world: World) -> int:
    file = world.folder / "routes.yaml"
    with ExitStack() as servers:
        routes = []
        for bundle, index in zip(world.bundles, world.indexes, strict=True):
            (node := Node(index.shard, meters := Meters())).open()
            address = servers.enter_context(Server(node, meters, Listener(port=0, drain_delay_s=0))).address
            routes.append({"name": bundle.name, "model": str(bundle), "shards": [address]})

        def move_to(at: int) -> None:
            file.write_text(json.dumps({"routes": [routes[at]]}))

        move_to(0)
        with _command(world, "router", f"--routes={file}") as address:
            return _swap_and_roll_back(report, "A router", world, address, move_to)


@contextmanager
def _command(world: World, *arguments: str) -> Iterator[str]:
    port, logs = free_port(HOST, 0), ["--events=events.parquet", "--profiles=profiles.parquet"]
    command = [sys.executable, "-m", "mirach", *arguments, *logs, f"--port={port}", "--drain-delay=0"]
    with subprocess.Popen(
        command, cwd=world.folder, env=os.environ | {"MIRACH_LOG_LEVEL": "error"}
    ) as process:
        try:
            wait_until_ready(f"{HOST}:{port}", _SWAP_TIMEOUT_S)
            yield f"{HOST}:{port}"
        finally:
            process.terminate()


def _swap_and_roll_back(report: Report, title: str, world: World, address: str, move_to: Callable) -> int:
    """Callers ask without a pause, and each reply is compared with that of the model that it names."""
    truths = {index.model.name: index.search_many(world.requests) for index in world.indexes}
    turns, ended, moves_s = itertools.count(), threading.Event(), []
    outcomes: list[tuple[str | None, bool, float]] = []  # the model, whether it was right, and the seconds

    def call(client: Client) -> None:
        while not ended.is_set():
            at, start = next(turns) % len(world.requests), time.perf_counter()
            try:
                reply = client.search(world.requests[at], _DEADLINE_S)
            except ServiceError:
                reply = Reply([], [], 0)
            is_right = reply.model in truths and reply == truths[reply.model][at]
            outcomes.append((reply.model, is_right, time.perf_counter() - start))

    with Client(address) as client, ThreadPoolExecutor(_CALLERS) as pool:
        callers = [pool.submit(call, client) for _ in range(_CALLERS)]
        try:
            for at in (0, 1, 0):
                start, wanted = time.monotonic(), [world.indexes[at].model.name] * 20
                move_to(at)
                while [model for model, *_ in outcomes[-20:]] != wanted:
                    if time.monotonic() > start + _SWAP_TIMEOUT_S:
                        raise TimeoutError(f"{address} did not move to {wanted[0]}")
                    time.sleep(0.01)
                moves_s.append(time.monotonic() - start)
                time.sleep(len(world.requests) / 150)
        finally:
            ended.set()
    for caller in callers:
        caller.result()
    lost = sum(not is_right for _, is_right, _ in outcomes)
    report.at_most(f"{title}: failed or wrong, of {len(outcomes):,} over a swap and rollback", lost, 0, "")
    report.note(
        "  From the file's change until traffic has moved", "{:.1f} s, and back {:.1f} s".format(*moves_s[1:])
    )
    taken_ms = 1000 * np.percentile([seconds for *_, seconds in outcomes], [50, 99, 100])
    report.note(
        f"  Latency, with {_CALLERS} callers",
        "p50 {:.1f} ms, p99 {:.1f} ms, longest {:.0f} ms".format(*taken_ms),
    )
    return lost
