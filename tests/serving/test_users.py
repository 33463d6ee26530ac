"""Requests that carry a user: one answer through every interface, privacy, and a store that fails."""

import json
import logging
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from google.protobuf.json_format import ParseDict

from mirach import Index, InvalidRequest, InvalidSpec, ServiceError
from mirach.adapters import from_openrtb
from mirach.cli import main
from mirach_features.stores.redis import RedisStore
from mirach_node.console import views
from mirach_protocol.wire.schema import public
from tests.model.bundles import ADS, tiny_bundle
from tests.services.process import required
from tests.services.redis import Redis
from tests.serving.cluster import route, small_index, write_routes
from tests.serving.modelled import REQUESTS, STORE, by_hand, filled, indexed, write_inputs, write_spec

KNOWN = REQUESTS[1]
UNKNOWN = KNOWN | {"user": {}}


@pytest.fixture(scope="module")
def index(bundles):
    return indexed(bundles[0])


@pytest.fixture
def router(cluster, bundles, tmp_path):
    """Before nodes that know only their model's name, as Kafka's do."""

    def start(shards, store=STORE):
        parts = [indexed(bundles[0], ADS[at::shards]) for at in range(shards)]
        for part in parts:
            part.shard.towers = None
        blue = route("blue", *([cluster.node(part)] for part in parts), model=bundles[0])
        return cluster.client(cluster.following(write_routes(tmp_path / f"{shards}.yaml", blue), store))

    return start


def test_a_user_is_its_features_through_the_towers(index):
    users = [{"id": "u1"}, {"id": "u2"}, {"id": "u1", "features": {"age": 70, "unused": "x"}}, {}]
    requests = [KNOWN | {"user": user} for user in users]
    replies = index.search_many(requests)
    assert replies == [index.search(by_hand(index.model, request)) for request in requests]
    assert len({tuple(reply.scores) for reply in replies}) == len(users)
    assert {(reply.model, reply.without_history) for reply in replies} == {(index.model.name, None)}
    assert index.search(KNOWN | {"user": {"id": 2**70}}) == replies[-1]
    alone = indexed(index.model, store=None).search(KNOWN)
    assert (alone.scores, alone.without_history) == (replies[-1].scores, "no_store")


def test_nodes_and_routers_give_the_indexs_answers(cluster, index, router):
    paths = {
        "own": {"k": 3},
        "other": {"user": {"id": "u5", "features": {"age": np.int64(2**60), "country": None}}},
        "given": {"experts": by_hand(index.model, REQUESTS[2])["experts"]},
        "private": {"withheld": ["age"]},
        "earlier": {"now": KNOWN["now"] - 100_000},
    }
    unused = KNOWN | {"paths": {"given": paths["given"]}}
    requests = [*REQUESTS[:5], UNKNOWN, KNOWN | {"paths": paths}, unused, by_hand(index.model, KNOWN)]
    expected = index.search_many(requests)
    assert len({path.scores[0] for path in expected[6].paths.values()}) == len(paths)
    for client in (cluster.client(cluster.node(index)), router(1), router(2)):
        assert client.search_many(requests) == list(map(client.search, requests)) == expected
        for ad in (expected[1].ids[0], 1, 999):
            assert client.explain(ad, requests[6]) == index.explain(ad, requests[6])
        assert client.stats().model == index.model.name


def test_a_batch_whose_experts_outgrow_one_message_is_answered(cluster, tmp_path):
    index = indexed(folder := tiny_bundle(tmp_path / "wide", dim=512), ADS[:3])
    file = write_routes(tmp_path / "routes.yaml", route("wide", [cluster.node(index)], model=folder))
    requests = [KNOWN | {"k": 1, "paths": {str(at): {"user": {"id": at}} for at in range(64)}}] * 20
    replies = cluster.client(cluster.following(file, STORE)).search_many(requests)
    assert replies == [index.search(requests[0])] * 20


def test_a_line_of_a_requests_file_is_proto3_json(cluster, index):
    request = {"k": 5, "now": "2023-11-17T00:00:00Z", "user": {"id": 7, "features": {"age": 31}}}
    data = ParseDict(request, public.SearchRequest()).SerializeToString()
    reply = public.SearchReply.FromString(cluster.methods(cluster.node(index)).Search(data))
    assert (list(reply.scores), reply.model) == (index.search(request).scores, index.model.name)


