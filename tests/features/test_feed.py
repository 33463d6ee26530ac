import json
import time
from concurrent.futures import ThreadPoolExecutor

from mirach_features import MemoryStore, Reader, events, feature
from mirach_features.feed import Feed
from mirach_features.stores.redis import RedisStore
from mirach_protocol.kafka import Cluster
from tests.services.process import required, wait_until
from tests.services.redis import Redis

PAST = 1_600_000_000


def publish(cluster, topic, messages):
    producer = cluster.producer()
    for user, value in messages:
        producer.produce(topic, json.dumps(value) if isinstance(value, dict) else value, user)
    assert producer.flush(30) == 0


def happenings(user, count, start=PAST):
    return [(user, {"user": user, "time": start + at}) for at in range(count)]


def counts(store, users):
    reader = Reader(store, features=[feature("count", events.count())], timeout_s=5)
    return reader.read_many({"user": user, "now": time.time() + 7200} for user in users)["count"].tolist()


def test_a_topic_fills_the_store_and_a_replay_changes_nothing(kafka, redis_url):
    cluster, topic, rejected = Cluster(kafka.address), kafka.create_topic(partitions=3), []
    bad = [("a", b"{not json"), ("a", b""), ("a", {"user": "a"}), (None, None), (b"\xff", None)]
    deletions = [("b", None), ("c", {"type": "delete", "user": "c"})]
    returned = happenings("c", 2, time.time() + 3600)
    publish(
        cluster,
        topic,
        [*happenings("a", 9), *bad, *happenings("b", 5), *happenings("c", 5), *deletions, *returned],
    )
    with RedisStore(redis_url) as store:
        for group, stored in ((topic, 23), (topic, 0), (f"{topic}-replay", 23)):
            feed = Feed(cluster, topic, store, group, rejected.append)
            feed.run(until_caught_up=True)
            assert feed.stored == stored and counts(store, "abc") == [9, 0, 2]
    assert len(rejected) == 2 * len(bad) and any(
        f"{topic}[" in each and "time is required" in each for each in rejected
    )


def test_nothing_is_lost_while_redis_is_down(kafka, caplog):
    cluster, topic = Cluster(kafka.address), kafka.create_topic()
    with required(), Redis() as server, RedisStore(server.url) as store, ThreadPoolExecutor() as pool:
        server.kill()
        publish(cluster, topic, happenings("a", 7))
        for comes_back in (False, True):  # the first feed is stopped with the records in its hands
            caplog.clear()
            feed = Feed(cluster, topic, store, topic)
            running = pool.submit(feed.run)
            try:
                wait_until(lambda: "waiting for the store" in caplog.text)
                if comes_back:
                    server.start()
                    wait_until(lambda: counts(store, "a") == [7])
            finally:
                feed.stop()
            running.result()


def test_an_empty_topic_is_caught_up_at_once(kafka):
    topic = kafka.create_topic(partitions=2)
    feed = Feed(Cluster(kafka.address), topic, MemoryStore(), topic)
    feed.run(until_caught_up=True)
    assert (feed.stored, feed.rejected) == (0, 0)


def test_a_damaged_history_does_not_stop_the_feed(kafka):
    cluster, topic, store, rejected = Cluster(kafka.address), kafka.create_topic(), MemoryStore(), []
    store.update(["events:a"], lambda _: [b"junk"])
    publish(cluster, topic, [("b", b"{"), *happenings("a", 1), *happenings("b", 3)])
    feed = Feed(cluster, topic, store, topic, rejected.append)
    feed.run(until_caught_up=True)
    assert (feed.stored, feed.rejected, counts(store, "b")) == (3, 2, [3])
    assert rejected[1].startswith(f"{topic}[0]@1: the stored data is damaged")
