"""An `Answerer` that asks every shard."""

import functools
import threading
import time
from collections.abc import Sequence
from typing import Any

from grpc import StatusCode
from msgspec.structs import replace
from opentelemetry import metrics, trace

from mirach_node.routing import standing, writes
from mirach_node.routing.fanout import Answer, ask
from mirach_node.routing.layout import Layout
from mirach_node.routing.merge import merge
from mirach_node.serving.meters import Meters
from mirach_protocol.errors import InvalidInput, InvalidRequest
from mirach_protocol.replies import ApplyReport, Explanation, KnownAd, Reason, ServerStats, Stats
from mirach_protocol.requests import Request, parse_ad_id
from mirach_protocol.wire import replies
from mirach_protocol.wire.channels import Tls
from mirach_protocol.wire.failures import ServiceError
from mirach_protocol.wire.replies import Outcome
from mirach_protocol.wire.requests import decode_request, read
from mirach_protocol.wire.schema import raw

_RESOLVE_INTERVAL_S = 2.0
_LONGEST_READ_S = 30.0
_PARTIAL_SHARE = 0.8  # of the time left, after which a request that allows it goes without a shard
_PASSED_ON = (StatusCode.RESOURCE_EXHAUSTED, StatusCode.DEADLINE_EXCEEDED)
_partial_replies = metrics.get_meter("mirach").create_counter(
    "mirach.router.partial", "{reply}", "Replies that lack a shard"
)


class Router:
    def __init__(
        self,
        shards: Sequence[Sequence[str]],
        tls: Tls | None,
        meters: Meters,
        max_in_flight: int,
        allow_apply: bool,
    ) -> None:
        self._layout = Layout(shards, tls)
        self._shards, self._ready_counts = self._layout.groups, self._layout.ready_counts
        self._max_in_flight, self._places = max_in_flight, threading.Semaphore(max_in_flight)
        self._writing = threading.Lock() if allow_apply else None
        self._was_whole, self._closed = False, threading.Event()
        addresses = [address for shard in self._shards for address in shard.current]
        if twice := {address for address in addresses if addresses.count(address) > 1}:
            self.close()
            raise InvalidInput(f"{min(twice)} is given for two shards")
        threading.Thread(target=self._keep_resolving, name="mirach-resolve", daemon=True).start()
        meters.gauge("mirach.ready", "", "1 if searches are answered", lambda: int(self.problem() is None))
        meters.gauge(
            "mirach.router.replicas", "{replica}", "Ready replicas of each shard", self._ready_counts, "shard"
        )

    def problem(self) -> str | None:
        """Ready once every shard has been, and then while any is: some requests allow a partial answer."""
        counts = self._ready_counts()
        down = [str(number) for number, count in enumerate(counts) if not count]
        self._was_whole |= not down
        if down and (len(down) == len(counts) or not self._was_whole):
            return f"no ready replica of shard {', '.join(down)}"
        return None

    def search(self, requests: Sequence[bytes], deadline: float) -> list[Outcome]:
        if not self._places.acquire(blocking=False):
            cause = f"the router is at its limit of {self._max_in_flight:,} calls"
            raise ServiceError(StatusCode.RESOURCE_EXHAUSTED, f"overloaded: {cause}")
        try:
            if len(self._layout.positions) > 1:
                return self._merged(requests, deadline)
            outcomes, *others = self._search_shards(requests, deadline)
            if others:  # its answer came with the news that it is one shard of several
                return self._merged(requests, deadline)
            return [_from_shard(0, each) if isinstance(each, ServiceError) else each for each in outcomes]
        finally:
            self._places.release()

    def explain(self, data: bytes, deadline: float) -> Explanation:
        message = read("ExplainRequest", data)
        ad_id = parse_ad_id(message.ad_id if message.HasField("ad_id") else None)
        message.request, request = _for_shards(message.request)
        found = map(replies.decode_explanation, self._ask_all("Explain", message, deadline))
        own = min(found, key=lambda explanation: explanation.reason is Reason.UNKNOWN)
        by_path = [own.paths[name] for name in request.names] or [own]
        if any(each.reason in standing.SCORED for each in by_path):
            detailed = replace(request, paths=[replace(path, details=True) for path in request.paths])
            parts = self._ask_all("Search", raw.SearchRequest.FromString(message.request), deadline)
            reply = replies.decode_reply(merge(parts, detailed, ()), detailed)
            for name, path, each in zip(request.names or [""], request.paths, by_path, strict=True):
                if each.reason in standing.SCORED:
                    rival = raw.CountAheadRequest(
                        request=message.request,
                        path=name,
                        ad_id=ad_id,
                        score=each.score,
                        relevance=each.relevance,
                    )
                    count = functools.partial(self._count_ahead, rival, deadline)
                    standing.restate(each, path, reply.paths.get(name, reply), count)
        return replace(by_path[0], paths=own.paths)

    def count_ahead(self, data: bytes, deadline: float) -> int:
        message = read("CountAheadRequest", data)
        message.request = _for_shards(message.request)[0]
        return self._count_ahead(message, deadline)

    def locate(self, ad_ids: list[int], deadline: float) -> list[KnownAd]:
        return [ad for known in writes.locate(self._shards, ad_ids, deadline) for ad in known]

    def stats(self, deadline: float) -> ServerStats:
        now_s, parts, problems = time.time(), [], []
        for number, answer in enumerate(self._ask("Stats", b"", _leaving_time(deadline))):
            if isinstance(answer, bytes):
                parts.append(replies.decode_stats(answer))
            if problem := parts[-1].problem if isinstance(answer, bytes) else answer:
                problems.append(f"shard {number}: {problem}")
        totals = {name: sum(getattr(part, name) for part in parts) for name in Stats.__struct_fields__[1:]}
        totals["campaigns"] = max((part.campaigns for part in parts), default=0)  # each shard has them all
        return ServerStats(
            backend=", ".join(sorted({part.backend for part in parts})),
            ready=not problems,
            problem="; ".join(problems) or None,
            staleness_s=max(
                (part.staleness_s for part in parts if part.staleness_s is not None), default=None
            ),
            now_s=now_s,
            **totals,
        )

    def apply(self, records: list[Any], deadline: float) -> ApplyReport:
        if self._writing is None:
            raise ServiceError(
                StatusCode.FAILED_PRECONDITION, "apply is off; start the router with --allow-apply"
            )
        with self._writing:  # so that replicas see one order
            return writes.apply(self._shards, records, deadline)

    def close(self) -> None:
        self._closed.set()
        for shard in self._shards:
            shard.close()

    def _merged(self, requests: Sequence[bytes], deadline: float) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        valid: dict[int, tuple[bytes, Request]] = {}
        for position, data in enumerate(requests):
            try:
                valid[position] = _for_shards(data)
            except InvalidRequest as error:
                outcomes[position] = error
        if valid:
            if any(request.allow_partial for _, request in valid.values()):
                deadline = _leaving_time(deadline)
            by_shard = self._search_shards([data for data, _ in valid.values()], deadline)
            for (position, (_, request)), *parts in zip(valid.items(), *by_shard, strict=True):
                outcomes[position] = _joined(parts, request)
        return [outcomes[position] for position in range(len(requests))]

    def _search_shards(self, requests: Sequence[bytes], deadline: float) -> list[list[Any]]:
        """Each shard's outcome for each request."""
        if len(requests) == 1:
            return [[answer] for answer in self._ask("Search", requests[0], deadline)]
        answers = self._ask("SearchMany", raw.SearchBatch(requests=requests).SerializeToString(), deadline)
        return [
            replies.decode_results(answer) if isinstance(answer, bytes) else [answer] * len(requests)
            for answer in answers
        ]

    def _count_ahead(self, message: Any, deadline: float) -> int:
        answers = self._ask_all("CountAhead", message, deadline)
        return sum(raw.CountAheadReply.FromString(answer).count for answer in answers)

    def _ask(self, method: str, data: bytes, deadline: float) -> list[Answer]:
        """By shard number."""
        answers = ask(self._shards, method, data, min(deadline, time.monotonic() + _LONGEST_READ_S))
        positions = self._layout.positions
        return [_not_given(len(positions)) if at is None else answers[at] for at in positions]

    def _ask_all(self, method: str, message: Any, deadline: float) -> list[bytes]:
        return _present(self._ask(method, message.SerializeToString(), deadline), allow_partial=False)

    def _keep_resolving(self) -> None:
        while not self._closed.wait(_RESOLVE_INTERVAL_S):
            for shard in self._shards:
                shard.resolve()


