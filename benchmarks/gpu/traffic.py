"""Searches and updates through gRPC, from other processes, on loopback."""

import itertools
import time
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from benchmarks.gpu.corpus import Corpus

UPDATES_PER_S = 10_000
_UPDATES_PER_CALL = 200


def serve(corpus: "Corpus", pool: Executor, loads: list[tuple[int, int]], seconds: float) -> list[dict]:
    """One result for each load, which is a number of callers and the requests in each of their calls."""
    from mirach_node.serving.meters import Meters
    from mirach_node.serving.node import Node
    from mirach_node.serving.server import Listener, Server

    meters, results = Meters(), []
    node = Node(corpus.index.shard, meters, corpus.index.apply)
    with Server(node, meters, Listener(port=0, drain_delay_s=0)) as server:
        node.open()
        for callers, size in loads:
            start = time.time() + (seconds / 2 if results else seconds)  # the callers have to start up
            window = start, start + seconds
            updating = pool.submit(_update, server.address, corpus.updates, *window)
            calls = [
                pool.submit(_search, server.address, corpus.requests, size, *window) for _ in range(callers)
            ]
            latencies, eligible, ends = np.concatenate([each.result() for each in calls]).T
            results.append(
                {
                    "callers": callers,
                    "requests_per_call": size,
                    "eligible_per_s": eligible.sum() / (ends.max() - start),
                    "p50_s": np.quantile(latencies, 0.5),
                    "p99_s": np.quantile(latencies, 0.99),
                    "updates_per_s": updating.result(),
                }
            )
    return results


def _search(address: str, requests: list[dict[str, Any]], size: int, start: float, end: float) -> np.ndarray:
    from mirach import Client

    calls, upcoming = [], itertools.cycle(requests)
    with Client(address, timeout_s=60) as client:
        while not calls or time.time() < end:
            began = time.time()
            eligible = sum(reply.eligible for reply in client.search_many(itertools.islice(upcoming, size)))
            if began >= start:
                calls.append((time.time() - began, eligible, time.time()))
    return np.array(calls)


def _update(address: str, records: list[dict[str, Any]], start: float, end: float) -> float:
    """Returns the rate that it reached."""
    from mirach import Client

    applied, upcoming = 0, itertools.cycle(records)
    with Client(address, timeout_s=60) as client:
        while not applied or time.time() < end:
            time.sleep(max(start + applied / UPDATES_PER_S - time.time(), 0))
            applied += client.apply(list(itertools.islice(upcoming, _UPDATES_PER_CALL))).applied
    return applied / (time.time() - start)
