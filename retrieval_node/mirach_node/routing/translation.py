"""A router's towers. Nodes get experts that name their model, and never a user."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from mirach_node.serving.batcher import Batcher
from mirach_node.towers import Towers
from mirach_protocol.errors import InvalidRequest
from mirach_protocol.replies import WithoutHistory
from mirach_protocol.requests import Experts, Request, without_history
from mirach_protocol.wire.failures import failure, status_of
from mirach_protocol.wire.requests import decode_request, put_experts, read
from mirach_protocol.wire.schema import MAX_BATCH_REQUESTS


class Translated(NamedTuple):
    data: bytes
    without_history: WithoutHistory | None = None


class Translator:
    def __init__(self, towers: Towers, max_queued: int) -> None:
        self.model, self._towers = towers.name, towers
        self._batcher = Batcher(self._pass, MAX_BATCH_REQUESTS, max_queued)

    def translate(self, requests: Sequence[bytes], deadline: float) -> list[Translated | Exception]:
        """Requests that wait together share one read and one run."""
        outcomes: list[Any] = list(map(Translated, requests))
        waiting: dict[int, tuple[Any, Request]] = {}
        for at, data in enumerate(requests):
            try:
                request = decode_request(message := read("SearchRequest", data), deadline)
                if message.HasField("user") or any(path.user for path in request.paths):
                    waiting[at] = message, request
            except InvalidRequest as error:
                outcomes[at] = error
        if waiting:
            job = self._batcher.run([request for _, request in waiting.values()], deadline, len(waiting))
            for (at, (message, request)), made in zip(waiting.items(), job.results, strict=True):
                if isinstance(made, Exception):  # as a status, so that another route is tried
                    outcomes[at] = failure(*status_of(made))
                else:
                    outcomes[at] = _translated(message, request, made)
        return outcomes

    def _pass(self, requests: list[Request]) -> list[list[Experts]]:
        experts = iter(self._towers.experts([path for request in requests for path in request.paths]))
        return [list(islice(experts, len(request.paths))) for request in requests]


def _translated(message: Any, request: Request, experts: list[Experts]) -> Translated:
    by_name = dict(zip(request.names, experts, strict=False))
    for part, own in [(message, experts[0]), *((each.value, by_name[each.key]) for each in message.paths)]:
        part.ClearField("user")
        part.ClearField("experts")
        if part is message or own is not experts[0]:
            put_experts(part.experts, own)
    return Translated(message.SerializeToString(), without_history(each.without_history for each in experts))
