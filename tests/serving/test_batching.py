"""Shared passes, deadlines and overload."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from grpc import StatusCode

from mirach import ServiceError
from mirach_node.serving.batcher import Batcher
from mirach_protocol.wire.replies import decode_reply, decode_results
from mirach_protocol.wire.requests import encode_request
from mirach_protocol.wire.schema import MAX_MESSAGE_BYTES, raw
from tests.services.process import wait_until
from tests.serving.cluster import REQUEST, Held, small_index

DATA, PARSED = encode_request(REQUEST)


@pytest.fixture
def held(cluster):
    """A node whose first pass is under way, and will not end until released."""
    held = Held(small_index())
    held.server = cluster.node(held.index, max_queued=8)
    cluster.callback(held.release)
    held.search, held.queued = cluster.methods(held.server).Search, held.server.meters._queued
    held.first = held.search.future(DATA)
    wait_until(lambda: held.sizes)
    return held


def test_a_lone_request_runs_at_once_on_its_callers_thread(monkeypatch):
    monkeypatch.setattr(time, "sleep", pytest.fail)
    batcher = Batcher(lambda items: [threading.current_thread()], 32, 8)
    for _ in range(3):
        assert batcher.run(["one"], time.monotonic() + 9).results == [threading.current_thread()]


def test_concurrent_requests_share_a_pass_and_bad_ones_fail_alone(held):
    bad = [b"\xff\xff", DATA + raw.SearchRequest(attributes_json='{"age": "x"}').SerializeToString()]
    calls = [held.search.future(data) for data in (DATA, bad[0], DATA, bad[1], DATA)]
    oversized = held.search.future(bytes(MAX_MESSAGE_BYTES + 1))
    assert (oversized.code(), "larger than max" in oversized.details()) == (
        StatusCode.RESOURCE_EXHAUSTED,
        True,
    )
    wait_until(lambda: held.queued() == 5)
    held.release()
    assert [decode_reply(call.result(), PARSED).ids for call in calls[::2]] == [[3, 2, 1]] * 3
    assert [call.code() for call in calls[1::2]] == [StatusCode.INVALID_ARGUMENT] * 2
    assert "not a valid mirach.v1.SearchRequest" in calls[1].details()
    assert "attributes.age" in calls[3].details()
    assert held.sizes == [1, 3]


def test_expired_work_is_dropped(held):
    assert held.search.future(DATA, timeout=2).code() is StatusCode.DEADLINE_EXCEEDED
    assert held.queued() == 1
    time.sleep(0.5)  # the server's deadline is later by the call's time in transit
    held.release()
    held.search(DATA)
    assert held.sizes == [1, 1]


def with_paths(count, **options):
    return REQUEST | options | {"paths": {str(number): {} for number in range(count)}}


def test_a_batch_may_ask_for_as_much_as_one_request_and_the_client_splits_a_list(cluster):
    index, largest = small_index(), with_paths(64, k=16_384)
    server = cluster.node(index)
    batch = raw.SearchBatch(requests=[encode_request(largest)[0], DATA]).SerializeToString()
    call = cluster.methods(server).SearchMany.future(batch)
    assert call.code() is StatusCode.INVALID_ARGUMENT
    assert call.details() == "k adds up to 1,048,579; the limit is 1,048,576 a batch"
    requests = [REQUEST, largest, largest, *[with_paths(20)] * 3, REQUEST]
    assert cluster.client(server).search_many(requests) == index.search_many(requests)


def test_paths_fill_the_queue(held):
    wide = encode_request(with_paths(5))[0]
    waiting = held.search.future(wide)
    wait_until(lambda: held.queued() == 5)
    assert held.search.future(wide).code() is StatusCode.RESOURCE_EXHAUSTED
    held.release()
    assert waiting.code() is StatusCode.OK


def test_the_rest_of_an_expired_batch_is_dropped(cluster):
    held = Held(small_index())
    node = cluster.node(held.index).node
    requests, deadline = [encode_request(with_paths(16))[0]] * 8, time.monotonic() + 1.5
    threading.Timer(1.5, held.release).start()
    with pytest.raises(ServiceError, match="DEADLINE_EXCEEDED"):
        node.search(requests, deadline)
    assert held.sizes == [2]


def test_each_wave_beyond_the_queue_is_shed_alike(held):
    for _ in range(3):
        calls = [held.search.future(DATA) for _ in range(30)]
        wait_until(lambda calls=calls: sum(call.done() for call in calls) == 22)
        refusals = {(call.code(), call.details()) for call in calls if call.done()}
        assert refusals == {
            (StatusCode.RESOURCE_EXHAUSTED, "overloaded: the queue is at its limit of 8 requests")
        }
        held.release()
        assert sum(call.code() is StatusCode.OK for call in calls) == 8
        held.hold()
        held.sizes.clear()
        held.first = held.search.future(DATA)
        wait_until(lambda: held.sizes)


def test_a_request_that_would_be_late_is_refused_at_once(held):
    time.sleep(2)
    held.release()
    held.first.result()  # passes now seem to take two seconds
    held.hold()
    running = held.search.future(DATA, timeout=1.8)  # yet a lone request is always tried
    wait_until(lambda: len(held.sizes) == 2)
    late = held.search.future(DATA, timeout=1.8)
    assert (late.code(), "too long for the deadline" in late.details()) == (
        StatusCode.RESOURCE_EXHAUSTED,
        True,
    )
    running.cancel()


def test_a_fault_in_a_pass_fails_only_its_request_and_logs_no_attribute(cluster, caplog):
    index = small_index()
    answer = index.shard.answer

    def faulty(requests):
        for request in requests:
            if request.questions[0].path.k == 2:
                raise KeyError(request.questions[0].path.attributes["country"])
        return answer(requests)

    index.shard.answer = faulty
    broken = encode_request(REQUEST | {"k": 2, "attributes": {"country": "private"}})[0]
    batch = raw.SearchBatch(requests=[DATA, broken, DATA]).SerializeToString()
    first, second, third = decode_results(cluster.methods(cluster.node(index)).SearchMany(batch))
    assert decode_reply(first, PARSED).ids == decode_reply(third, PARSED).ids == [3, 2, 1]
    assert second.code is StatusCode.INTERNAL
    assert "KeyError" in caplog.text
    assert "private" not in f"{second}{[vars(record) for record in caplog.records]}"


def test_a_busy_client_moves_to_a_stream_and_keeps_its_deadlines(cluster):
    held = Held(small_index())
    held.release()
    client = cluster.client(cluster.node(held.index))
    cluster.callback(held.release)
    wait_until(lambda: client.search(REQUEST) and client._streams._idle)
    held.hold()
    with pytest.raises(ServiceError, match="DEADLINE_EXCEEDED"):
        client.search(REQUEST, timeout_s=0.05)
    held.release()
    assert client.search(REQUEST | {"k": 1}).ids == [3]  # and not the late answer


def test_many_threads_on_one_client_each_get_their_own_reply(cluster):
    client = cluster.client(cluster.node(small_index(range(1, 41))))
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(lambda at: client.search(REQUEST | {"k": 1 + at % 40}), range(1500))
        assert [len(reply.ids) for reply in replies] == [1 + at % 40 for at in range(1500)]
