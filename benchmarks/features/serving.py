"""One request with every feature."""

import random
from typing import NamedTuple

import numpy as np

from benchmarks.features import peers, workload
from benchmarks.features.timing import latencies_ms, unshared_plan
from benchmarks.report import Report
from mirach_features import Config, MemoryStore, Reader, Store, Values, event, events, feature
from mirach_features.definition.config import resolve
from tests.features.reference import Reference


class Case(NamedTuple):
    configs: list[Config]
    records: list[dict]
    requests: list[dict]
    repeats: int
    has_peers: bool


def run(report: Report, case: Case, redis: Store, rng: random.Random) -> str:
    memory = MemoryStore()
    memory.write(case.records)
    local, remote = (Reader(store, features=case.configs, timeout_s=5) for store in (memory, redis))
    values, reference = remote.read(**case.requests[0]), Reference(case.records, **case.requests[0])
    assert dict(values) == {config.name: reference.value(config) for config in case.configs}

    steps = [step for step in local.plan.steps if step.node.op != "codes"]  # those serve distinct counts
    distinct = {term.id for config in case.configs for term in resolve(config, {})}
    report.note("nodes in the configs", f"{sum(len(config.nodes) for config in case.configs):,}")
    report.note("distinct nodes", f"{len(distinct):,}")
    report.at_most("nodes that run twice", len(steps) - len(distinct), 0, "")

    shared_ms = _request_ms(report, "in-process store", local, case)
    redis_ms = _request_ms(report, "Redis", remote, case)
    faulty = Reader(memory, features=[*case.configs, feature("faulty", events.sum(event.number("action")))])
    p50, _ = latencies_ms(lambda asked: faulty.read(**asked), case.requests, case.repeats // 4)
    report.note("in-process, beside a feature that fails every time, p50", f"{p50:.2f} ms")
    local.plan = unshared_plan(case.configs)
    assert dict(local.read(**case.requests[0])) == dict(values)
    unshared_ms, _ = latencies_ms(lambda asked: local.read(**asked), case.requests, case.repeats // 20)
    report.at_least(
        f"against the same features unshared ({unshared_ms:.1f} ms)", unshared_ms / shared_ms, 10, "x"
    )
    headline = f"{redis_ms:.2f} ms a request through Redis, {unshared_ms / shared_ms:.0f}x unshared"
    if case.has_peers:
        hamilton_ms = _hamilton_ms(case, values)
        report.at_least(f"against Apache Hamilton ({hamilton_ms:,.0f} ms)", hamilton_ms / shared_ms, 50, "x")
        headline += f", {hamilton_ms / shared_ms:.0f}x Hamilton"

    sparse = Reader(memory, features=workload.make_features(rng, len(case.configs), filters=5000))
    p50, p99 = latencies_ms(lambda asked: sparse.read(**asked), case.requests, case.repeats // 4)
    report.note("less sharing: 5,000 filters for 500, in-process, p50 / p99", f"{p50:.2f} / {p99:.2f} ms")
    return headline


def _request_ms(report: Report, store_name: str, reader: Reader, case: Case) -> float:
    p50, p99 = latencies_ms(lambda asked: reader.read(**asked), case.requests, case.repeats)
    assert not reader.unanswered and not reader.failures
    report.at_most(f"a request, {store_name}, p50 (p99 {p99:.2f} ms)", p50, 1, "ms")
    return p50


def _hamilton_ms(case: Case, values: Values) -> float:
    result = peers.run("hamilton_graph", peers.hamilton_job(values.plan, case.records, case.requests))
    for name, theirs in result["values"].items():
        ours = values[name]
        if "category" in values.plan.root(name).type:
            assert theirs == ours, name
        else:
            np.testing.assert_allclose(np.array(theirs, float), np.array(ours, float), 1e-9, err_msg=name)
    assert len(result["values"]) == len(values)
    return result["p50_ms"]
