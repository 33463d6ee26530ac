"""Closed-loop callers, which keep a server as busy as it can be, with requests encoded beforehand."""

import itertools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any

from mirach_protocol.wire.channels import open_channel, unary_methods
from mirach_protocol.wire.replies import decode_results
from mirach_protocol.wire.requests import encode_request
from mirach_protocol.wire.schema import SERVICE, raw


def with_struct(request: dict[str, Any]) -> bytes:
    """With `attributes` in place of `attributes_json`."""
    message = raw.SearchRequest.FromString(encode_request(request | {"attributes": None})[0])
    message.attributes.update(request["attributes"])
    return message.SerializeToString()


def unary_rate(
    address: str, requests: Sequence[bytes], duration_s: float, in_flight: int = 64, connections: int = 1
) -> float:
    with ExitStack() as channels:
        searches = itertools.cycle(
            [
                unary_methods(channels.enter_context(open_channel(address, None))).Search
                for _ in range(connections)
            ]
        )
        finished: SimpleQueue = SimpleQueue()
        messages, sent, start = itertools.cycle(requests), 0, time.perf_counter()
        while sent < in_flight or time.perf_counter() < start + duration_s:
            if sent >= in_flight:
                finished.get().result()
            next(searches).future(next(messages)).add_done_callback(finished.put)
            sent += 1
        for _ in range(in_flight):
            finished.get().result()
        return sent / (time.perf_counter() - start)


def stream_rate(
    address: str, requests: Sequence[bytes], duration_s: float, batch: int, streams: int
) -> float:
    batches = [
        raw.SearchBatch(requests=requests[at : at + batch]).SerializeToString()
        for at in range(0, len(requests), batch)
    ]
    with open_channel(address, None) as channel, ThreadPoolExecutor(streams) as pool:
        search, start = channel.stream_stream(f"/{SERVICE}/SearchStream"), time.perf_counter()

        def one_stream(_: int) -> int:
            outgoing: SimpleQueue = SimpleQueue()
            messages, answered = itertools.cycle(batches), 0
            outgoing.put(next(messages))
            for results in search(iter(outgoing.get, None)):
                outgoing.put(next(messages) if time.perf_counter() < start + duration_s else None)
                answered += sum(isinstance(outcome, bytes) for outcome in decode_results(results))
            return answered

        return sum(pool.map(one_stream, range(streams))) / (time.perf_counter() - start)
