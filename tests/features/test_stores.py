import multiprocessing
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import trustme

from mirach_features import (
    MemoryStore,
    Reader,
    Registry,
    StoreError,
    event,
    events,
    feature,
    profile,
    request,
)
from mirach_features.limits import HISTORY_EVENTS, KEPT_EVENTS
from mirach_features.stores.redis import RedisStore
from mirach_protocol.errors import InvalidInput
from tests.features.randoms import SPAN, START, random_features, random_records
from tests.services.process import HOST, free_ports, required, wait_until
from tests.services.redis import Redis

PAST = 1_600_000_000
KEYS = ["events:u", "profile:u"]
FEATURES = [
    feature("count", events.count()),
    feature("age", profile.number("age").otherwise(0)),
    feature("hour", request.number("hour")),
]
RECORDS = [{"user": "u", "time": PAST}, {"type": "profile", "user": "u", "time": PAST, "fields": {"age": 30}}]
WHOLE = {"count": 1, "age": 30, "hour": 9}


def read(store, user="u"):
    return dict(Reader(store, features=FEATURES, timeout_s=5).read(user, {"hour": 9}))


@pytest.fixture
def own_redis():
    with required(), Redis("--appendonly", "yes") as server:
        yield server


def test_what_is_stored_depends_on_neither_order_nor_repeats_nor_batches(store):
    rng, expected = random.Random(1), MemoryStore()
    records = random_records(rng, {"u": 1500})
    records += [records[0] | {"fields": {"x": 99}}, {"type": "delete", "user": "u", "time": START + 100}]
    expected.write(records)
    shuffled = rng.sample(records * 2, 2 * len(records))
    with ThreadPoolExecutor(3) as pool:
        assert not any(pool.map(store.write, [shuffled[at : at + 97] for at in range(0, len(shuffled), 97)]))
    assert store.fetch(KEYS, 5) == expected.fetch(KEYS, 5)


def test_histories_and_profiles_are_bounded(store):
    def size_after(count):
        store.write(record | {"time": PAST + at} for at in range(count) for record in RECORDS)
        return sum(map(len, store.fetch(KEYS, 5)))

    assert size_after(KEPT_EVENTS) == size_after(3 * KEPT_EVENTS)
    assert read(store)["count"] == HISTORY_EVENTS


def test_events_differ_by_id_or_else_by_content(store):
    first = {"user": 17, "time": PAST, "fields": {"a": 1, "b": "x"}}
    same = {"user": "17", "time": "2020-09-13T14:26:40+02:00", "fields": {"b": "x", "a": 1.0, "c": None}}
    store.write([first, same, first | {"fields": {"a": 2}}, first | {"id": "e1"}, first | {"id": "e2"}])
    assert read(store, 17)["count"] == 4


def test_a_deleted_user_is_gone_and_a_replay_does_not_bring_them_back(store):
    store.write([*RECORDS, {"user": "u", "time": 4_000_000_000}, {"user": "v", "time": PAST}])
    store.delete_user("u")
    store.write(RECORDS)
    assert [len(blob) for blob in store.fetch(KEYS, 5)] == [24, 24] and read(store, "v")["count"] == 1
    store.write([{"user": "u", "time": time.time() + 0.001}])
    wait_until(lambda: read(store) == {"count": 1, "age": 0, "hour": 9})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": None}, "time is required"),
        ({"time": "2027-01-02 10:00"}, "with an offset"),
        ({"user": ""}, "user: expected"),
        ({"user": "x" * 600}, "512 bytes"),
        ({"type": "evnt"}, "did you mean 'event'"),
        ({"feilds": {}}, "did you mean 'fields'"),
        ({"fields": {"a": {"secret": 1}}}, "field 'a': expected one number, text or boolean, got dict"),
        ({"fields": {"a": float("inf")}}, "finite"),
        ({"fields": dict.fromkeys(map(str, range(129)), 1)}, "the limit is 128"),
        ({"clear": ["a"]}, "clear: a record of type event has none"),
    ],
)
def test_an_invalid_record_is_rejected_alone(change, message):
    store = MemoryStore()
    (rejection,) = store.write([RECORDS[0], RECORDS[0] | change, RECORDS[1]])
    assert rejection.position == 1 and message in rejection.reason and read(store) == WHOLE