def test_waiting_requests_share_one_read_and_paths_do_not_repeat_it(cluster, bundles, router, monkeypatch):
    clients, fetches, fetch = [cluster.client(cluster.node(indexed(bundles[0]))), router(2)], [], STORE.fetch
    monkeypatch.setattr(
        STORE, "fetch", lambda keys, wait_s: fetches.append(keys) or time.sleep(0.15) or fetch(keys, wait_s)
    )
    for client in clients:
        fetches.clear()
        client.search(KNOWN | {"paths": {"a": {}, "b": {"k": 1}}})
        client.explain(1, KNOWN)
        assert len(fetches) == 2
        with ThreadPoolExecutor(20) as pool:
            list(pool.map(client.search, REQUESTS))
        assert len(fetches) < 12


def test_what_is_withheld_reaches_the_model_by_no_route(index):
    user = {"id": "u1", "features": {"age": 70, "country": "JP"}}
    private = KNOWN | {"user": user, "withheld": ["age"], "attributes": {"age": 70, "country": "JP"}}
    reply = index.search(private)
    assert reply.scores == index.search(KNOWN | {"user": {"features": {"country": "JP"}}}).scores
    assert reply.to_dict()["without_history"] == "withheld"
    assert index.search(private | {"attributes": None}).scores == index.search(UNKNOWN).scores
    assert index.search(private | {"paths": {"a": {"user": {"id": "u1"}}}}).without_history == "withheld"
    bid = {"imp": [{"id": "1", "banner": {}}], "regs": {"coppa": 1}}
    assert from_openrtb(bid, KNOWN | {"user": user}, ["country"])["user"] == {"features": {"country": "JP"}}


def test_a_store_that_hangs_costs_the_history_and_not_the_answer(cluster, bundles, index, router, caplog):
    with required(), Redis() as redis, filled(RedisStore(redis.url)) as store:
        node = cluster.node(indexed(bundles[0], store=store, store_timeout_s=5))
        clients, expected = [cluster.client(node), router(1, store)], index.search(UNKNOWN)
        assert [client.search(KNOWN) for client in clients] == [index.search(KNOWN)] * 2
        redis.process.send_signal(signal.SIGSTOP)
        try:
            with caplog.at_level(logging.DEBUG):
                replies = [client.search(KNOWN, timeout_s=3) for client in clients]
        finally:
            redis.process.send_signal(signal.SIGCONT)
        assert {(tuple(each.scores), each.without_history) for each in replies} == {
            (tuple(expected.scores), "store_unavailable")
        }
        assert "did not answer" in caplog.text
        assert "u1" not in caplog.text
        assert [client.search(KNOWN) for client in clients] == [index.search(KNOWN)] * 2


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ("secret", "user: expected object, got str"),
        ({"ids": "secret"}, "user: unknown field 'ids'; did you mean 'id'"),
        ({"id": "secret\n"}, "user.id: expected a whole number, or 1 to 512 bytes"),
        ({"id": 1.5}, "user.id: expected"),
        ({"features": {"age": ["secret"]}}, r"user.features\['age'\]: expected one finite number"),
        ({"features": {"age": float("nan")}}, r"user.features\['age'\]: expected one finite number"),
        ({"features": dict.fromkeys(map(str, range(10_001)), 1)}, "10,001 values; the limit is 10,000"),
        ({"features": {"age": "secret" * 2**20}}, "user.features: too long; the limit is 4 MiB"),
        ({"features": {"age": "secret\ud800"}}, "user.features: holds invalid Unicode"),
    ],
)
def test_a_bad_user_is_refused_without_being_quoted(index, user, cause):
    with pytest.raises(InvalidRequest, match=cause) as refusal:
        index.search(KNOWN | {"user": user})
    assert "secret" not in str(refusal.value)


def test_the_limit_on_features_covers_all_paths(index):
    path = {"user": {"features": dict.fromkeys(map(str, range(6000)), 1)}}
    with pytest.raises(InvalidRequest, match="12,000 values; the limit is 10,000"):
        index.search(KNOWN | {"paths": {"a": path, "b": path}})


