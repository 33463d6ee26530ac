"""No ad serves under a mix of its own and its campaign's targeting that was never published."""

import json
import random
import time
from types import SimpleNamespace

import numpy as np
import pytest

from mirach import Index
from mirach_indexer.service.clock import Clock
from mirach_indexer.service.envelopes import Envelope, Heartbeat
from mirach_indexer.service.judging.intake import take_in
from mirach_indexer.service.judging.ledger import Ledger
from mirach_indexer.service.writing.writer import Writer
from mirach_node.following.bookmark import Bookmark
from mirach_node.following.replica import Replica
from mirach_node.following.snapshots import Snapshots
from mirach_node.following.turns import Turns
from mirach_protocol.log.entries import PROGRESS_KEY, Progress, Row
from mirach_protocol.log.reader import Place
from mirach_protocol.log.sealing import seal
from mirach_protocol.log.things import CAMPAIGNS
from mirach_protocol.rows import UPSERT
from tests.services.process import wait_until
from tests.streaming.logs import Log
from tests.streaming.pipeline import REQUEST, SPEC, ad

COUNTRIES = "US", "CA", "MX"
IN_CANADA = {"attributes": {"country": "CA"}}


def campaign(number, targeting="true", **fields):
    return {"type": "campaign", "id": number, "targeting": targeting, **fields}


def new_index():
    return Index(**SPEC, backend="cpu", threads=1)


def audiences(index):
    requests = [REQUEST | {"attributes": {"country": country}} for country in COUNTRIES]
    replies = zip(COUNTRIES, index.search_many(requests), strict=True)
    return {(number, country) for country, reply in replies for number in reply.ids}


def random_record(chance):
    targeting = f"country in [{', '.join(chance.sample(COUNTRIES, chance.randint(1, 3)))}]"
    twist = chance.choice(
        [{}] * 6 + [{"paused": True}, {"deleted": True}, {"x": 1}, {"x": 1, "paused": True}]
    )
    if chance.random() < 0.4:
        return campaign(chance.randrange(2), targeting, pacing=chance.choice([0, 1, 1, 1, 2]), **twist)
    return ad(chance.randrange(4), targeting=targeting, campaign_id=chance.randrange(2), **twist)


def as_message(partition, key, value):
    fields = {"partition": partition, "key": key, "value": value, "offset": 0, "leader_epoch": 0}
    return SimpleNamespace(**{name: lambda each=each: each for name, each in fields.items()})


def new_replica(index):
    return Replica(index.shard, "log", Bookmark("", 2, {0: Place(), 1: Place()}, 0))


def written(log, records, turns_s):
    log.messages.clear()
    log.write([json.dumps(each).encode() for each in records], turns_s=turns_s)
    return [as_message(*each[:3]) for each in log.messages]


def heartbeats(at_s):
    return [as_message(at, PROGRESS_KEY, seal(Progress("", 2, "", complete_s=at_s))) for at in range(2)]


@pytest.mark.parametrize("seed", range(12))
def test_however_partitions_lag_an_ad_reaches_only_whom_it_did_at_the_time_that_is_complete(seed, tmp_path):
    chance, truth, index = random.Random(seed), new_index(), new_index()
    log, history, partitions = Log(truth.shard.spec), [set()], ([], [])
    while (done := len(history)) < 80:  # record number n is published at time n
        records = [random_record(chance) for _ in range(chance.choice([1, 2, 10]))]
        for record in records:
            truth.apply([record])
            history.append(audiences(truth))
        for message in written(log, records, range(done, len(history))):
            partitions[message.partition()].append(message)
        for partition, messages in enumerate(partitions):
            messages.append(heartbeats(chance.randrange(done - 1, len(history)))[partition])
    for messages, last in zip(partitions, heartbeats(999), strict=True):
        messages.append(last)

    replica = new_replica(index)
    while any(partitions):
        messages, count = chance.choice(partitions), chance.choice([1, 1, 3, 20])
        replica.apply(messages[:count], True)
        del messages[:count]
        if chance.random() < 0.1:
            (snapshots := Snapshots(tmp_path / "snapshot", index.shard)).save(replica.to_save())
            snapshots.wait()
            replica = Replica(index.shard, "log", snapshots.load(lambda _: None))
        assert audiences(index) <= history[min(int(replica.complete_s), len(history) - 1)]
    assert index.search(REQUEST | IN_CANADA) == truth.search(REQUEST | IN_CANADA)
    assert audiences(index) == history[-1]


@pytest.mark.parametrize("stop", [{"paused": True}, {"deleted": True}, {"paused": True, "x": 1}])
@pytest.mark.parametrize("record", [campaign(5), ad(1, campaign_id=5)])
def test_no_row_that_was_waiting_undoes_a_stop_even_for_a_moment(record, stop):
    log, replica = Log((index := new_index()).shard.spec), new_replica(index)
    replica.apply(written(log, [campaign(5), ad(1, campaign_id=5)], [1, 1]) + heartbeats(1), True)
    for turn_s in (2, 3):
        replica.apply(written(log, [record], [turn_s]), True)
    assert audiences(index)
    for messages in (written(log, [record | stop], [4]), *map(heartbeats, (2, 3, 4))):
        replica.apply(messages, True)
        assert not audiences(index)