def test_damaged_data_costs_only_its_own_user_and_cannot_crash_a_read():
    rng, store = random.Random(3), MemoryStore()
    store.write(random_records(rng, {"u": 30, "v": 30}))
    reader, blobs = Reader(store, features=random_features(rng, 100)), store.fetch(KEYS, 0)
    requests = [{"user": user, "now": START + SPAN} for user in "uv"]
    expected = dict(reader.read_many(requests).row(1))
    for _ in range(500):
        damaged = [bytearray(blob) for blob in blobs]
        for blob in damaged * 5:
            at = rng.randrange(24, len(blob))
            blob[at] = rng.randrange(256)
        store.update(KEYS, lambda _, damaged=damaged: list(map(bytes, damaged)))
        batch = reader.read_many(requests)
        store.write(RECORDS)
    assert dict(batch.row(1)) == expected
    store.update(KEYS, lambda _: [blobs[0][:4] + b"\2" + blobs[0][5:], blobs[1]])
    assert reader.read_many(requests).store_errors == {
        0: "the stored data is in format 2, and this release reads format 1"
    }
    with pytest.raises(InvalidInput, match="user 'u': the stored data is in format 2"):
        store.write(RECORDS)
    store.delete_user("u")
    assert not reader.read_many(requests).store_errors


def test_a_request_or_a_batch_takes_one_round_trip(own_redis):
    """The shared server may still be answering a reader that an earlier test has closed."""
    with RedisStore(own_redis.url, retention_s=3600) as store, own_redis.client() as client:
        store.write([*RECORDS, *({"user": "large", "time": PAST + at} for at in range(1000))])
        reader = Reader(store, features=FEATURES, timeout_s=5)
        client.config_resetstat()
        assert dict(reader.read("u", {"hour": 9})) == WHOLE
        assert reader.read_many([{"user": user} for user in "uvu"])["count"].tolist() == [1, 0, 1]
        calls = {name: stats["calls"] for name, stats in client.info("commandstats").items()}
        assert calls == {"cmdstat_mget": 2, "cmdstat_config|resetstat": 1}
        assert all(3000 < client.ttl(f"mirach:events:{user}") <= 3600 for user in ("u", "large"))


def test_a_request_goes_on_and_says_so_while_redis_is_slow_or_down(own_redis):
    with RedisStore(own_redis.url) as store:
        store.write([*RECORDS, {"user": "v", "time": PAST}, {"user": "v", "time": PAST + 1}])
        Registry(store).deploy(FEATURES)
        with Reader(store) as reader:

            def assert_degraded(cause):
                for _ in range(3):
                    values = reader.read("v", {"hour": 9})
                    assert (
                        dict(values) == {"count": None, "age": None, "hour": 9}
                        and cause in values.store_error
                    )
                    assert values.missing == dict.fromkeys(["age", "count"], values.store_error)

            with own_redis.frozen():
                assert_degraded("did not answer within 50 ms")
            wait_until(lambda: not reader.read("other").store_error)
            assert dict(reader.read("u", {"hour": 9}, timeout_s=5)) == WHOLE  # not v's late reply
            own_redis.stop()
            assert_degraded(f"Redis at {HOST}:{own_redis.port}")
            assert reader.unanswered >= 6 and not reader.failures
            with pytest.raises(StoreError):
                store.write(RECORDS)
            own_redis.start()
            wait_until(lambda: not reader.read("u").store_error)
            own_redis.restart()
            assert dict(reader.read("u", {"hour": 9}, timeout_s=5)) == WHOLE
            Registry(store).remove("age")
            wait_until(lambda: "age" not in reader.read("u"))


