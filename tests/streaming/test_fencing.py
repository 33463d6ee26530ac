"""One writer a partition, even when the one before it is still alive."""

import threading
from contextlib import closing

from confluent_kafka import TopicPartition

from mirach_indexer.service.groups import Membership
from mirach_indexer.service.writing.transactions import Transactions
from mirach_protocol.kafka import Cluster
from mirach_protocol.log.topics import Topics
from tests.services.process import wait_until


def owning_all(membership):
    wait_until(lambda: (membership.poll(), membership.owned == {0, 1, 2})[1])
    return membership


def test_a_replaced_writer_commits_nothing(pipeline):
    topics = pipeline.topics
    transactions = Transactions(topics, 60, threading.Event())

    def append(value, proof):
        return transactions.commit(
            [(topics.log, 1, b"k", value, None)], [TopicPartition(topics.sorted, 1, 0)], proof
        )

    with closing(Membership(topics, 3)) as old:
        assert append(b"old", owning_all(old).proof)
    with closing(Membership(topics, 3)) as new:
        assert append(b"new", owning_all(new).proof)
        assert not append(b"late", old.proof)
    assert [message.value() for message in pipeline.messages(topics.log)] == [b"old", b"new"]


def test_a_new_writer_waits_for_a_transaction_that_the_old_one_may_still_commit(pipeline):
    topics = pipeline.topics
    producer = topics.cluster.producer({"transactional.id": topics.log})
    producer.init_transactions(30)
    producer.begin_transaction()
    with closing(Membership(topics, 3)) as old:
        producer.send_offsets_to_transaction([TopicPartition(topics.sorted, 1, 0)], owning_all(old).proof, 30)
    with closing(Membership(topics, 3)) as new:
        owning_all(new)
        wait_until(lambda: new.are_settled({0, 2}))
        assert not new.are_settled({0, 1})
        producer.commit_transaction(30)
        wait_until(lambda: new.are_settled({0, 1}))


def test_a_log_line_right_after_a_rebalance_does_not_abort_the_indexer(pipeline):
    topics = pipeline.topics
    pipeline.topics = Topics(Cluster(topics.cluster.brokers, {"debug": "cgrp,topic"}), topics.campaigns)
    pipeline.indexer()
    pipeline.send({"id": 1})
    assert wait_until(pipeline.rejected)
