"""A log with a model, and a copy of it for another, equal embedded indexes of their records."""

import json
import random
from itertools import count

import pytest

from mirach import Index
from mirach_protocol.spec import parse_spec
from tests.streaming.logs import Log
from tests.streaming.models import SPEC, Plain, ad, delivery, modelled, observed, random_records


def new_log(model=None):
    return Log(parse_spec(SPEC | {"dim": model.dim if model else 2}), model)


def write(log, records):
    return log.write([json.dumps(record).encode() for record in records]).outcomes


def served(log, batch=7):
    index = Index(log.encoding.spec.dim, SPEC["attributes"], backend="cpu", threads=1)
    return log.replayed_into(index, batch)


@pytest.mark.parametrize("seed", range(6))
def test_two_generations_that_take_turns_away_and_are_filled_from_each_other(seed):
    rng, models = random.Random(seed), [Plain(), Plain("other", 3, "weight")]
    logs, indexes = [new_log(model) for model in models], [modelled(model) for model in models]
    for turn in range(24):
        working, away = (logs[(turn // 4 + each) % 2] for each in range(2))
        records = random_records(rng, rng.choice([1, 3, 30]), turn)
        reports = [index.apply(records) for index in indexes]
        report = reports[logs.index(working)]
        counts = {"applied": report.applied, "stale": report.stale, "rejected": len(report.rejected)}
        assert write(working, records) == counts
        rng.choice([working.compact, working.take_over, away.compact, away.take_over])()
        if turn % 4 == 2:
            away.fill(working.messages[: rng.randrange(99)], rng.choice([1, 5]), is_killed=True)
        elif turn % 4 == 3:
            assert away.fill(working.messages, rng.choice([1, 5, 999])) == {}
            rng.choice([away.compact, away.take_over])()
            for log, index in zip(logs, indexes, strict=True):
                assert observed(served(log, rng.choice([1, 7, 999]))) == observed(index)


def test_no_ad_is_read_twice_for_a_takeover_a_delivery_or_a_second_fill():
    source, log = new_log(Plain()), new_log(model := Plain("other"))
    write(source, [ad(1), ad(2)])
    for _ in range(2):
        log.fill(source.messages, 9)
        log.take_over()
        write(log, [delivery(1), ad(2, bid=2)])
    assert model.ads_read == 2


def test_what_the_source_has_forgotten_is_removed():
    source, log, index = new_log(Plain()), new_log(Plain()), modelled(Plain())
    write(
        log,
        [
            ad(1),
            ad(2),
            delivery(2, 9),
            {"id": 2, "paused": True},
            {"type": "campaign", "id": 1, "targeting": "true"},
        ],
    )
    write(source, kept := [ad(2), ad(3, campaign_id=1)])
    log.fill(source.messages, 9)
    index.apply(kept)
    assert observed(served(log)) == observed(index)


def test_from_no_model_to_one_and_back_ads_need_both_sources():
    plain, log, back, index = new_log(), new_log(Plain()), new_log(), modelled(Plain())
    both, bare = ad(1, 3, embedding=[5, 5], bias=-1), ad(2, features=None, embedding=[1, 0], version=4)
    write(plain, [both, bare, bare | {"id": 3, "paused": True}, delivery(1, 7), bare | {"id": 4}])
    write(plain, [ad(4, embedding=[1, 1]), delivery(4, {"nested": 1})])
    assert list(log.fill(plain.messages, 2)) == [2]
    assert (
        "features is required" in served(log).explain(2, {"k": 1, "experts": {"values": [[1, 0]]}}).rejection
    )
    assert write(log, [ad(2, version=3), ad(2, version=4), ad(3, version=4)])["stale"] == 1
    index.apply([both, delivery(1, 7), ad(2), ad(3), ad(4)])
    assert observed(served(log)) == observed(index)
    assert sorted(back.fill(log.messages, 9)) == [2, 3]
    assert observed(served(back))[1:3] == tuple(each[::2] for each in observed(served(plain))[1:3])


def test_a_record_that_only_the_source_could_not_encode_is_not_lost():
    source, log, index = new_log(Plain()), new_log(Plain(reads="weight")), modelled(Plain(reads="weight"))

    def narrowed(number, **fields):
        return ad(number, features={"size": "big", "weight": 2}, targeting="country in [CA]", **fields)

    records = [ad(1), narrowed(1), ad(2), narrowed(2), ad(2, bid=-1), ad(3), narrowed(3), ad(3)]
    records += [ad(4), narrowed(4) | {"targeting": "true"}, {"id": 4, "paused": True}, narrowed(5)]
    records += [narrowed(6, version=5), narrowed(6, version=3) | {"targeting": "true"}]
    records += [ad(7, features={"weight": "heavy"}), narrowed(7)]
    for record in records:
        write(source, [record])
        source.take_over()
    source.compact()
    assert log.fill(source.messages, 3) == {}
    index.apply(records)
    assert observed(served(log))[:2] == observed(index)[:2] == (7, [3])


@pytest.mark.parametrize("seed", range(12))
def test_models_that_disagree_revive_nothing_and_go_back_on_nothing(seed):
    """A record's turn is its version, if it has one, and its bid, which shows in the scores."""
    rng, models, stopped, turns = random.Random(seed), [Plain(), Plain("b", 2, "weight")], {}, count(1)
    logs, live = [Log(parse_spec(SPEC), model) for model in models], [0]

    def record():
        number, turn = rng.randrange(3), next(turns)
        features = {name: rng.choice([turn, turn, "text"]) for name in ("size", "weight")}
        made = ad(number, features=features, bid=turn, bid_type="cpm", version=turn if seed % 2 else None)
        stops = [{"paused": True}, {"paused": True, "bid": -1}, {"deleted": True}, {"deleted": True, "x": 1}]
        if (change := rng.choice([*stops, *[{}] * 4, {"bid": -1}])) in stops:
            stopped[number] = turn
        return json.dumps(made | change).encode()

    def served(at):
        reply = logs[at].replayed_into(modelled(models[at])).search({"k": 3, "experts": {"values": [[0, 0]]}})
        return dict(zip(reply.ids, reply.scores, strict=True))

    for _ in range(8):
        batch, source = [record() for _ in range(rng.choice([1, 3, 6]))], rng.choice(live)
        for at in live:
            logs[at].write(batch)
        if rng.random() < 0.5:
            logs[source].compact()
        logs[1 - source].fill(logs[source].messages, rng.choice([1, 100]))
        theirs, live = served(source), rng.choice([[0], [1], [0, 1]])
        for number, turn in served(1 - source).items():
            assert turn >= max(stopped.get(number, 0), theirs.get(number, 0))
