"""Compaction, retention, redelivery, and topics that are damaged, truncated or created again."""

import json
import math
import time

import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from msgspec.structs import replace

from mirach_indexer.service.envelopes import Envelope, read_envelope
from mirach_indexer.service.indexer import Indexer
from mirach_protocol.errors import InvalidInput
from mirach_protocol.kafka import Cluster
from mirach_protocol.log.entries import RECORD_HEADER, read_entry
from mirach_protocol.log.reader import Place, Reader, Truncated
from mirach_protocol.log.sealing import seal
from mirach_protocol.log.things import partition_of
from mirach_protocol.log.topics import Topics
from mirach_protocol.spec import read_spec
from tests.services.kafka import Kafka
from tests.services.process import required, wait_until
from tests.streaming.pipeline import SPEC, ad, configure


def keys(messages):
    return [message.key() for message in messages]


def test_compaction_keeps_the_last_good_record_a_stop_and_a_delete(pipeline):
    def has_each_history_once(found):
        pipeline.send(ad(9), key="ad/9")  # closes the segment, once the broker has the new settings
        return sum(key != b"ad/9" for key in keys(found)) == len(histories)

    stop, topics = pipeline.indexer(), pipeline.topics
    delivery = {"type": "delivery", "id": 1, "version": 2, "context": {"clicks_1h": 61}}
    histories = {
        "ad/1": [ad(1, version=1, bid=2), ad(1, version=2, bid=3), ad(1, version=3, bid=-1)],
        "ad/2": [{"id": 2, "version": 2, "deleted": True}, ad(2, version=1)],
        "ad/3": [ad(3, version=1), {"id": 3, "version": 5, "paused": True}, ad(3, version=6, bid=-1)],
        "ad/4": [ad(4), {"id": 4, "paused": True}, ad(4)],
        "delivery/1": [delivery, delivery | {"version": 1, "context": {}}],
    }
    for turn in range(3):
        for key, records in histories.items():
            pipeline.send(*records[turn : turn + 1], key=key)
        pipeline.settle()
    pipeline.compact(topics.campaigns, has_each_history_once)
    pipeline.compact(topics.log, lambda found: keys(found).count(b"ad/1") == keys(found).count(b"ad/4") == 1)
    stop()
    pipeline.delete(topics.sorted)  # so the compacted input is read again
    pipeline.indexer()
    pipeline.send(ad(2, version=2), ad(3, version=4), partition=1)
    pipeline.settle()
    node = pipeline.node().ready()
    assert node.ids() == [1, 4, 9]
    assert [(node.explain(number).reason, bool(node.explain(number).rejection)) for number in (1, 3, 4)] == [
        ("served", True),
        ("rejected", True),
        ("served", False),
    ]
    kept = {message.key(): dict(message.headers() or ()) for message in pipeline.messages(topics.log)}
    assert json.loads(kept[b"ad/1"][RECORD_HEADER]) == histories["ad/1"][1]
    assert json.loads(kept[b"delivery/1"][RECORD_HEADER]) == delivery
    assert len(pipeline.rejected()) == 4


def test_a_redelivered_record_neither_undoes_a_pause_nor_is_rejected_twice(pipeline):
    stop, topics = pipeline.indexer(), pipeline.topics
    pipeline.send(ad(1), b"{", ad(1, paused=True))
    pipeline.settle()
    stop()
    for message in pipeline.messages(topics.sorted):
        if isinstance(envelope := read_envelope(message.key()), Envelope) and envelope.offset < 2:
            pipeline.send(
                message.value(), key=message.key(), partition=message.partition(), topic=topics.sorted
            )
            # From a sorter that takes this for an earlier topic. Later records must not pass for repeats.
            late = seal(replace(envelope, sorted_id="earlier", offset=99))
            pipeline.send(message.value(), key=late, partition=message.partition(), topic=topics.sorted)
    pipeline.send(*map(ad, range(2, 8)))
    pipeline.indexer()
    pipeline.settle()
    assert pipeline.node().ready().ids() == [*range(2, 8)]
    assert len(pipeline.rejected()) == 1


def test_a_delete_is_forgotten_after_its_retention_and_so_is_a_snapshot_from_before_it(new_pipeline, caplog):
    pipeline = new_pipeline(SPEC | {"deleteRetention": "1s"})
    pipeline.indexer()
    pipeline.send(ad(1, version=1), ad(2), ad(3), {"id": 3, "paused": True}, {"id": 4, "paused": True})
    pipeline.settle()
    pipeline.node(snapshot_folder=pipeline.folder).ready().feed.stop()
    pipeline.send({"id": 1, "version": 9, "deleted": True}, {"type": "delivery", "id": 1}, ad(1, version=8))
    pipeline.settle()
    left = {b"ad/2", b"ad/3", b"rejected/ad/3", b"schema", b"progress"}
    pipeline.compact(pipeline.topics.log, lambda found: set(keys(found)) == left, delete_retention_ms=100)
    node = pipeline.node(snapshot_folder=pipeline.folder).ready()
    assert node.ids() == [2]
    assert "may have forgotten deletes" in caplog.text
    pipeline.send(ad(1, version=1))
    wait_until(lambda: node.ids() == [1, 2])