@pytest.mark.parametrize("now", ["9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00+23:00"])
def test_a_time_at_the_calendars_edge_is_answered(index, now):
    assert len(index.search(KNOWN | {"now": now}).ids) == 10


@pytest.mark.parametrize("name", ["\ud800", "a\nb", "x" * 10**6], ids=["surrogate", "newline", "long"])
def test_features_apply_through_grpc_and_a_bad_name_spoils_no_call_or_swap(cluster, bundles, name):
    served, own = indexed(bundles[0], []), indexed(bundles[0], [])
    records = [
        *ADS,
        {"type": "delivery", "id": 7, "context": {"impressions_1h": 900, "clicks_1h": np.int64(1)}},
        ADS[0] | {"features": {name: float("nan")}},
        {"type": "delivery", "id": 8, "context": {name: {"nested": 1}}},
    ]
    report = cluster.client(cluster.router([cluster.node(served)])).apply(records)
    assert report == own.apply(records)
    assert [each.reason.isprintable() and len(each.reason) < 200 for each in report.rejected] == [True] * 2
    assert served.search_many(REQUESTS) == own.search_many(REQUESTS)
    served.swap_model(bundles[1])
    assert len(served) == len(ADS)


def test_experts_of_another_model_are_refused(cluster, bundles, index):
    green = indexed(bundles[1])
    named = by_hand(green.model, KNOWN)
    named["experts"]["model"] = green.model.name
    assert green.search(named) == green.search(KNOWN)
    with pytest.raises(
        InvalidRequest, match=f"experts are from '{green.model.name}', and the ads from blue-"
    ):
        index.search(named)
    with pytest.raises(ServiceError, match=r"FAILED_PRECONDITION: .* the ads from no model"):
        cluster.client(cluster.node(small_index())).search(named)
    mixed = cluster.router(
        [cluster.node(indexed(bundles[0], ADS[:1]))], [cluster.node(indexed(bundles[1], ADS[1:]))]
    )
    with pytest.raises(ServiceError, match="the shards hold different models: blue-"):
        cluster.client(mixed).search(KNOWN)


def test_an_index_says_what_it_lacks(bundles):
    for options, cause in (
        ({}, "dim is required"),
        ({"dim": 2, "store": STORE}, "only an index with a model"),
        ({"dim": 2, "model": bundles[0]}, "says 2, and model blue-.* gives 8"),
    ):
        with pytest.raises(InvalidSpec, match=cause):
            Index(**options)


def test_only_a_model_needs_torch_and_its_extra_is_named(bundles):
    script = f"""
import sys
sys.modules["torch"] = None
from mirach import Client, Index
Index(2, backend="reference").search({{"k": 1, "experts": {{"values": [[1, 0]]}}}})
Index(model={str(bundles[0])!r})
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "line 6" in errors
    assert "this needs torch; run: " in errors and errors.endswith("pip install 'mirach[model]'\n")


def test_commands_read_histories_from_logs_or_redis(bundles, index, tmp_path, redis_url):
    ads, *logs = write_inputs(tmp_path)
    spec = write_spec(tmp_path / "index.yaml", 8, bundles[1])
    (requests := tmp_path / "requests.jsonl").write_text(json.dumps(KNOWN))
    filled(RedisStore(redis_url)).close()

    def run(*arguments):
        options = [f"--index={spec}", f"--model={bundles[0]}", "--backend=cpu", ads, str(requests)]
        return CliRunner().invoke(main, [*arguments, *options]).output

    for source in (logs, [f"--redis={redis_url}", "--store-timeout=5"]):
        assert json.loads(run("search", "--json", *source)) == index.search(KNOWN).to_dict()
    assert run("explain", "1", *logs).startswith(f"{requests}:1 by {index.model.name}: ad 1:")
    assert "one or the other" in run("search", f"--redis={redis_url}", *logs)


def test_the_console_starts_from_a_user_and_names_the_model(cluster, index):
    form = {"request": views.schema(index.shard)["example"], "ad_id": ""}
    shown = views.trial(cluster.node(index).node, json.dumps(form).encode())
    assert (shown["source"], shown["paths"][0]["returned"]) == (f"by {index.model.name}", 10)
