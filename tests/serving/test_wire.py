"""The API as other languages see it: the .proto, proto3 JSON, reflection, streams, and damaged messages."""

import json
import random
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
from google.protobuf import json_format

from mirach import Index
from mirach_protocol.wire import schema
from mirach_protocol.wire.replies import decode_reply, decode_results
from mirach_protocol.wire.requests import encode_request
from mirach_protocol.wire.schema import SERVICE, public, raw
from tests.oracle import ATTRIBUTES, LABELS, World
from tests.services.grpcurl import grpcurl
from tests.services.process import required
from tests.serving.cluster import REQUEST, small_index

DATA, PARSED = encode_request(REQUEST)


def test_the_descriptor_matches_the_proto(tmp_path):
    folder, compiled = Path(schema.__file__).parent, tmp_path / "retrieval.binpb"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={compiled}"]
    subprocess.run([*protoc, "mirach/v1/retrieval.proto"], cwd=folder, check=True)
    assert compiled.read_bytes() == (folder / compiled.name).read_bytes(), "schema.py says how to update it"


def test_a_requests_json_is_its_proto3_json(cluster):
    world, index = World(5), Index(7, ATTRIBUTES, LABELS)
    index.apply(world.records(400))
    search = cluster.methods(cluster.node(index)).Search
    for _ in range(60):
        request = world.request() | {"now": "2027-03-02T16:06:40+01:00", "funnel": True}
        request["attributes"]["n"] = str(2**63 - 1)
        message = json_format.Parse(json.dumps(request), public.SearchRequest())
        data, expected = search(message.SerializeToString()), index.search(request)
        assert decode_reply(data, encode_request(request)[1]) == expected
        assert list(public.SearchReply.FromString(data).scores) == expected.scores


def test_an_embedding_may_be_base64_and_a_bad_one_still_stops_its_ad(cluster):
    index = Index(2, ATTRIBUTES)
    apply = cluster.methods(cluster.node(index)).Apply

    def applied(**fields):
        text = json.dumps({"id": 1, "targeting": "true"} | fields)
        data = apply(public.ApplyRequest(records_json=[text]).SerializeToString())
        return public.ApplyReport.FromString(data).applied, index.search(REQUEST).eligible

    good = "AACAPwAAAAA="  # 1.0 and 0.0
    assert applied(embedding_base64=good, embedding=[1, 0]) == (0, 0)
    for bad in ("AACAPwAA", "AACAPw==", "not base64", 7, None):
        assert applied(embedding_base64=good) == (1, 1)
        assert applied(embedding_base64=bad, paused=True) == (0, 0)


def test_grpcurl(cluster):
    address = cluster.node(small_index()).address

    def call(method, data):
        return grpcurl(address, f"{SERVICE}/{method}", data=data)

    with required():
        assert SERVICE in grpcurl(address, "list").stdout.split()
    ad = {"id": str(2**63 - 1), "advertiser_id": 7, "targeting": "true", "embedding": [1, 0]}
    report = json.loads(call("Apply", {"records": [ad, ad | {"id": 2**53 + 1}]}).stdout)
    assert (report["applied"], report["rejected"][0]["position"]) == (
        "1",
        "1",
    )  # a double would round that id
    reply = json.loads(call("Search", REQUEST | {"details": True}).stdout)
    assert (reply["ids"], reply["advertiser_ids"]) == ([ad["id"], "3", "2"], ["7", "-1", "-1"])
    assert json.loads(call("Explain", {"ad_id": 1, "request": REQUEST}).stdout)["reason"] == "outranked"
    assert call("SearchStream", json.dumps({"requests": [REQUEST]}) * 2).stdout.count('"eligible": "4"') == 2
    assert "did you mean 'country'" in call("Search", REQUEST | {"attributes": {"contry": "US"}}).stderr
    assert "SERVING" in grpcurl(address, "grpc.health.v1.Health/Check", data={"service": "liveness"}).stdout


def exclusion(body):
    return DATA + bytes([8 << 3 | 2, len(body)]) + body