def test_time_spent_in_a_backlog_does_not_count_against_a_delete(pipeline):
    stop = pipeline.indexer()
    pipeline.send({"id": 1, "version": 9, "deleted": True})
    pipeline.settle()
    stop()
    stopped_s = time.time()
    (delete,) = (each for each in pipeline.messages(pipeline.topics.log) if each.key() == b"ad/1")
    retention_s = math.ceil(stopped_s - read_entry(delete.key(), delete.value()).written_s)
    pipeline.send(*[{"id": 1, "version": 0, "deleted": True}] * 3000, ad(1, version=8))
    time.sleep(retention_s)
    pipeline.indexer(SPEC | {"deleteRetention": f"{retention_s}s"})
    pipeline.settle()
    assert pipeline.node().ready().ids() == []


def test_a_damaged_row_stops_its_ad_and_foreign_messages_are_skipped(pipeline):
    stop, topics = pipeline.indexer(), pipeline.topics
    pipeline.send(ad(1), ad(2))
    pipeline.settle()
    stop()
    (row,) = (message for message in pipeline.messages(topics.log) if message.key() == b"ad/1")
    pipeline.send(row.value()[:-1] + b"?", key="ad/1", partition=row.partition(), topic=topics.log)
    for topic in (topics.log, topics.sorted, topics.replicas):
        pipeline.send(b"hello", key="stray", topic=topic)
    pipeline.send(b"hello", key="schema", topic=topics.log)
    node = pipeline.node()
    node.refuses("schema is damaged")
    pipeline.indexer()
    assert node.ready().ids() == [2]
    assert "publish it again" in node.explain(1).rejection
    pipeline.send(ad(1))
    pipeline.settle()
    assert node.ids() == [1, 2]


def test_topics_that_are_created_again_are_noticed(pipeline):
    topics = pipeline.topics
    pipeline.indexer()
    pipeline.send(ad(1), ad(2))
    pipeline.settle()
    node = pipeline.node().ready()
    for deleted, added, expected in [
        ([topics.campaigns], 3, [1, 2, 3]),  # whose offset has been used before
        ([topics.log, topics.sorted], 4, [3, 4]),
    ]:
        pipeline.delete(*deleted)
        topics.create()
        pipeline.publisher().publish([ad(added)])
        wait_until(lambda expected=expected: node.feed.problem() is None and node.ids() == expected)


def test_a_log_that_has_lost_its_beginning_is_never_served_in_part(pipeline):
    stop, topics = pipeline.indexer(), pipeline.topics
    pipeline.send(ad(1))
    pipeline.settle()
    stop()
    configure(pipeline.admin, topics.log, {"cleanup.policy": "delete"})
    with pytest.raises(InvalidInput, match=r"cleanup\.policy=delete, which can lose changes; set compact"):
        topics.create()
    cut = TopicPartition(topics.log, partition_of(("ad", 1), 3), OFFSET_END)
    pipeline.admin.delete_records([cut])[cut].result(30)
    configure(pipeline.admin, topics.log, {"cleanup.policy": "compact"})
    pipeline.node().refuses("was truncated")
    with pytest.raises(InvalidInput, match="was truncated"):
        Indexer(read_spec(pipeline.spec_file), topics).run()


def test_a_new_log_is_not_built_from_a_topic_whose_first_records_expired_unless_asked(pipeline):
    stop, topics = pipeline.indexer(), pipeline.topics
    pipeline.send(ad(1), ad(2))
    pipeline.settle()
    stop()
    cut = TopicPartition(topics.campaigns, 0, 1)
    pipeline.admin.delete_records([cut])[cut].result(30)
    topics.create()  # this log has them
    pipeline.delete(topics.log)
    pipeline.topics = Topics(topics.cluster, topics.campaigns, f"{topics.prefix}-2")
    pipeline.topics.create(2)  # a log that is empty is new too
    for each in (topics, pipeline.topics):
        with pytest.raises(
            InvalidInput, match=r"first records \(1 of them\).* --accept-partial, and publish"
        ):
            Indexer(read_spec(pipeline.spec_file), each).run()
    pipeline.indexer(accept_partial=True)
    assert pipeline.node().ready().ids() == [2]


def test_the_topics_of_reports_and_rejections_are_created_again(pipeline):
    topics = pipeline.topics
    pipeline.indexer()
    pipeline.send(b"[")
    pipeline.node(name="old").ready()
    pipeline.delete(topics.replicas)
    pipeline.node(name="new").ready()
    wait_until(lambda: pipeline.settle() == ["new", "old"])
    pipeline.delete(topics.rejected)
    wait_until(lambda: topics.rejected in pipeline.admin.list_topics(timeout=10).topics)
    pipeline.send(b"{")
    pipeline.settle()
    assert [each["record"] for each in pipeline.rejected()] == ["{"]


def test_a_partition_that_lost_its_end_and_grew_again_is_noticed():
    def append(count):
        producer = cluster.producer({"enable.idempotence": False})
        producer.list_topics(topic, 10)
        for _ in range(count):
            producer.produce(topic, b"x")
            assert producer.flush(30) == 0

    with required(), Kafka() as broker:
        cluster, topic = Cluster(broker.address), broker.create_topic()
        append(2)
        with Reader(cluster, topic, "test") as reader:
            reader.add({0: Place()})
            wait_until(lambda: (reader.read(9, 0.1), reader.positions == {0: 2})[1])
        broker.stop()
        (segment,) = broker.folder.glob(f"data/{topic}-0/*.log")
        segment.write_bytes(segment.read_bytes()[: segment.stat().st_size // 2])  # as a power cut may
        broker.start()
        append(3)
        with Reader(cluster, topic, "test") as later, pytest.raises(Truncated):
            later.add(reader.places)
            wait_until(lambda: later.read(9, 0.1))