def _for_shards(data: bytes) -> tuple[bytes, Request]:
    """The request with one clock for all shards and the details that merging needs, and as it was asked."""
    message = read("SearchRequest", data)
    request = decode_request(message)
    message.details = True
    for entry in message.paths:
        entry.value.ClearField("details")
    if not message.HasField("now"):
        message.now.seconds, message.now.nanos = divmod(time.time_ns(), 10**9)
    return message.SerializeToString(), request


def _leaving_time(deadline: float) -> float:
    now = time.monotonic()
    return now + (deadline - now) * _PARTIAL_SHARE


def _joined(parts: Sequence[Answer], request: Request) -> Outcome:
    missing = [number for number, part in enumerate(parts) if not isinstance(part, bytes)]
    try:
        reply = merge(_present(parts, request.allow_partial), request, missing)
    except (InvalidRequest, ServiceError) as error:
        return error
    if missing:
        _partial_replies.add(1)
        trace.get_current_span().set_attribute("mirach.missing_shards", missing)
    return reply


def _present(answers: Sequence[Answer], allow_partial: bool) -> list[bytes]:
    present = [answer for answer in answers if isinstance(answer, bytes)]
    for answer in answers:
        if isinstance(answer, InvalidRequest):
            raise answer
    for number, answer in enumerate(answers):
        if isinstance(answer, ServiceError) and not (allow_partial and present):
            raise _from_shard(number, answer)
    return present


def _not_given(count: int) -> ServiceError:
    return ServiceError(StatusCode.UNAVAILABLE, f"the nodes state {count} shards, and no --shard is this one")


def _from_shard(number: int, error: ServiceError) -> ServiceError:
    code = error.code if error.code in _PASSED_ON else StatusCode.UNAVAILABLE
    return ServiceError(code, f"shard {number}: {error.message}")
