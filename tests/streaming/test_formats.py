"""What is stored keeps its meaning, and the writer's rules equal an embedded index's: no broker here."""

import json
import random
import sys
from zlib import crc32

import numpy as np
import pytest

from mirach import Index
from mirach_protocol.errors import InvalidInput
from mirach_protocol.log.entries import key_for, read_entry
from mirach_protocol.log.sealing import seal
from mirach_protocol.log.things import partition_of, shard_partitions
from mirach_protocol.log.topics import MAX_MESSAGE_BYTES, MAX_RECORD_BYTES
from mirach_protocol.spec import parse_spec
from tests.oracle import ATTRIBUTES, LABELS, World
from tests.streaming.logs import Log
from tests.streaming.pipeline import SPEC, ad


@pytest.mark.parametrize("seed", range(4))
def test_a_log_that_is_compacted_and_taken_over_at_random_equals_an_index(seed):
    world = World(seed, ads=15)
    index = Index(world.dim, ATTRIBUTES, LABELS, "cpu")
    log, flaws = Log(index.shard.spec), [{}, {}, {}, {"x": 1}, {"targeting": "("}, {"x": 1, "paused": True}]
    for turn in range(40):
        records = [record | world.choice(flaws) for record in world.records(world.choice([1, 3, 20]))]
        records += [{"type": "delivery", "id": world.randrange(15), "version": 0}]
        for record in records:
            if "version" in record:
                record["version"] += turn
        report, outcomes = (
            index.apply(records),
            log.write([json.dumps(each).encode() for each in records]).outcomes,
        )
        assert outcomes == {
            "applied": report.applied,
            "stale": report.stale,
            "rejected": len(report.rejected),
        }
        world.choice([log.compact, log.take_over])()
        if turn % 4 == 3:
            copy, request = log.replayed_into(Index(world.dim, ATTRIBUTES, LABELS, "cpu")), world.request()
            assert copy.search(request) == index.search(request)
            for number in range(15):
                assert copy.explain(number, request) == index.explain(number, request)


def test_any_bytes_are_a_record_or_a_rejection():
    rng, log = random.Random(5), Log(parse_spec(SPEC))
    whole = json.dumps(ad(7, type="ad", version=3, paused=True)).encode()
    pieces = [
        b"",
        b'"',
        b"\\ud800",
        b"\xff",
        b"\0",
        b"1e999",
        b"9" * 5000,
        b"NaN",
        b"null",
        b"[",
        b"{}",
        b',"id":8',
    ]
    for key in (None, b"ad/7", b"campaign/7", b"\xff/7"):
        values = []
        for _ in range(400):
            start = rng.randrange(len(whole))
            values.append(whole[:start] + rng.choice(pieces) + whole[start + rng.choice([0, 1, 1, 4, 99]) :])
        decision = log.write(values, key)
        assert decision.outcomes["stale"] >= 0 and len(decision.rejected) > 200
    assert (
        log.replayed_into(Index(2, SPEC["attributes"])).search({"k": 9, "experts": {"values": [[1, 0]]}}).ids
        == []
    )


def test_no_depth_of_nesting_stops_an_indexer():
    log, depths = Log(parse_spec(SPEC)), range(sys.getrecursionlimit() - 120, sys.getrecursionlimit())
    for field in ("id", "type", "version", "start", "labels", "embedding", "paused", "schedule"):
        start = json.dumps(ad(7) | {field: "?"})
        values = [start.replace('"?"', '{"a":' * depth + "1" + "}" * depth).encode() for depth in depths]
        assert len(log.write(values, b"ad/7").rejected) == len(depths)


def test_the_largest_record_and_its_row_fit_in_one_message():
    log = Log(parse_spec({"dim": 2, "attributes": {"n": "integer"}, "labels": {"text": "string"}}))
    record = ad(1, targeting=" or ".join(f"n in[{'..,' * 3}..]" for _ in range(25_000)), labels={"text": ""})
    record["labels"]["text"] = "x" * (MAX_RECORD_BYTES - len(json.dumps(record)))
    (write,) = log.write([json.dumps(record).encode()]).writes
    assert write.record and len(write.record) + len(seal(write.entry)) < MAX_MESSAGE_BYTES * 0.9


def test_a_row_has_the_bytes_of_format_1():
    """If this fails, logs that exist would be misread: raise FORMAT."""
    spec = parse_spec(SPEC | {"labels": {"width": "integer"}})
    owners = {"version": 3, "campaign_id": 5, "advertiser_id": 2, "start": 1e9, "bid": 1.25, "bias": -4}
    records = [
        ad(17, **owners, targeting="country not in [CA]", labels={"width": 300}),
        {"type": "campaign", "id": 5, "targeting": "true", "pacing": 0.5},
    ]
    rows = [write.entry for write in Log(spec).write([json.dumps(each).encode() for each in records]).writes]
    for row in rows:
        row.written_s = 0.0
    assert [(key_for(row), crc32(seal(row))) for row in rows] == [
        (b"ad/17", 2145948463),
        (b"campaign/5", 2447750621),
    ]
    newer = b"\x02" + seal(rows[0])[5:]
    with pytest.raises(InvalidInput, match="format 2"):
        read_entry(b"ad/17", crc32(newer).to_bytes(4, "little") + newer)


def test_ids_spread_evenly_and_never_move():
    assert [partition_of(("ad", number), 13) for number in (0, 1, 17, 2**63 - 1)] == [1, 2, 7, 2]
    for step in (1, 12, 1 << 22):
        counts = np.bincount([partition_of(("ad", number * step), 13) for number in range(12_000)])
        assert counts[0] == 0 and 880 < counts[1:].min() <= counts.max() < 1120
    assert sorted(each for number in range(5) for each in shard_partitions(number, 5, 13)[1:]) == [
        *range(1, 13)
    ]
    with pytest.raises(InvalidInput, match="too few for 13 shards"):
        shard_partitions(0, 13, 13)
