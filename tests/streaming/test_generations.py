"""Logs of several models beside each other, through a real broker."""

import random
import threading

import pytest
from confluent_kafka import OFFSET_END, TopicPartition

from mirach_protocol.errors import InvalidInput
from tests.services.process import wait_until
from tests.streaming.models import SPEC, Plain, ad, delivery, modelled, observed, random_records
from tests.streaming.pipeline import write_spec

WIDE = SPEC | {"dim": 3}


class Held(Plain):
    """It reads no ad until it is let go."""

    def __init__(self):
        super().__init__("green", 3, "weight")
        self.is_reading, self.may_go = threading.Event(), threading.Event()

    def read_ads(self, ids, features):
        self.is_reading.set()
        assert self.may_go.wait(60)
        return super().read_ads(ids, features)


@pytest.fixture
def pipeline(new_pipeline):
    return new_pipeline(generation="plain")


def expire(pipeline, topic, partitions):
    cuts = [TopicPartition(topic, partition, OFFSET_END) for partition in range(partitions)]
    for done in pipeline.admin.delete_records(cuts).values():
        done.result(30)


def test_a_generation_fills_itself_while_updates_flow_and_again_after_days_away(pipeline, monkeypatch):
    rng, green, topics = random.Random(2), Held(), pipeline.topics
    indexes, rejected = [modelled(Plain()), modelled(Plain("green", 3, "weight"))], []

    def send(turn):
        pipeline.send(*(records := random_records(rng, 60, turn)))
        rejected.extend(indexes[0].apply(records).rejected)
        indexes[1].apply(records)

    def be_patient(seconds):
        """A generation waits this long for another's rejections, and then repeats them."""
        monkeypatch.setattr("mirach_indexer.service.writing.complaints._PATIENCE_S", seconds)

    def compare(replicas):
        assert len(pipeline.settle()) == replicas
        assert [observed(node.index) for node in nodes] == [observed(index) for index in indexes]

    stop_plain, options = (
        pipeline.indexer(model=Plain()),
        {"snapshot_folder": pipeline.folder, "name": "same"},
    )
    send(0)
    nodes = [pipeline.node(generation="plain", **options).ready()]
    pipeline.settle()
    expire(pipeline, topics.campaigns, 2)
    stop_green = pipeline.indexer(WIDE, model=green)
    pipeline.callback(green.may_go.set)
    nodes.append(pipeline.node(WIDE, "green", **options))
    assert green.is_reading.wait(60)
    nodes[1].refuses("still being filled")
    be_patient(0.2)
    send(2)
    assert pipeline.settle() == ["same, generation plain"]
    be_patient(20)
    green.may_go.set()
    nodes[1].ready()
    send(4)
    compare(2)
    assert [node.index.shard.model for node in nodes] == ["plain", "green"]
    assert len(pipeline.rejected()) == len(rejected)

    stop_plain()
    nodes[0].feed.stop()
    send(6)
    pipeline.settle()
    stop_green()  # so the source is behind, and has no indexer
    expire(pipeline, topics.campaigns, 2)
    logged = pipeline.progresses("green")
    cuts = [TopicPartition(topics.sorted, at, each.sorted_place.offset) for at, each in logged.items()]
    for done in pipeline.admin.delete_records(cuts).values():
        done.result(30)
    be_patient(0.2)
    send(8)
    pipeline.indexer(model=Plain())
    nodes[0] = pipeline.node(generation="plain", **options).ready()
    assert observed(nodes[0].index) == observed(indexes[0])
    be_patient(20)
    pipeline.indexer(WIDE, model=green)
    compare(2)
    assert len(pipeline.rejected()) == len(rejected)
    assert len(list(pipeline.folder.glob("*.snapshot"))) == 2


def test_a_model_that_would_lose_ads_or_is_not_the_logs_is_refused(pipeline):
    stop = pipeline.indexer(model=Plain())
    pipeline.send(ad(1), ad(2, features={"size": 1, "weight": "heavy"}), delivery(1, 4))
    pipeline.settle()
    with pytest.raises(InvalidInput, match="written with model plain, and this process has model green"):
        pipeline.new_indexer(model=Plain("green"), generation="plain").run()
    green = Plain("green", reads="weight")
    with pytest.raises(InvalidInput, match=r"cannot encode 1 of .* ad 2: features\.weight.*--accept-partial"):
        pipeline.new_indexer(model=green).run()
    node = pipeline.node(generation="green")
    node.refuses("still being filled")
    pipeline.node(generation="gren").refuses("the generations are: green, plain")

    pipeline.indexer(model=Plain("third"))  # which passes over the partial one
    assert pipeline.node(generation="third").ready().ids() == [1, 2]
    stop()
    pipeline.delete(pipeline.topics.log)
    pipeline.indexer(model=green, accept_partial=True)
    assert node.ready().ids() == [1] and "features.weight" in node.explain(2).rejection
    pipeline.spec_file = write_spec(pipeline.folder, SPEC | {"model": {"path": "not-here"}})
    publisher = pipeline.publisher()
    publisher.publish([ad(3), ad(4, features={"size": "big"})])
    assert [each.position for each in publisher.wait().rejected] == [1]
    assert node.ids() == [1, 3, 4]


def test_indexers_with_an_older_spec_take_the_names_of_a_newer_one(pipeline):
    ready, wider = (
        threading.Event(),
        SPEC | {"attributes": {"age": "integer"}, "labels": {"width": "integer"}},
    )
    pipeline.indexer(model=Plain())
    node = pipeline.node(generation="plain").ready()
    pipeline.indexer(wider, model=Plain(), on_ready=lambda _: ready.set())
    wait_until(ready.is_set)
    pipeline.send(*(ad(number, targeting="age in [18..]", labels={"width": 1}) for number in range(9)))
    pipeline.send({"type": "campaign", "id": 1, "targeting": "age in [18..]"})
    pipeline.settle()
    assert (node.ids(attributes={"age": 30}), pipeline.rejected()) == ([*range(9)], [])
