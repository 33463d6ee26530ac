"""What serialised requests weigh, and how many messages go in one call."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from google.protobuf.message import DecodeError

from mirach_protocol.errors import InvalidRequest
from mirach_protocol.limits import MAX_K, MAX_PATHS
from mirach_protocol.wire.schema import MAX_BATCH_REQUESTS, MAX_BATCH_RESULTS, raw

_BATCH_BYTES = 4 << 20
Text = TypeVar("Text", bytes, str)


def path_count(request: bytes) -> int:
    return min(len(_ks(request)), MAX_PATHS)


def result_count(request: bytes) -> int:
    """The sum of k over its paths."""
    return min(sum(k for k in _ks(request) if 0 < k <= MAX_K), MAX_BATCH_RESULTS)


def _ks(request: bytes) -> list[int]:
    """A request that is invalid is refused later, alone."""
    try:
        message = raw.SearchRequest.FromString(request)
    except DecodeError:
        return [0]
    if len(paths := message.paths) > MAX_PATHS:
        return [MAX_K] * MAX_PATHS  # repeated names may yet make it valid
    return [entry.value.k or message.k for entry in paths] if paths else [message.k]


def check_batch(requests: Sequence[bytes]) -> None:
    if len(requests) > MAX_BATCH_REQUESTS:
        raise InvalidRequest(f"{len(requests):,} requests; the limit is {MAX_BATCH_REQUESTS} a batch")
    if len(requests) > 1 and (results := sum(map(result_count, requests))) > MAX_BATCH_RESULTS:
        raise InvalidRequest(f"k adds up to {results:,}; the limit is {MAX_BATCH_RESULTS:,} a batch")


def in_batches(
    messages: Iterable[Text], most: int, results_of: Callable[[Text], int] = lambda _: 0
) -> Iterator[list[Text]]:
    """Batches that each fit in a call. A large message goes alone."""
    batch: list[Text] = []
    size = results = 0
    for message in messages:
        own = results_of(message)
        if batch and (
            len(batch) == most or size + len(message) > _BATCH_BYTES or results + own > MAX_BATCH_RESULTS
        ):
            yield batch
            batch, size, results = [], 0, 0
        batch.append(message)
        size, results = size + len(message), results + own
    if batch:
        yield batch
