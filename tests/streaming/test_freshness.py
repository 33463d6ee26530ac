"""A node says how fresh it is, serves only while that is good enough, and publishers can wait for it."""

import threading
import time

import pytest

from mirach_indexer.service import sorter
from tests.services.process import wait_until
from tests.streaming.pipeline import ad


def test_a_quiet_topic_is_fresh_and_a_missing_indexer_is_not(pipeline):
    node = pipeline.node(max_staleness_s=1.5)
    node.refuses("no indexer has written")
    stop = pipeline.indexer()
    node.ready()
    time.sleep(2)
    wait_until(lambda: node.feed.staleness_s() < 0.5)
    stop()
    node.refuses("past the limit of 1.5 s: no indexer is working")
    pipeline.send(ad(1))
    pipeline.indexer()
    assert node.ready().ids() == [1]


def test_staleness_covers_every_record_that_a_lagging_indexer_has_not_reached(pipeline, monkeypatch):
    def copy_slowly(*arguments):
        has_lagged.wait(60)
        time.sleep(0.01)
        copy(*arguments)

    def is_all_held():
        if len(published_s) < 60:
            pipeline.send(ad(len(published_s)))
            published_s.append(time.time())
        now_s, staleness_s = time.time(), node.feed.staleness_s()
        assert sum(at_s < now_s - staleness_s for at_s in published_s) <= len(node.index)
        if staleness_s > 0.7:
            has_lagged.set()
        return len(node.index) == 60

    copy, has_lagged, published_s = sorter.Sorter._copy, threading.Event(), []
    monkeypatch.setattr(sorter, "_BATCH", 2)
    monkeypatch.setattr(sorter.Sorter, "_copy", copy_slowly)
    pipeline.indexer()
    pipeline.callback(has_lagged.set)
    node = pipeline.node().ready()
    wait_until(is_all_held, 50)


def test_waiting_ends_when_the_slowest_ready_replica_has_the_change(pipeline, monkeypatch):
    def give_up(notice):
        if notice == "waiting for slow":
            raise InterruptedError

    publisher = pipeline.publisher()
    publisher.publish([ad(0)])
    with monkeypatch.context() as hurried, pytest.raises(TimeoutError, match="waiting for an indexer"):
        hurried.setattr(publisher, "_timeout_s", 0)
        publisher.wait()
    pipeline.indexer()
    quick, slow, gone = (pipeline.node(name=name).ready() for name in ("quick", "slow", "gone"))
    gone.feed.stop()
    with slow.index.shard.snapshot():  # keeps its follower out
        publisher.publish([ad(1)])
        wait_until(lambda: quick.ids() == [0, 1])
        with monkeypatch.context() as hurried, pytest.raises(InterruptedError):
            hurried.setattr("mirach.publisher.waiting._NOTICE_S", 0.5)
            publisher.wait(give_up)
    assert publisher.wait().replicas == ["quick", "slow"]
    assert slow.ids() == [0, 1]


def test_a_silent_replica_is_waited_for_only_while_it_could_be_serving(pipeline):
    pipeline.indexer()
    node, publisher = pipeline.node(max_staleness_s=2).ready(), pipeline.publisher()
    with node.index.shard.snapshot():
        publisher.publish([ad(1)])
        assert publisher.wait().replicas == []
        assert node.feed.problem()
        node.refuses("stale by")


def test_a_replica_serves_no_longer_than_it_has_told_publishers(pipeline, monkeypatch):
    pipeline.indexer()
    node = pipeline.node(max_staleness_s=1).ready()
    monkeypatch.setattr(node.feed, "_report", lambda _: None)  # as when it is held up just before one
    node.refuses("past the limit of 1 s")
