"""Each call as a generator: it yields a `Call`, is sent the answer, and returns the result."""

from collections.abc import Callable, Generator, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

from mirach_protocol.errors import InvalidRequest
from mirach_protocol.records import require_many
from mirach_protocol.replies import ApplyReport, Explanation, Reply, ServerStats
from mirach_protocol.requests import parse_ad_id
from mirach_protocol.wire import replies
from mirach_protocol.wire.batches import in_batches, result_count
from mirach_protocol.wire.records import encode_record
from mirach_protocol.wire.requests import encode_request
from mirach_protocol.wire.schema import MAX_BATCH_REQUESTS, raw


class Call(NamedTuple):
    method: str
    data: bytes
    meanwhile: Callable[[], object] | None = None  # work that a client may do while it waits


Result = TypeVar("Result")
Exchange = Generator[Call, bytes, Result]
_RECORDS_PER_CALL = 2048


def search(request: Mapping[str, Any]) -> Exchange[Reply]:
    data, parsed = encode_request(request)
    return replies.decode_reply((yield Call("Search", data)), parsed)


def search_many(requests: Iterable[Mapping[str, Any]]) -> Exchange[list[Reply]]:
    answered: list[Reply] = []
    parsed = []
    refusal = None

    def messages() -> Iterable[bytes]:
        nonlocal refusal
        for request in requests:
            try:
                data, checked = encode_request(request)
            except InvalidRequest as error:
                refusal = error  # the server may yet refuse an earlier request
                return
            parsed.append(checked)
            yield data

    for batch in in_batches(messages(), MAX_BATCH_REQUESTS, result_count):
        data = yield Call("SearchMany", raw.SearchBatch(requests=batch).SerializeToString())
        for outcome in replies.decode_results(data):
            if isinstance(outcome, InvalidRequest):
                raise InvalidRequest(f"requests[{len(answered)}]: {outcome}")
            if isinstance(outcome, Exception):
                raise outcome
            answered.append(replies.decode_reply(outcome, parsed[len(answered)]))
    if refusal:
        raise InvalidRequest(f"requests[{len(answered)}]: {refusal}")
    return answered


def explain(ad_id: int | str, request: Mapping[str, Any]) -> Exchange[Explanation]:
    message = raw.ExplainRequest(ad_id=parse_ad_id(ad_id), request=encode_request(request)[0])
    return replies.decode_explanation((yield Call("Explain", message.SerializeToString())))


def apply(records: Iterable[Mapping[str, Any]]) -> Exchange[ApplyReport]:
    require_many(records, "apply")
    report, done = ApplyReport(), 0
    unsent: dict[int, str] = {}  # by position: why a stub went in the record's place
    failure = None

    def texts() -> Iterable[str]:
        nonlocal failure
        try:
            for position, record in enumerate(records):
                text, reason = encode_record(record)
                if reason:
                    unsent[position] = reason
                yield text
        except Exception as error:  # from the caller's iterable; what it gave before still counts
            failure = error

    def pack() -> tuple[bytes, int]:
        batch = next(batches, [])
        return raw.ApplyRequest(records_json=batch).SerializeToString(), len(batch)

    batches = in_batches(texts(), _RECORDS_PER_CALL)
    message, count = pack()
    while count:
        following = cache(pack)  # only one call is out at a time, so the records keep their order
        data = yield Call("Apply", message, meanwhile=following)
        replies.add_report(report, data, range(done, done + count))
        done += count
        message, count = following()
    if failure is not None:
        raise failure
    for rejection in report.rejected:
        rejection.reason = unsent.get(rejection.position, rejection.reason)
    return report


def stats() -> Exchange[ServerStats]:
    return replies.decode_stats((yield Call("Stats", b"")))