def test_arrays_may_come_unpacked_or_in_pieces(cluster):
    search = cluster.methods(cluster.node(small_index())).Search
    one, three = ((number).to_bytes(8, "little") for number in (1, 3))
    for body in (b"\x09" + one + b"\x09" + three, b"\x0a\x08" + one + b"\x0a\x08" + three):
        assert decode_reply(search(exclusion(body)), PARSED).ids == [2]


def request_with(**fields):
    return public.SearchRequest(
        k=1, **{"experts": {"count": 1, "flat_values": [1, 0]}} | fields
    ).SerializeToString()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "k is required"),
        (DATA + b"\xf8\x07\x01", "field 127 is unknown"),
        (exclusion(b"\x22\x00"), "a nested field is unknown"),
        (exclusion(b"\x0a\x03abc"), "exclude.ads: its bytes are not"),
        (request_with(experts={"flat_values": [1, 0]}), "experts.count: 0 does not divide"),
        (request_with(experts={"count": 1, "flat_values": [1, 0], "values": [[1, 0]]}), "not both"),
        (request_with(attributes={"age": 1}, attributes_json="{}"), "not both"),
        (request_with(attributes={"age": 2.0**60}), "attributes.age: expected a 64-bit integer"),
        (request_with(attributes_json="{"), "attributes_json: not JSON"),
        (request_with(attributes_json="[" * 100_000), "attributes_json: not JSON"),
        (request_with(attributes_json="[1]"), "attributes: expected object"),
        (request_with(max_per_advertiser=0), "max_per_advertiser: expected 1 or more"),
        (request_with(now={"seconds": 2**62}), "outside the years"),
        (request_with(paths={"a": {"paths": {"b": {}}}}), "unknown field 'paths'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_requests_name_their_cause(cluster, data, cause):
    call = cluster.methods(cluster.node(small_index())).Search.future(data)
    assert (call.code(), cause in call.details()) == (grpc.StatusCode.INVALID_ARGUMENT, True), call.details()


def test_damaged_messages_are_answered_or_refused(cluster):
    world, index, chance = World(6), Index(7, ATTRIBUTES, LABELS), random.Random(6)
    index.apply(world.records(100))
    router = cluster.router([node := cluster.node(index)], [cluster.node(Index(7, ATTRIBUTES, LABELS))])
    for server in (node, router):
        methods = cluster.methods(server)
        for _ in range(40):
            request = world.request(paths=False) | {"now": None, "experts": {"values": [world.vector()]}}
            request["attributes"].pop("n", None)
            spellings = (
                encode_request(request)[0],
                json_format.ParseDict(request, public.SearchRequest()).SerializeToString(),
            )
            damaged = [bytearray(chance.choice(spellings)) for _ in range(32)]
            for data in damaged:
                at = chance.randrange(len(data))
                data[at : at + chance.choice([0, 1, 1, 1, 9])] = chance.randbytes(chance.choice([0, 1, 1, 1]))
            batch = raw.SearchBatch(requests=map(bytes, damaged)).SerializeToString()
            outcomes = decode_results(methods.SearchMany(batch))
            assert [each for each in outcomes if not isinstance(each, bytes | ValueError)] == []
            for name in ("Explain", "CountAhead", "SearchMany"):
                code = getattr(methods, name).future(bytes(damaged[0])).code()
                assert code in (grpc.StatusCode.OK, grpc.StatusCode.INVALID_ARGUMENT)


def test_a_stream_outlives_bad_and_late_requests(cluster):
    stream = cluster.channel(cluster.node(small_index())).stream_stream(f"/{SERVICE}/SearchStream")
    batches = [
        raw.SearchBatch(requests=[b"\xff", DATA]),
        raw.SearchBatch(requests=[DATA], timeout_s=1e-9),
        raw.SearchBatch(requests=[DATA] * 32),
        raw.SearchBatch(requests=[DATA] * 33),
    ]
    call = stream(batch.SerializeToString() for batch in batches)
    (bad, good), (late,), full = (decode_results(next(call)) for _ in range(3))
    assert (type(bad).__name__, late.code, full) == (
        "InvalidRequest",
        grpc.StatusCode.DEADLINE_EXCEEDED,
        [good] * 32,
    )
    with pytest.raises(grpc.RpcError, match="33 requests; the limit is 32"):
        next(call)
