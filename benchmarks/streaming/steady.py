"""A steady stream of whole ads, each with another's targeting: how soon they serve, and what searches pay."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import cycle

import msgspec
import numpy as np

from benchmarks.report import Report
from benchmarks.streaming.processes import IndexerProcess, Site, alone_on_a_core
from benchmarks.workload import Workload
from mirach import Index
from mirach.index.warming import warm
from mirach_node.following.follower import Follower
from mirach_protocol.kafka import Cluster
from mirach_protocol.rows import Rows
from tests.services.process import wait_until

RATE = 1000
_WINDOWS = 4


def send_steadily(brokers: str, topic: str, messages: list[tuple[str, bytes]]) -> list[float]:
    """Returns when each was due, so that a late publisher counts against the result."""
    producer = Cluster(brokers).producer()
    producer.list_topics(topic, 10)
    time.sleep(min(0.6, len(messages) / RATE))  # a new producer first asks Kafka for an id
    due = (time.time() + np.arange(len(messages)) / RATE).tolist()
    for due_s, (key, value) in zip(due, messages, strict=True):
        time.sleep(max(0, due_s - time.time()))
        producer.produce(topic, value, key)
        producer.poll(0)
    producer.flush()
    return due


class _Stream:
    """Notes when `Shard.apply` returns for each update, from which moment a search sees it."""

    def __init__(self, site: Site, node: Index, workload: Workload, pool: ProcessPoolExecutor) -> None:
        self._site, self._pool, self._updates = site, pool, _updates(workload)
        self._served_s: dict[int, float] = {}
        self._apply, node.shard.apply = node.shard.apply, self._timed_apply

    def run(
        self, seconds: float, meanwhile: Callable[[Future], None] = Future.result, **fields: int
    ) -> list[float]:
        """Each update's delay in milliseconds."""
        self._served_s.clear()
        updates = [next(self._updates) | fields for _ in range(int(RATE * seconds))]
        messages = [(f"ad/{ad['id']}", msgspec.json.encode(ad)) for ad in updates]
        sending = self._pool.submit(
            send_steadily, self._site.broker.address, self._site.topics.campaigns, messages
        )
        meanwhile(sending)
        wait_until(lambda: len(self._served_s) == len(updates), what="every update to serve")
        return [
            1000 * (self._served_s[ad["id"]] - due_s)
            for ad, due_s in zip(updates, sending.result(), strict=True)
        ]

    def _timed_apply(self, rows: Rows) -> int:
        applied = self._apply(rows)
        self._served_s.update(dict.fromkeys(rows.ads.heads["id"].tolist(), time.time()))
        return applied


def run(report: Report, site: Site, indexer: IndexerProcess, workload: Workload, seconds: float) -> list[str]:
    node = Index.from_file(site.spec_file, "cpu", threads=1)
    warm(node)
    feed = Follower(node.shard, site.topics, snapshot_folder=site.spec_file.parent)
    feed.start()
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            wait_until(lambda: feed.problem() is None, 120)
            stream = _Stream(site, node, workload, pool)
            stream.run(3 * seconds)  # while Java compiles the broker's transaction paths
            p50, p99 = np.percentile(stream.run(seconds), [50, 99])
            report.at_most("Publish to servable, p50", p50, 20, "ms")
            report.at_most("Publish to servable, p99", p99, 100, "ms")
            others = [site.broker.process.pid, indexer.process.pid, pool.submit(os.getpid).result()]
            with alone_on_a_core(os.getpid(), others):
                rise = _searches(report, node, workload, stream, seconds / _WINDOWS)
            stream.run(seconds / 2, campaign_id=1)  # the first such ad adds a column to the shard
            in_turn = np.percentile(stream.run(seconds, campaign_id=1), [50, 99])
            report.at_most("Publish to servable for ads of a campaign, p50", in_turn[0], 20, "ms")
            report.at_most("Publish to servable for ads of a campaign, p99", in_turn[1], 100, "ms")
    finally:
        feed.stop()
    return [f"publish to servable p50 {p50:.1f} ms, p99 {p99:.1f} ms", f"query p50 {rise:+.1f}%"]


def _searches(report: Report, node: Index, workload: Workload, stream: _Stream, window_s: float) -> float:
    """One search after another, in quiet and busy windows by turns."""
    requests = cycle([workload.request(number) for number in range(100)])

    def search_until(is_over: Callable[[], bool]) -> list[float]:
        timings = []
        while not (timings and is_over()):
            request, began_s = next(requests), time.perf_counter()
            node.search(request)
            timings.append(1000 * (time.perf_counter() - began_s))
        return timings

    def while_sending(sending: Future) -> None:
        from_s = time.monotonic() + min(0.7, window_s)
        search_until(lambda: time.monotonic() > from_s)
        busy.extend(search_until(sending.done))

    quiet, busy, delays = [], [], []
    for _ in range(_WINDOWS):
        until_s = time.monotonic() + window_s
        quiet += search_until(lambda until_s=until_s: time.monotonic() > until_s)
        delays += stream.run(window_s, while_sending)
    for measure, timings in (
        ("Searches back to back on one core, without updates", quiet),
        ("Searches back to back on one core, with updates", busy),
        ("Publish to servable meanwhile, with all else on the other core", delays),
    ):
        report.note(measure, "p50 {:.2f} ms, p99 {:.2f} ms".format(*np.percentile(timings, [50, 99])))
    rise = float(100 * (np.median(busy) / np.median(quiet) - 1))
    report.at_most("Rise of the searches' p50", rise, 10, "%")
    return rise


def _updates(workload: Workload) -> Iterator[dict]:
    random = np.random.default_rng([workload.seed, 6])
    for version, number in enumerate(cycle(random.permutation(workload.ads)[:200_000].tolist()), 2):
        other = int(random.integers(workload.ads))
        yield {
            "id": number,
            "version": version,
            "targeting": workload.texts[workload.text_of_ad[other]],
            "bid": float(workload.bids[other]),
            "bias": float(workload.biases[other]),
            "embedding": workload.vectors[other].tolist(),
        }