def test_a_replay_keeps_no_row_waiting_and_has_not_caught_up_until_their_turn():
    log, replica = Log((index := new_index()).shard.spec), new_replica(index)
    replica.bookmark.checked_s = 9
    replica.apply(written(log, [campaign(5), ad(1, campaign_id=5)], [2, 3]), False)
    assert (len(index), replica.to_save().waiting) == (1, [])
    for at_s, caught_up_s in [(2, 0), (3, 9)]:
        replica.apply(heartbeats(at_s), False)
        replica.settle()
        assert replica.caught_up_s == caught_up_s


def test_a_replay_catches_up_though_the_indexers_clock_once_ran_ahead():
    log, replica = Log((index := new_index()).shard.spec), new_replica(index)
    replica.bookmark.checked_s, ahead_s = 9, time.time() + 3600
    replica.apply(written(log, [campaign(5)], [ahead_s]) + heartbeats(ahead_s), False)
    replica.apply(heartbeats(time.time()), False)
    replica.settle()
    assert replica.caught_up_s == 9


@pytest.fixture
def stalled(monkeypatch):
    """The partitions in this set are not written, as when their indexer has died."""
    partitions, kept, read = set(), [], Writer._read

    def read_others(writer, timeout_s):
        messages = [*kept, *read(writer, timeout_s)]
        skipped = partitions.copy()
        kept[:] = [each for each in messages if each.partition() in skipped]
        return [each for each in messages if each.partition() not in skipped]

    monkeypatch.setattr(Writer, "_read", read_others)
    return partitions


def test_an_ad_waits_for_its_campaigns_earlier_narrowing_but_a_pause_waits_for_nothing(new_pipeline, stalled):
    (pipeline := new_pipeline(partitions=1)).indexer()
    pipeline.send(campaign(5), ad(1, campaign_id=5))
    pipeline.settle()
    node = pipeline.node().ready()
    stalled.add(CAMPAIGNS)
    pipeline.send(campaign(5, "country in [US]"))
    pipeline.send(ad(2, campaign_id=5), ad(1, campaign_id=5, paused=True), ad(3), partition=1)
    wait_until(lambda: 3 in node.ids())
    assert node.ids(**IN_CANADA) == [3]
    stalled.clear()
    pipeline.settle()
    assert (node.ids(**IN_CANADA), node.ids(attributes={"country": "US"})) == ([3], [2, 3])


def test_a_campaign_resumes_only_after_its_ads_earlier_changes(new_pipeline, stalled):
    (pipeline := new_pipeline(partitions=1)).indexer()
    publisher = pipeline.publisher()
    publisher.publish([campaign(5, paused=True), campaign(6), ad(1, campaign_id=5), ad(2, campaign_id=6)])
    publisher.wait()
    node = pipeline.node().ready()
    stalled.add(1)
    publisher.publish([ad(1, campaign_id=5, targeting="country in [US]"), campaign(5)])
    pipeline.send(campaign(6, paused=True))
    wait_until(lambda: 2 not in node.ids())
    assert node.ids(**IN_CANADA) == []
    stalled.clear()
    pipeline.settle()
    assert (node.ids(**IN_CANADA), node.ids(attributes={"country": "US"})) == ([], [1])


def test_the_stand_in_for_a_delete_that_the_topic_refused_keeps_its_place(pipeline):
    noise = np.random.default_rng(1).bytes(900_000).hex()
    records = [{"type": "campaign", "id": 5, "deleted": True, "targeting": noise}, campaign(5)]
    pipeline.publisher().publish(records)
    sent = [each for each in pipeline.messages(pipeline.topics.campaigns) if each.key() == b"campaign/5"]
    assert len(sent) == 2 and json.loads(sent[1].value()) == campaign(5)


def test_a_backlog_that_a_sorter_takes_over_keeps_its_turns():
    heir, now_s = Clock(), time.time()
    later_s = heir.turn_of(0, now_s - 5)
    heir.beat(now_s - 1)
    assert heir.turn_of(1, now_s - 9) < later_s


def test_a_late_record_waits_for_a_new_heartbeat_though_its_sorter_is_new():
    now_s, turn_s = time.time(), Clock().turn_of(0, time.time() - 5)
    keys = Heartbeat("", "", 1, {0: 0}, now_s), Envelope("", "", 0, 0, 0, 0.0, None, "", None, "", turn_s)
    messages = [as_message(1, seal(key), None) for key in keys]
    (arrival,), _, _ = take_in(messages, {1: Ledger(1, Progress("", 2, ""))}, "")
    assert now_s < arrival.envelope.turn_s < now_s + 0.002


def test_no_producers_clock_breaks_a_partitions_order_or_holds_it_up():
    clock, now_s = Clock(), time.time()
    turns_s = [clock.turn_of(0, published_s) for published_s in (-1, now_s - 1, 1e9, now_s + 3600, now_s - 2)]
    assert turns_s == sorted(turns_s)
    assert turns_s[-1] < time.time() + 0.002


def test_no_indexers_clock_holds_a_row_up():
    turns, row = Turns(), Row("ad", 1, 0, UPSERT, turn_s=time.time() + 3600)
    assert turns.admit([row], 0) == []
    assert turns.release(time.time() + 1, 10) == [row]


def test_a_long_wait_ends_in_parts_that_never_split_a_turn():
    turns = Turns()
    turns.admit([Row("ad", number, 0, UPSERT, turn_s=1.0 + number // 3) for number in range(9)], 0)
    assert [[row.id for row in turns.release(2, 2)] for _ in range(3)] == [[0, 1, 2], [3, 4, 5], []]
