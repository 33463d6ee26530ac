"""A publisher says so whenever a change does not take effect, and sends what it checked."""

import json
import re
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from click.testing import CliRunner

from mirach import Index
from mirach.cli import main
from mirach.publisher import Publisher
from mirach.publisher.outgoing import to_outgoing
from mirach_indexer.messages import read_message
from mirach_protocol.log.topics import Topics
from tests.streaming.pipeline import REQUEST, SPEC, ad, write_spec

WIDER = SPEC | {"attributes": {"country": "string", "age": "integer"}}


def publish(pipeline, *arguments, spec=SPEC, topic=None):
    options = ["--index", write_spec(pipeline.folder, spec), "--kafka", pipeline.topics.cluster.brokers]
    options += ["--topic", topic or pipeline.topics.campaigns]
    result = CliRunner().invoke(main, ["publish", *map(str, [*arguments, *options])], catch_exceptions=False)
    lines = result.stderr.replace(f"{pipeline.folder}/", "").splitlines()
    # A slow machine also gets a progress bar, and notices of the wait.
    problems = [line for line in lines if re.match(r"\S+:\d+: |Warning|Error", line)]
    return result.exit_code, result.stdout, problems


def write_lines(path, *records):
    path.write_text("\n\n".join(map(json.dumps, records)))
    return path


def test_waiting_reports_what_only_the_indexer_rejected(pipeline):
    pipeline.indexer()
    node, adult = pipeline.node(), ad(1, targeting="age in [21..]")
    library = Publisher(
        write_spec(pipeline.folder, WIDER), pipeline.topics.cluster.brokers, pipeline.topics.campaigns
    )
    first = write_lines(pipeline.folder / "a.jsonl", ad(1), ad(2))
    second = write_lines(pipeline.folder / "b.jsonl", ad(3), adult)
    pipeline.send(b"{")  # somebody else's
    node.ready()
    assert publish(pipeline, first, second, "--wait", spec=WIDER) == (
        1,
        "published 4 records, rejected 0\n"
        "the indexer rejected 1 record; any others are served by 1 replica\n",
        ["b.jsonl:3: targeting, column 1: unknown attribute 'age'"],
    )
    assert node.ids() == [1, 2, 3]
    library.publish([ad(4), ad(5, paused=True, bid=-1)])
    library.publish([adult])
    assert [each.position for each in library.wait().rejected] == [2]
    assert library.wait().rejected == []


def test_parquet_is_read_as_an_index_reads_it_and_every_stop_arrives(pipeline):
    pipeline.indexer()
    node, index = pipeline.node(), Index.from_file(pipeline.spec_file, "cpu", threads=1)
    table = pa.Table.from_pylist([ad(Decimal(number), bid=Decimal("1.25")) for number in range(1, 7)])
    table = table.append_column("start", pa.array([10**18 + 1] * 6, pa.timestamp("ns", "UTC")))
    table = table.append_column("end", pa.array([None] * 5 + [2**62], pa.timestamp("us", "UTC")))
    pyarrow.parquet.write_table(table, file := pipeline.folder / "ads.parquet")
    (rejection,) = index.apply_table(table).rejected
    node.ready()
    assert publish(pipeline, file, "--wait")[::2] == (1, [f"ads.parquet:6: {rejection.reason}"])
    assert node.ids() == [1, 2, 3, 4, 5]
    assert node.explain(1) == index.explain(1, REQUEST)

    publisher, noise = pipeline.publisher(), np.random.default_rng(1).bytes(900_000).hex()
    stops = [
        ad(1, version=9, paused=True, targeting="a" * (9 << 20)),
        ad(np.int64(2), paused=np.True_, bid=object()),
        {"id": 3, "deleted": True, "features": noise},  # more than this topic takes
        ad(4, paused=True, targeting=b"\xb6\xbb\x9e"),  # "true" in Base64
    ]
    report = publisher.publish(stops)
    assert (report.published, publisher.wait().rejected, node.ids()) == (0, [], [5])
    assert [node.explain(number).rejection for number in range(1, 5)] == [
        each.reason for each in report.rejected
    ]
    publisher.publish([ad(1, version=8), ad(2)])
    publisher.wait()
    assert node.ids() == [2, 5]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"bid": Decimal("1.25"), "embedding": [Decimal("0.5"), 0]}, {"bid": 1.25, "embedding": [0.5, 0]}),
        ({"id": Decimal("1.00"), "version": Decimal(7), "paused": True}, {"version": 7, "paused": True}),
        ({"id": IntEnum("Ids", "FIRST").FIRST}, {}),
        ({"end": datetime(2030, 1, 1, tzinfo=UTC)}, {"end": "2030-01-01T00:00:00Z"}),
        (
            {"end": datetime(2030, 1, 1, tzinfo=timezone(timedelta(seconds=-20)))},
            {"end": "2030-01-01T00:00:20Z"},
        ),
    ],
)
def test_python_values_keep_their_meaning_as_json(given, sent):
    outgoing = to_outgoing(ad(1) | given)
    assert read_message(outgoing.key, outgoing.value) == (("ad", 1), ad(1) | sent, "")


def test_a_context_too_deep_for_an_indexer_is_not_sent():
    context = json.loads('{"a":' * 70 + "1" + "}" * 70)
    assert "nested too deeply" in to_outgoing({"type": "delivery", "id": 1, "context": context}).fault


def test_a_topic_that_no_index_reads_is_warned_of(pipeline):
    file, real = write_lines(pipeline.folder / "a.jsonl", {"id": 1, "deleted": True}), pipeline.topics
    typo = f"{real.campaigns}x"
    for options in ([], ["--topic-prefix", real.prefix]):  # the second time, the topic exists
        code, summary, (warning,) = publish(pipeline, file, *options, topic=typo)
        assert (code, summary) == (0, f"published 1 record, rejected 0, but no index reads topic {typo}\n")
        assert warning.startswith(f"Warning: no index reads topic {typo}")
    pipeline.topics = Topics(real.cluster, typo, f"{typo}-index")
    pipeline.topics.create(1)
    pipeline.indexer()
    pipeline.settle()
    assert publish(pipeline, file) == (0, "published 1 record, rejected 0\n", [])


def test_features_are_refused_only_while_no_log_could_have_a_model(pipeline):
    records, publisher = [{"id": 1, "targeting": "true", "features": {"size": 1}}], pipeline.publisher()
    assert "this index has no model" in publisher.publish(records).rejected[0].reason
    pipeline.generation("green").create()
    assert publisher.publish(records).published == 1
    early = Publisher(pipeline.spec_file, pipeline.topics.cluster.brokers, f"{pipeline.topics.campaigns}y")
    assert early.publish(records).published == 1
