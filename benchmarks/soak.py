"""Thirty minutes of searches and churn through an indexer, a node and a router, with a model.

Ids, rules, campaigns and users are never used again, so anything that is kept for them shows as growth.
"""

import itertools
import random
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.interfaces.commands import server
from benchmarks.report import Report
from benchmarks.serving.hosts import resident_mib
from benchmarks.streaming.processes import IndexerProcess, Site
from mirach import Client, Index
from mirach.publisher import Publisher
from mirach_protocol.kafka import Cluster
from mirach_protocol.log.topics import Topics
from tests.model.bundles import ADS, tiny_bundle
from tests.services.kafka import Kafka
from tests.streaming.pipeline import write_spec

LIVE_ADS, ADS_PER_CAMPAIGN = 20_000, 20
TICK_S, ADS_PER_TICK, SEARCHES_PER_TICK = 0.25, 100, 10
SPEC = {
    "dim": 32,
    "attributes": {"segment": "string", "age": "integer", "home": "geo"},
    "labels": {"tag": "string"},
    "deleteRetention": "30s",
}
Json = dict[str, Any]


def run(report: Report, smoke: bool, seed: int) -> str:
    seconds, choices = 2 if smoke else 1800, random.Random(seed)
    with Kafka() as broker, tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        model = tiny_bundle(Path(folder, "model"), seed, SPEC["dim"])
        spec = write_spec(Path(folder), SPEC | {"model": {"path": str(model)}})
        site = Site(broker, Topics(Cluster(broker.address)), spec)
        indexer = running.enter_context(IndexerProcess(site))
        snapshots = "--snapshots", Path(folder, "snapshots"), "--snapshot-interval", 60
        node = running.enter_context(server(*site.command("serve", *snapshots)[3:]))
        router = running.enter_context(server("router", "--shard", node.address, "--model", model))
        client, publisher = running.enter_context(Client(router.address)), Publisher(spec, broker.address)
        pids = {"indexer": indexer.process.pid, "node": node.pid, "router": router.pid, "caller": "self"}
        embedded, samples, changes, searches = Index.from_file(spec), [], _changes(choices), 0
        began, records = time.monotonic(), 0
        for tick in itertools.takewhile(lambda _: time.monotonic() < began + seconds, itertools.count()):
            batch = [record for each in itertools.islice(changes, ADS_PER_TICK) for record in each]
            embedded.apply(batch)
            records += publisher.publish(batch).published
            for request in (_request(choices) for _ in range(SEARCHES_PER_TICK)):
                client.search(request)
                embedded.search(request)
                searches += 1
            if tick % 20 == 0:
                publisher.wait()
                _require_same(client, embedded, _request(choices))
                samples.append([resident_mib(pid) for pid in pids.values()])
            time.sleep(max(0, began + (tick + 1) * TICK_S - time.monotonic()))
        minutes = (time.monotonic() - began) / 60

    report.section(f"{minutes:.0f} minutes: {records:,} records and {searches:,} searches")
    sixths = np.array_split(np.array(samples), min(6, len(samples)))
    early, late = np.median(sixths[min(1, len(sixths) - 1)], axis=0), np.median(sixths[-1], axis=0)
    for name, before, after in zip(pids, early, late, strict=True):
        title = f"The {name}, second sixth to last: {before:.0f} to {after:.0f} MiB"
        report.at_most(title, 100 * (after / before - 1), 3, "%")
    return f"memory grew by at most {100 * (late / early - 1).max():.1f}% in {minutes:.0f} minutes"


def _changes(choices: random.Random) -> Iterator[list[Json]]:
    """Each is a new ad, a delivery, an edit, and the delete of the oldest ad."""
    live: deque[int] = deque()
    for number in itertools.count():
        live.append(number)
        campaign, is_first = number // ADS_PER_CAMPAIGN, number % ADS_PER_CAMPAIGN == 0
        circle = f"home within [{choices.uniform(40, 50)}, 9, 900km]"
        records = [{"type": "campaign", "id": campaign, "version": 1, "targeting": circle}] * is_first
        context = {"impressions_1h": choices.randrange(5000), "clicks_1h": choices.randrange(50)}
        records += [_ad(choices, number, 1), _ad(choices, choices.choice(live), number + 2)]
        records.append(
            {"type": "delivery", "id": choices.choice(live), "version": number, "context": context}
        )
        if len(live) > LIVE_ADS:
            gone = {"id": live.popleft(), "version": number + 3, "deleted": True}
            records += [gone, gone | {"type": "delivery"}]
            records += [gone | {"type": "campaign", "id": gone["id"] // ADS_PER_CAMPAIGN}] * is_first
        yield records


def _ad(choices: random.Random, number: int, version: int) -> Json:
    segments = f"s{choices.randrange(9)}, x{choices.getrandbits(48)}"
    rule = f"segment in [{segments}] or age in [{choices.randrange(99)}..]"
    owner = {"campaign_id": number // ADS_PER_CAMPAIGN, "advertiser_id": number // 100}
    fields = {"id": number, "version": version, "targeting": rule, "labels": {"tag": f"t{number}"}}
    return choices.choice(ADS) | owner | fields | {"bid": choices.uniform(0.1, 3)}


def _request(choices: random.Random) -> Json:
    unique = choices.getrandbits(48)
    segments, home = [f"s{unique % 9}", f"y{unique}"], {"lat": choices.uniform(40, 50), "lon": 9}
    return {
        "k": 100,
        "user": {"id": f"u{unique}", "features": {"country": f"c{unique}", "age": unique % 80}},
        "attributes": {"segment": segments, "age": unique % 80, "home": home},
        "filter": f"tag not in [t{unique}]",
        "max_per_advertiser": 3,
    }


def _require_same(client: Client, embedded: Index, request: Json) -> None:
    ours, theirs = client.search(request), embedded.search(request)
    if ours.eligible != theirs.eligible or not np.allclose(ours.scores, theirs.scores, rtol=0.02):
        raise AssertionError("the router's answer differs from an embedded index's")
