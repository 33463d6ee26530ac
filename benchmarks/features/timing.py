"""Timings, and the unshared plan that sharing is measured against."""

import gc
import time
from collections.abc import Callable, Sequence

import numpy as np

from mirach_features import Config, Plan
from mirach_features.plan.graph import Graph


def latencies_ms(call: Callable[[dict], object], requests: Sequence[dict], count: int) -> tuple[float, float]:
    """p50 and p99, each request being another user's than the one before."""
    timings = []
    for number in range(count + len(requests)):
        start = time.perf_counter()
        call(requests[number % len(requests)])
        timings.append(time.perf_counter() - start)
    p50, p99 = np.percentile(timings[len(requests) :], [50, 99]) * 1000
    return float(p50), float(p99)


def seconds(call: Callable[[], object]) -> float:
    gc.collect()  # or a collection that the set-up has made due would count against the call
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def unshared_plan(configs: Sequence[Config]) -> Plan:
    """Every feature runs its own nodes, in the same compiled code. Stored data is still decoded only once."""
    graph, roots = Graph(), {}
    for config in configs:
        graph.nodes.clear()
        roots[config.name] = graph.add(config)
    return Plan(graph, roots, {})
