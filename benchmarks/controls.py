"""What campaigns, flights, filters, exclusions, caps and paths add to a search."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.indexes import check_against_reference, loaded
from benchmarks.report import Report
from benchmarks.timing import latencies
from benchmarks.workload import Workload
from mirach import Index
from mirach_indexer.encoder import Encoder

ATTRIBUTES = {"location": "geo"}
LABELS = {"category": "string", "width": "integer"}
WIDTHS = (160, 300, 320, 728)
NOW, DAY = 1_800_000_000, 86_400
ADS_PER_CAMPAIGN, CAMPAIGNS_PER_ADVERTISER = 40, 5
Json = dict[str, Any]


def run(report: Report, smoke: bool, seed: int) -> str:
    workload, random = Workload(4_000 if smoke else 4_000_000, 0.1, seed), np.random.default_rng(seed)
    campaigns = workload.ads // ADS_PER_CAMPAIGN
    bare, index = (Index(workload.dim, workload.attributes | ATTRIBUTES, LABELS, "cpu", 1) for _ in range(2))
    loaded(bare, workload.tables())
    loaded(index, with_controls(workload, campaigns, random))
    if rejected := index.apply(campaign_record(number, random) for number in range(campaigns)).rejected:
        raise ValueError(rejected[0].reason)

    plain = [located(workload.request(number)) for number in range(10 if smoke else 100)]
    controlled = [request | all_controls(workload.ads, campaigns, random) for request in plain]
    placements = {f"{width}": {"filter": f"width not in [{width}]", "floor": width / 100} for width in WIDTHS}
    one_path, four_paths = (dict(itertools.islice(placements.items(), count)) for count in (1, 4))
    own_experts = {name: {"experts": plain[at]["experts"]} for at, name in enumerate(placements)}
    check_against_reference(index, [controlled[0], plain[1] | {"paths": four_paths}])
    calls = {
        "No campaigns, flights or labels in the index": lambda at: bare.search(plain[at]),
        "A plain search": lambda at: index.search(plain[at]),
        "All controls on": lambda at: index.search(controlled[at]),
        "One path": lambda at: index.search(plain[at] | {"paths": one_path}),
        "Four paths, each with a filter and a floor": lambda at: index.search(
            plain[at] | {"paths": four_paths}
        ),
        "Four paths, each with other experts": lambda at: index.search(plain[at] | {"paths": own_experts}),
    }
    report.section(f"{workload.ads:,} ads in {campaigns:,} campaigns, K = 1,000, one thread")
    timed = latencies(calls, range(len(plain)))
    for name, latency in timed.items():
        report.note(name, f"{latency}, {_eligible(calls[name](0)):,} eligible")
    no_controls, base, everything, one, four, _ = (latency.p50_ms for latency in timed.values())
    report.at_most("All controls on, against a plain search", everything / base, 1.3, "x")
    report.note("The same, against the index without any", f"{everything / no_controls:.2f} x")
    report.at_most("Four paths against one", four / one, 2, "x")

    giant = workload.ads // 40
    report.section(f"One campaign of one advertiser owns the best {giant:,} ads")
    index.apply([{"type": "campaign", "id": campaigns, "targeting": "true"}])
    owner = {
        "campaign_id": campaigns,
        "advertiser_id": campaigns,
        "bid_type": "cpm",
        "labels": {"width": 300},
    }
    index.apply(record | owner | {"bid": 1e5 * record["bid"]} for record in workload.records(giant))
    check_against_reference(index, controlled[:1])
    timed = latencies(
        {name: calls[name] for name in ("A plain search", "All controls on")}, range(len(plain))
    )
    report.note("All controls on", str(timed["All controls on"]))
    crowded = timed["All controls on"].p50_ms / base
    report.at_most("Against a plain search, before the takeover", crowded, 2, "x")
    stall_ms = _stall_ms(index, campaigns, plain[0])
    report.at_most("Searches wait, while it is paused or retargeted (p99)", stall_ms, 1, "ms")
    return (
        f"All controls {everything / base:.2f}x a plain search, {crowded:.2f}x under one giant advertiser;"
        f" four paths {four / one:.2f}x one; a campaign change stalls {stall_ms:.2f} ms"
    )


def with_controls(workload: Workload, campaigns: int, random: np.random.Generator) -> Iterator[pa.Table]:
    """Every ad has a campaign, an advertiser and labels, and a fifth have flights of their own."""
    for table in workload.tables():
        count = len(table)
        campaign, untimed = random.integers(campaigns, size=count), random.random(count) > 0.2
        labels = [
            np.char.add("c", random.integers(400, size=count).astype(str)),
            random.choice(WIDTHS, count),
        ]
        columns = {
            "campaign_id": campaign,
            "advertiser_id": campaign // CAMPAIGNS_PER_ADVERTISER,
            "labels": pa.StructArray.from_arrays(list(map(pa.array, labels)), list(LABELS)),
            "start": pa.array(NOW - DAY * random.integers(-1, 60, count), mask=untimed),
            "end": pa.array(NOW + DAY * random.integers(2, 60, count), mask=untimed),
        }
        yield pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def campaign_record(number: int, random: np.random.Generator) -> Json:
    """Few are turned away, so that the controls do not save the work that they add."""
    lat, lon = random.uniform(30, 48), random.uniform(-120, -75)
    rules = [
        "true",
        f"medium0 not in [v{random.integers(100, 200)}]",
        f"location within [{lat}, {lon}, 4000km]",
    ]
    campaign = {"type": "campaign", "id": number, "targeting": rules[random.choice(3, p=[0.6, 0.35, 0.05])]}
    if random.random() < 0.1:
        zone = str(random.choice(["user", "America/New_York", "Europe/Berlin"]))
        campaign["schedule"] = {"time_zone": zone, "windows": [{"start": "02:00", "end": "23:00"}]}
    status = {"paused": bool(random.random() < 0.01), "pacing": random.uniform(0.5, 1)}
    return (
        campaign
        | status
        | {"start": NOW - DAY * random.uniform(-1, 90), "end": NOW + DAY * random.uniform(2, 90)}
    )


def located(request: Json) -> Json:
    attributes = request["attributes"] | {"location": {"lat": 39.1, "lon": -94.6}}
    return request | {"attributes": attributes, "now": NOW, "time_zone": "America/Chicago"}


def all_controls(ads: int, campaigns: int, random: np.random.Generator) -> Json:
    sizes = {
        "ads": (ads, 600),
        "campaigns": (campaigns, 300),
        "advertisers": (campaigns // CAMPAIGNS_PER_ADVERTISER, 100),
    }
    blocked = ", ".join(f"c{category}" for category in random.integers(400, size=10))
    return {
        "filter": f"category not in [{blocked}] and width in [100..800]",
        "exclude": {
            kind: random.integers(count, size=min(size, count // 10)).tolist()
            for kind, (count, size) in sizes.items()
        },
        "floor": 0.5,
        "max_per_advertiser": 3,
    }


def _eligible(reply: Any) -> int:
    return max(path.eligible for path in reply.paths.values()) if reply.paths else reply.eligible


def _stall_ms(index: Index, campaign: int, request: Json) -> float:
    """The whole of the shard's write, of which searches are kept out. A search runs between writes."""
    encoder, seconds = Encoder(index.shard.spec), []
    for number in range(200):
        change = (
            {"paused": True, "targeting": "true"}
            if number % 2
            else {"targeting": f"large0 not in [x{number}]"}
        )
        [batch] = encoder.encode([{"type": "campaign", "id": campaign} | change])
        start = time.perf_counter()
        index.shard.apply(batch.rows)
        seconds.append(time.perf_counter() - start)
        if (len(index.search(request | {"floor": 10_000}).ids) == 0) != bool(number % 2):
            raise AssertionError("the change did not reach the campaign's ads")
    return 1000 * float(np.percentile(seconds, 99))