def test_a_reply_that_trickles_in_for_ever_does_not_hold_a_request():
    def serve():
        with listener.accept()[0] as connection, suppress(OSError):
            while (received := connection.recv(4096)) and b"events:u" not in received:
                connection.sendall(
                    b"*1\r\n$-1\r\n" if b"MGET" in received else b"+OK\r\n" * received.count(b"*")
                )
            connection.sendall(b"*1\r\n$1000000\r\n")
            has_begun.set()
            while not done.wait(0.002):
                connection.sendall(b"x")

    has_begun, done = threading.Event(), threading.Event()
    with socket.create_server((HOST, 0)) as listener, ThreadPoolExecutor() as pool:
        pool.submit(serve)
        try:
            with RedisStore(f"redis://{HOST}:{listener.getsockname()[1]}") as store:
                assert store.fetch(["other"], 60) == [None]  # so that connecting is no part of the deadline
                with pytest.raises(StoreError, match="did not answer within 100 ms"):
                    store.fetch(KEYS, 0.1)
        finally:
            done.set()
    assert has_begun.is_set()


def test_features_outlive_a_registry_that_lost_its_data(redis_server, redis_url):
    with RedisStore(redis_url) as store, redis_server.client() as client:
        Registry(store).deploy(FEATURES)
        with Reader(store) as reader:
            client.flushall()
            reader.refresh()
            assert len(reader.read()) == 3
            Registry(store).deploy([feature("new", events.sum(event.age))])
            wait_until(lambda: list(reader.read()) == ["new"])


def test_a_password_is_used_and_never_shown():
    with required(), Redis("--requirepass", "hunter2") as server:
        with RedisStore(f"redis://:hunter2@{HOST}:{server.port}/3") as store:
            store.write(RECORDS)
            assert read(store) == WHOLE
        for url in (f"redis://:hunter3@{HOST}:{server.port}", "redis://user:hunter3"):
            with pytest.raises((StoreError, InvalidInput)) as caught:
                RedisStore(url).fetch(KEYS, 5)
            assert "hunter" not in str(caught.value)


def test_reads_keep_their_deadline_over_tls(tmp_path):
    authority, (port,) = trustme.CA(), free_ports(1)
    trusted, own = tmp_path / "authority.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(trusted)
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(own)
    options = ["--tls-port", port, "--tls-cert-file", own, "--tls-key-file", own, "--tls-auth-clients", "no"]
    with (
        required(),
        Redis(*options) as server,
        RedisStore(f"rediss://{HOST}:{port}?ssl_ca_certs={trusted}") as store,
    ):
        store.write(RECORDS)
        assert read(store) == WHOLE
        server.restart()
        store.write(RECORDS)
        assert read(store) == WHOLE
        with server.frozen(), pytest.raises(StoreError, match="did not answer within 20 ms"):
            store.fetch(KEYS, 0.02)


def test_a_replay_does_not_bring_back_what_a_fast_clock_stamped(store):
    ahead = [record | {"time": time.time() + 600 + at} for at, record in enumerate(RECORDS)]
    store.write([*ahead, {"user": "u", "time": 4_000_000_000}])
    store.delete_user("u")
    store.write(ahead)
    assert [len(blob) for blob in store.fetch(KEYS, 5)] == [24, 24]


def test_a_damaged_history_holds_up_no_other_write_and_a_deletion_clears_it(store):
    store.update(KEYS[:1], lambda _: [b"junk"])
    rejections = store.write([{"user": "u"}, *RECORDS, *(record | {"user": "v"} for record in RECORDS)])
    assert [each.position for each in rejections] == [0, 1] and "damaged" in rejections[1].reason
    assert read(store, "v") == WHOLE
    assert not store.write([{"type": "delete", "user": "u", "time": PAST - 1}, RECORDS[0]])
    assert read(store) == WHOLE


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_get_their_own_replies_and_follow_releases(redis_url):
    def work(count):
        for _ in range(300):
            assert reader.read(count)["count"] == count
        wait_until(lambda: "hour" in reader.read())

    with RedisStore(redis_url) as store:
        store.write({"user": count, "time": PAST + at} for count in (1, 2, 3) for at in range(count))
        Registry(store).deploy(FEATURES[:1])
        with Reader(store, timeout_s=5) as reader:
            fork = multiprocessing.get_context("fork")
            workers = [fork.Process(target=work, args=[count], daemon=True) for count in (1, 2)]
            for worker in workers:
                worker.start()
            Registry(store).deploy(FEATURES)
            work(3)
            for worker in workers:
                worker.join(120)
            assert [worker.exitcode for worker in workers] == [0, 0]
