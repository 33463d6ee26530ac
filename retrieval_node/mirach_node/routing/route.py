"""One generation of an index: its shards, and the model that its users go through."""

import contextlib
import math
import threading
import time
from collections.abc import Sequence
from typing import Any

import grpc
from grpc import StatusCode
from opentelemetry import metrics, trace

from mirach_node.routing.fanout import Answer, ask
from mirach_node.routing.layout import Layout
from mirach_node.routing.merge import for_shards, merge
from mirach_node.routing.settings import Shards
from mirach_node.routing.translation import Translated, Translator
from mirach_protocol.errors import InvalidInput, InvalidRequest
from mirach_protocol.replies import ServerStats, Stats
from mirach_protocol.requests import Request
from mirach_protocol.wire import replies
from mirach_protocol.wire.batches import in_batches
from mirach_protocol.wire.channels import Tls
from mirach_protocol.wire.failures import ServiceError
from mirach_protocol.wire.replies import Outcome
from mirach_protocol.wire.schema import MAX_BATCH_REQUESTS, raw

_RESOLVE_INTERVAL_S, _RESOLVE_AGAIN_S = 2.0, 0.5  # the second while a shard is missing
_LONGEST_READ_S, _PROBE_TIMEOUT_S, _SILENCE_S = 30.0, 1.0, 0.25
_PARTIAL_SHARE = 0.8  # of the time left, after which a request that allows it goes without a shard
_PASSED_ON = (StatusCode.RESOURCE_EXHAUSTED, StatusCode.DEADLINE_EXCEEDED)
_partial_replies = metrics.get_meter("mirach").create_counter(
    "mirach.router.partial", "{reply}", "Replies that lack a shard"
)


class Route:
    def __init__(self, name: str, shards: Shards, translator: Translator | None, tls: Tls | None) -> None:
        self.name, self.translator = name, translator
        self.model = translator.model if translator else None
        self.identity: tuple = name, shards, self.model
        self._layout = Layout(shards, tls, self.model)
        self.shards, self.ready_counts = self._layout.groups, self._layout.ready_counts
        self.has_caught_up = self.has_timed_out = self._was_whole = False
        self._closed, addresses = threading.Event(), self.addresses()
        if twice := {address for address in addresses if addresses.count(address) > 1}:
            self.close()
            raise InvalidInput(f"{min(twice)} is given for two shards")
        threading.Thread(target=self._keep_resolving, name="mirach-resolve", daemon=True).start()

    def addresses(self) -> list[str]:
        return [address for shard in self.shards for address in shard.current]

    def is_whole(self) -> bool:
        return all(self.ready_counts())

    def problem(self) -> str | None:
        """Ready once every shard has been, and then while any is: some requests allow a partial answer."""
        counts = self.ready_counts()
        down = [str(number) for number, count in enumerate(counts) if not count]
        self._was_whole |= not down
        if down and (len(down) == len(counts) or not self._was_whole):
            return f"no ready replica of shard {', '.join(down)}"
        return None

    def staleness_s(self) -> float:
        """Of the ready replica that is furthest behind. One without a feed is never behind."""
        ready = [replica for shard in self.shards for replica in shard.current.values() if replica.ready]
        try:
            return max(replica.stats(_PROBE_TIMEOUT_S).staleness_s or 0 for replica in ready)
        except (grpc.RpcError, ValueError):  # none is left, or its channel has just been closed
            return math.inf

    def answers(self) -> bool:
        """Whether every shard does at once. A frozen node keeps its connection, and looks healthy."""
        try:
            return bool(self.ask_all("Stats", b"", time.monotonic() + _SILENCE_S))
        except (ServiceError, ValueError):  # the second if a channel has just been closed
            return False

    def search(self, requests: Sequence[bytes], deadline: float) -> list[Outcome]:
        if self.translator is None:
            return self._search(requests, deadline)
        translated = self.translator.translate(requests, deadline)
        valid = [each.data for each in translated if isinstance(each, Translated)]
        batches = in_batches(valid, MAX_BATCH_REQUESTS)  # experts are far larger than the users that came
        answers = (answer for batch in batches for answer in self._search(batch, deadline))
        return [_noted(next(answers), each) if isinstance(each, Translated) else each for each in translated]

    def ask_all(self, method: str, data: bytes, deadline: float) -> list[bytes]:
        return _present(self._ask(method, data, deadline), allow_partial=False)

    def stats(self, deadline: float) -> ServerStats:
        now_s, parts, problems = time.time(), [], []
        for number, answer in enumerate(self._ask("Stats", b"", _leaving_time(deadline))):
            if isinstance(answer, bytes):
                parts.append(replies.decode_stats(answer))
            if problem := parts[-1].problem if isinstance(answer, bytes) else answer:
                problems.append(f"shard {number}: {problem}")
        totals: dict[str, Any] = {
            name: sum(getattr(part, name) for part in parts) for name in Stats.__struct_fields__[1:]
        }
        totals["campaigns"] = max((part.campaigns for part in parts), default=0)  # each shard has them all
        return ServerStats(
            backend=", ".join(sorted({part.backend for part in parts})),
            ready=not problems,
            problem="; ".join(problems) or None,
            staleness_s=max(
                (part.staleness_s for part in parts if part.staleness_s is not None), default=None
            ),
            now_s=now_s,
            model=self.model or next((part.model for part in parts), None),
            **totals,
        )

    def close(self) -> None:
        self._closed.set()
        for shard in self.shards:
            shard.close()

    def _search(self, requests: Sequence[bytes], deadline: float) -> list[Outcome]:
        if len(self._layout.positions) > 1:
            return self._merged(requests, deadline)
        outcomes, *others = self._search_shards(requests, deadline)
        if others:  # its answer came with the news that it is one shard of several
            return self._merged(requests, deadline)
        return [_from_shard(0, each) if isinstance(each, ServiceError) else each for each in outcomes]

    def _merged(self, requests: Sequence[bytes], deadline: float) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        valid: dict[int, tuple[bytes, Request]] = {}
        for position, data in enumerate(requests):
            try:
                valid[position] = for_shards(data)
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

    def _ask(self, method: str, data: bytes, deadline: float) -> list[Answer]:
        """By shard number."""
        answers = ask(self.shards, method, data, min(deadline, time.monotonic() + _LONGEST_READ_S))
        positions = self._layout.positions
        return [_not_given(len(positions)) if at is None else answers[at] for at in positions]

    def _keep_resolving(self) -> None:
        while not self._closed.wait(_RESOLVE_INTERVAL_S if self.is_whole() else _RESOLVE_AGAIN_S):
            for shard in self.shards:
                shard.resolve()
                for replica in shard.current.values():
                    if replica.healthy and (replica.misfit or not replica.is_identified):
                        with contextlib.suppress(grpc.RpcError, ValueError):
                            replica.identify(_PROBE_TIMEOUT_S)  # a node may swap its model as it runs
        for shard in self.shards:  # with any replica that was found while the route closed
            shard.close()


def _noted(outcome: Outcome, request: Translated) -> Outcome:
    if request.without_history and isinstance(outcome, bytes):  # messages merge when they are joined
        return outcome + raw.SearchReply(without_history=request.without_history).SerializeToString()
    return outcome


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
    return ServiceError(StatusCode.UNAVAILABLE, f"the nodes state {count} shards, and this one was not given")


def _from_shard(number: int, error: ServiceError) -> ServiceError:
    code = error.code if error.code in _PASSED_ON else StatusCode.UNAVAILABLE
    return ServiceError(code, f"shard {number}: {error.message}")
