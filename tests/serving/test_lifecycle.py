"""Starting, readiness, feeds, the drain, and TLS."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from unittest.mock import Mock

import grpc
import pytest
import trustme
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from mirach import AsyncClient, Client, ServiceError, Tls
from mirach_kernels.backend import DeviceFull
from mirach_node.serving.fronts import Fronts
from mirach_node.serving.meters import Meters
from mirach_node.serving.node import Node
from mirach_node.serving.server import Listener, Server
from mirach_node.serving.starting import Phase, require_ready
from mirach_protocol.errors import InvalidInput
from mirach_protocol.wire.channels import watch_health
from mirach_protocol.wire.replies import decode_reply, decode_results
from mirach_protocol.wire.requests import encode_request
from mirach_protocol.wire.schema import SERVICE, raw
from tests.services.process import HOST, free_ports, is_listening, wait_until
from tests.serving.cluster import REQUEST, Held, StatedFeed, small_index

DATA, PARSED = encode_request(REQUEST)


def is_healthy(cluster, server, name=""):
    status = HealthStub(cluster.channel(server)).Check(HealthCheckRequest(service=name)).status
    return status == HealthCheckResponse.SERVING


def hurried_refusal(client):
    with pytest.raises(ServiceError) as refusal:
        client.search(REQUEST, timeout_s=0.9)
    return str(refusal.value)


def test_a_starting_node_is_live_but_not_ready(cluster):
    server = cluster.node(small_index(), opened=False)
    client = cluster.client(server)
    assert [is_healthy(cluster, server, name) for name in ("liveness", "", SERVICE)] == [True, False, False]
    assert client.stats().problem.startswith("starting")
    wait_until(lambda: "UNAVAILABLE: starting" in hurried_refusal(client))
    patient = cluster.methods(server).Search.future(DATA)
    time.sleep(0.1)
    server.node.open()
    assert decode_reply(patient.result(), PARSED).ids == [3, 2, 1]
    wait_until(lambda: is_healthy(cluster, server))


def test_a_fed_node_follows_its_feed_and_never_applies(cluster):
    feed = StatedFeed(4.0)
    client = cluster.client(server := cluster.node(small_index(), feed))
    assert 4 <= client.search(REQUEST).staleness_s < 9
    assert client.search(REQUEST | {"paths": {"a": {}}}).to_dict()["staleness_s"] >= 4
    assert (client.stats().staleness_s, client.stats().now_s) == (4, pytest.approx(time.time(), abs=5))
    with pytest.raises(ServiceError, match="FAILED_PRECONDITION: this node is fed by Kafka"):
        client.apply([{"id": 1, "deleted": True}])
    wait_until(lambda: client.search(REQUEST) and client._streams._idle)
    feed.text = "61 s stale"
    for call in (
        client.search,
        lambda request: client.explain(1, request),
        lambda one: client.search_many([one]),
    ):
        with pytest.raises(ServiceError, match="UNAVAILABLE: 61 s stale"):
            call(REQUEST)
    assert (client.stats().ready, client.stats().problem) == (False, "61 s stale")
    wait_until(lambda: not is_healthy(cluster, server))
    assert is_healthy(cluster, server, "liveness")
    feed.text = None
    wait_until(lambda: is_healthy(cluster, server))


def test_a_full_device_refuses_an_update_and_a_failed_write_ends_readiness(cluster, monkeypatch):
    index, ad = small_index(), {"id": 7, "targeting": "true", "embedding": [1, 1]}
    client = cluster.client(cluster.node(index))
    with monkeypatch.context() as patch, pytest.raises(ServiceError, match="RESOURCE_EXHAUSTED: no room"):
        patch.setattr(index.shard._backend, "reserve", Mock(side_effect=DeviceFull("no room")))
        client.apply([ad])
    assert client.search(REQUEST).ids == [3, 2, 1]
    monkeypatch.setattr(index.shard._contents, "apply", Mock(side_effect=IndexError))
    with pytest.raises(ServiceError, match="INTERNAL"):
        client.apply([ad])
    with pytest.raises(ServiceError, match="UNAVAILABLE: a write failed halfway"):
        client.search(REQUEST)
    assert not client.stats().ready


def test_apply_is_off_unless_asked_for(cluster):
    client = cluster.client(cluster.node(small_index(), apply=False))
    with pytest.raises(ServiceError, match="--allow-apply"):
        client.apply([{"id": 1, "deleted": True}])
    assert len(client) == 3


def test_a_drain_finishes_what_it_has_begun_and_ends_idle_streams(cluster):
    held = Held(small_index())
    server = cluster.node(held.index)
    channel, search = cluster.channel(server), cluster.methods(server).Search
    watch, outgoing = watch_health(channel), [SimpleQueue(), SimpleQueue()]
    busy, idle = (
        channel.stream_stream(f"/{SERVICE}/SearchStream")(iter(each.get, None)) for each in outgoing
    )
    outgoing[0].put(raw.SearchBatch(requests=[DATA]).SerializeToString())
    calls = [search.future(DATA) for _ in range(5)]
    wait_until(lambda: sum(held.sizes) + server.meters._queued() == 6)
    with ThreadPoolExecutor() as pool:
        drained = pool.submit(server.drain)
        assert idle.code() is grpc.StatusCode.CANCELLED
        held.release()
        drained.result(10)
    replies = [*(call.result() for call in calls), *decode_results(next(busy))]
    assert [decode_reply(reply, PARSED).ids for reply in replies] == [[3, 2, 1]] * 6
    with pytest.raises(grpc.RpcError, match="CANCELLED"):
        list(watch)
    for each in outgoing:
        each.put(None)


def test_a_taken_port_and_an_absent_server_are_reported(cluster):
    with pytest.raises(InvalidInput, match=r"cannot listen on 127\.0\.0\.1:\d+: .*in use"):
        cluster.node(small_index(), port=cluster.node(small_index()).port)
    with (
        Client(f"{HOST}:{free_ports(1)[0]}") as client,
        pytest.raises(ServiceError, match=r"UNAVAILABLE.*refused"),
    ):
        client.search(REQUEST, timeout_s=2)
    for address in ("", "http://localhost:7400", "localhost:0", "localhost:70000", "::1"):
        with pytest.raises(ValueError, match="expected HOST:PORT"):
            Client(address)


def test_new_clients_wait_for_a_server_that_is_starting(cluster):
    (port,) = free_ports(1)

    async def delete():
        async with AsyncClient(f"{HOST}:{port}") as client:
            return await client.apply([{"id": 9, "deleted": True}])

    with Client(f"{HOST}:{port}") as client, ThreadPoolExecutor() as pool:
        reply, report = pool.submit(client.search, REQUEST), pool.submit(asyncio.run, delete())
        time.sleep(0.2)
        cluster.node(small_index(), port=port)
        assert (reply.result().ids, report.result().applied) == ([3, 2, 1], 1)


def test_a_port_is_claimed_before_any_front_listens_on_it():
    (port,) = free_ports(1)

    def fronts(host):
        return Fronts(Node(small_index().shard, Meters()), Meters(), Listener(host, port), count=0)

    for rival in (HOST, "localhost"):
        with fronts(HOST), pytest.raises(InvalidInput, match=f"cannot listen on {rival}:{port}: .*in use"):
            fronts(rival)


def certified(folder, authority, trusted, name="localhost"):
    folder.mkdir(exist_ok=True)
    tls, certificate = (
        Tls(folder / "ca.pem", folder / "cert.pem", folder / "key.pem"),
        authority.issue_cert(name),
    )
    trusted.cert_pem.write_to_path(tls.ca)
    certificate.cert_chain_pems[0].write_to_path(tls.cert)
    certificate.private_key_pem.write_to_path(tls.key)
    for file in (tls.ca, tls.cert, tls.key):  # as Windows saves them
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    return tls


def answers(server, tls, host="localhost"):
    try:
        with Client(f"{host}:{server.port}", tls) as client:
            return client.search(REQUEST).ids == [3, 2, 1]
    except ServiceError:
        return False


def test_tls_and_mutual_tls(cluster, tmp_path):
    ours, other = trustme.CA(), trustme.CA()
    own, stranger = certified(tmp_path / "a", ours, ours), certified(tmp_path / "b", other, ours)
    plain = cluster.node(small_index(), tls=Tls(None, own.cert, own.key))
    assert answers(plain, Tls(own.ca))
    assert not any([answers(plain, None), answers(plain, Tls()), answers(plain, Tls(own.ca), HOST)])
    mutual = cluster.node(small_index(), tls=own)
    assert [answers(mutual, tls) for tls in (own, Tls(own.ca), stranger)] == [True, False, False]
    router = cluster.router([f"localhost:{mutual.port}"], tls=own)
    assert wait_until(lambda: answers(router, None))


def test_certificates_rotate_without_a_restart(cluster, tmp_path):
    old, new = trustme.CA(), trustme.CA()
    server = cluster.node(small_index(), tls=(served := certified(tmp_path / "server", old, old)))
    served.key.write_text("half written")
    assert answers(server, certified(tmp_path / "client", old, old))
    certified(tmp_path / "server", new, new)
    assert answers(server, certified(tmp_path / "client", new, new))


def test_a_router_reconnects_with_its_renewed_certificate(cluster, tmp_path):
    old, new = trustme.CA(), trustme.CA()
    node = cluster.node(small_index(), tls=(tls := certified(tmp_path, old, old)))
    router = cluster.router([f"localhost:{node.port}"], tls=tls)
    assert wait_until(lambda: answers(router, None))
    node.drain()
    cluster.node(small_index(), tls=certified(tmp_path, new, new), port=node.port)
    assert wait_until(lambda: answers(router, None))


def test_unusable_tls_files_are_named(tmp_path):
    one, two = (certified(tmp_path / name, trustme.CA(), trustme.CA()) for name in "ab")
    for tls, cause in (
        (Tls(None, one.cert, two.key), "are not a PEM certificate and its unencrypted key"),
        (Tls(one.key, one.cert, one.key), "key.pem is not a usable PEM certificate"),
        (Tls(None, one.cert), "go together"),
        (Tls(one.ca), "needs a certificate"),
    ):
        with pytest.raises(InvalidInput, match=cause):
            tls.for_server()


def test_a_search_is_refused_if_its_feed_withdraws_while_it_waits(cluster):
    held, feed = Held(small_index()), StatedFeed(0.1)
    call = cluster.methods(cluster.node(held.index, feed)).Search.future(encode_request(REQUEST)[0])
    cluster.callback(held.release)
    wait_until(lambda: held.sizes)
    feed.text = "being filled"  # from here on, its shard takes old rows
    held.release()
    assert (call.code(), call.details()) == (grpc.StatusCode.UNAVAILABLE, "being filled")


@pytest.mark.parametrize("fronts", [0, 1])
def test_a_patient_caller_waits_for_a_first_catch_up_whatever_holds_it_up(cluster, fronts):
    feed = StatedFeed(0.1, "topic campaigns.log does not exist")
    feed.has_been_ready = False
    node = Node(small_index().shard, meters := Meters(), feed=feed)
    node.open()
    listener = Listener(HOST, free_ports(1)[0], drain_delay_s=0)
    with (
        Fronts(node, meters, listener, fronts) if fronts else Server(node, meters, listener),
        Client(f"{HOST}:{listener.port}") as client,
        ThreadPoolExecutor(1) as pool,
    ):
        wait_until(lambda: is_listening(listener.port), 120)
        wait_until(lambda: feed.text in hurried_refusal(client))
        patient = pool.submit(client.search, REQUEST, timeout_s=60)
        time.sleep(0.1)
        feed.text = "catching up with the index log: 13 offsets to go"
        time.sleep(0.1)
        feed.text, feed.has_been_ready = None, True
        assert patient.result().ids == [3, 2, 1]


def test_nobody_waits_for_ever_for_a_first_catch_up(monkeypatch):
    monkeypatch.setattr("mirach_node.serving.starting._CATCHING_UP_S", 0.05)
    with pytest.raises(ServiceError, match="no indexer"):
        require_ready(lambda: "no indexer", lambda: Phase.CATCHING_UP, math.inf)


def test_a_node_whose_search_hangs_turns_unready_and_then_gives_up(cluster, monkeypatch):
    held = Held(small_index())
    call = cluster.methods(server := cluster.node(held.index)).Search.future(DATA)
    cluster.callback(held.release)
    wait_until(lambda: held.sizes and is_healthy(cluster, server))
    monkeypatch.setattr("mirach_node.serving.node._HUNG_S", 0)
    wait_until(lambda: not is_healthy(cluster, server))
    assert "a search has been running" in cluster.client(server).stats().problem
    assert not server.node.is_damaged()
    monkeypatch.setattr("mirach_node.serving.node._LOST_S", 0)
    assert server.node.is_damaged()
    held.release()
    assert decode_reply(call.result(), PARSED).ids == [3, 2, 1]
    wait_until(lambda: is_healthy(cluster, server))
