"""What is published is what is served, whoever produced it and however the ads are sharded."""

import json

from confluent_kafka.admin import NewPartitions

from tests.oracle import ATTRIBUTES, LABELS, BruteForce, World, assert_same_reply
from tests.services.process import wait_until
from tests.streaming.pipeline import SPEC, ad, configure


def test_replicas_equal_brute_force_and_any_number_of_shards_share_the_ads(new_pipeline):
    world, oracle = World(11), BruteForce(ATTRIBUTES, LABELS)
    pipeline = new_pipeline({"dim": world.dim, "attributes": ATTRIBUTES, "labels": LABELS}, partitions=6)
    stop_first, publisher = pipeline.indexer(), pipeline.publisher()
    early = pipeline.node().ready()
    for change in (pipeline.indexer, stop_first, lambda: None):
        records = world.records(500)
        assert publisher.publish(records).published == len(records)
        oracle.apply(records)
        change()
        assert len(publisher.wait().replicas) == 1
        for request in (world.request() for _ in range(5)):
            assert_same_reply(early.index.search(request), oracle.search(request))
    late, *shards = (pipeline.node(place=place) for place in [(0, 1), (0, 3), (1, 3), (2, 3)])
    assert sum(len(node.ready().index) for node in shards) == len(late.ready().index) == len(oracle)
    assert all(len(node.index) > len(oracle) / 5 for node in shards)
    for request in (world.request(paths=False) for _ in range(10)):
        assert_same_reply(late.index.search(request), expected := oracle.search(request))
        assert sum(node.index.search(request).eligible for node in shards) == expected["eligible"]


def test_a_campaign_reaches_every_shard_in_order(pipeline):
    pipeline.indexer()
    shards = [pipeline.node(place=(number, 2)) for number in range(2)]
    campaign = {"type": "campaign", "id": 5, "targeting": "true"}
    pipeline.send(*(ad(number, campaign_id=5) for number in range(20)))
    for last in (False, True):
        pipeline.send(*(campaign | {"paused": bool(turn % 2) != last} for turn in range(101)))
        for node in shards:
            node.ready()
        pipeline.settle()
        assert [bool(node.ids()) for node in shards] == [not last] * 2


def test_order_across_partitions_and_null_values(pipeline):
    stop = pipeline.indexer()
    pipeline.send(ad(1), None, key="ad/1")
    pipeline.send(ad(2), {"id": 3, "version": 2, "deleted": True})
    pipeline.settle()
    stop()
    pipeline.send(ad(3, version=1), key="ad/3", partition=1)
    pipeline.indexer()
    pipeline.settle()
    assert pipeline.node().ready().ids() == [2]


def test_a_transaction_last_in_a_partition_is_caught_up_with_and_an_aborted_one_never_serves(pipeline):
    pipeline.indexer()
    producer = pipeline.topics.cluster.producer({"transactional.id": pipeline.topics.campaigns})
    producer.init_transactions(30)
    for number, end in [(1, producer.commit_transaction), (2, producer.abort_transaction)]:
        producer.begin_transaction()
        producer.produce(pipeline.topics.campaigns, json.dumps(ad(number)), partition=number - 1)
        producer.flush(30)
        end(30)
    pipeline.settle()
    node = pipeline.node().ready()
    assert node.ids() == [1]
    wait_until(lambda: node.feed.staleness_s() < 1)


def test_invalid_records_are_rejected_alone_with_reason_and_origin(pipeline):
    pipeline.indexer()
    node = pipeline.node()
    cases = [
        ("ad/1", ad(1, version=2, targeting="contry in [US]"), "did you mean 'country'?"),
        ("ad/2", b'{"id": 2, "targeting"', "not valid JSON"),
        ("ad/3", b"", "the value is empty"),
        ("ad/4", ad(5), "the key 'ad/4' disagrees with the body, which is ad/5"),
        ("six", None, "needs a key such as ad/17"),
        (None, b"[" * 100_000, "not valid JSON"),
        (None, b"7", "expected a record"),
        (None, json.dumps(ad(7)).encode() * 2, "more follows"),
        (None, json.dumps(ad(8)).encode().replace(b"true", b"\xff"), "not valid Unicode"),
        (None, {"type": "add", "id": 9}, "did you mean 'ad'?"),
        (None, {"targeting": "true"}, "id is required"),
        (None, {"type": "delivery", "id": 1, "context": 3}, "context"),
    ]
    pipeline.send(ad(1, version=1))
    for key, value, _ in cases:
        pipeline.send(value, key=key)
    pipeline.send(
        b"\xef\xbb\xbf" + json.dumps(ad("10"), indent=2).replace("\n", "\r\n").encode(), key="AD/010"
    )
    node.ready()
    pipeline.settle()
    assert node.ids() == [1, 10]
    rejected = sorted(pipeline.rejected(), key=lambda each: each["offset"])
    assert [(each["topic"], each["partition"], each["offset"]) for each in rejected] == [
        (pipeline.topics.campaigns, 0, offset + 1) for offset in range(len(cases))
    ]
    for each, (_, _, reason) in zip(rejected, cases, strict=True):
        assert reason in each["reason"]
    assert json.loads(rejected[0]["record"]) == cases[0][1]
    assert "contry" in node.explain(1).rejection
    assert (node.explain(2).reason, node.explain(2).rejection) == ("rejected", rejected[1]["reason"])


def test_a_rejected_pause_still_stops_its_thing(pipeline):
    configure(pipeline.admin, pipeline.topics.campaigns, {"max.message.bytes": 1 << 24})
    pipeline.indexer()
    pipeline.send({"type": "campaign", "id": 5, "targeting": "true"}, ad(6, campaign_id=5))
    pipeline.send(*(ad(number, version=5) for number in range(6)))
    pipeline.send({"id": 0, "paused": True}, {"id": 1, "version": 4, "paused": True})
    pipeline.send(ad(2, paused=True, bias=float("nan")), ad(3, paused=True, labels={"x": "y" * (9 << 20)}))
    pipeline.send({"paused": True}, key="ad/4")
    pipeline.send({"id": 5, "deleted": True}, key="campaign/5")
    pipeline.settle()
    node = pipeline.node().ready()
    assert node.ids() == [1, 5]
    assert "the limit is 2 MiB" in node.explain(3).rejection


def test_names_that_the_log_adds_are_declared_and_a_conflict_is_refused(pipeline):
    stop = pipeline.indexer()
    node = pipeline.node().ready()
    stop()
    stop = pipeline.indexer(SPEC | {"attributes": {"age": "integer"}})
    pipeline.send(ad(1, targeting="age not in [..17] and country not in [CA]"))
    pipeline.settle()
    assert node.ids(attributes={"age": 12}, ignore_undeclared=True) == []
    assert node.ids(attributes={"age": 30}) == [1]
    pipeline.node(SPEC | {"attributes": {"age": "string"}}).refuses(
        "another type than the spec for attributes.age"
    )
    pipeline.node(SPEC | {"dim": 3}).refuses("vectors of dim 2")


def test_a_partition_added_to_the_campaign_topic_is_read(pipeline):
    pipeline.indexer()
    node = pipeline.node().ready()
    topic = pipeline.topics.campaigns
    pipeline.admin.create_partitions([NewPartitions(topic, 3)])[topic].result(30)
    wait_until(lambda: len(pipeline.producer.list_topics(topic, 10).topics[topic].partitions) == 3)
    pipeline.send(ad(1), partition=2)
    pipeline.settle()
    assert node.ids() == [1]
