"""One resident set of ads: rows go in, while any number of threads search it."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from mirach_kernels.backend import Backend
from mirach_node.search.explainer import explain
from mirach_node.search.questions import Asked, Checker, Question
from mirach_node.search.searcher import Searcher, counting
from mirach_node.search.users import require_fit, sign, with_experts
from mirach_node.store.contents import Contents, Judged
from mirach_node.store.gate import Gate
from mirach_node.store.interrupts import uninterrupted
from mirach_node.store.state import flatten, unflatten
from mirach_node.towers import Towers
from mirach_protocol.replies import Explanation, KnownAd, Reply, Stats
from mirach_protocol.requests import Request
from mirach_protocol.rows import Rows, VectorRows
from mirach_protocol.scalars import ABSENT
from mirach_protocol.spec import Spec

# A pass takes memory for each request in it, and keeps a waiting writer out. A path counts as a request.
REQUESTS_PER_PASS = 32


class ShardDamaged(RuntimeError):
    """A write failed halfway. Half an expression would match too many users, so nothing more is answered."""


class Shard:
    def __init__(self, spec: Spec, backend: Backend) -> None:
        self.spec, self._backend = spec, backend
        self.model: str | None = None  # that made the ads' vectors
        self.towers: Towers | None = None  # that model's, where users are answered without a router
        own = weakref.proxy(self)  # a cycle would keep the ads of a model that has been swapped out
        self._writer, self._gate = threading.Lock(), Gate(lambda: own._publish())
        self._contents = Contents(spec, self._gate.aside)
        self._checker, self._searcher = Checker(spec), Searcher(self._contents, backend)
        self._failure: BaseException | None = None
        self._publish()

    def __len__(self) -> int:
        with self._gate:
            return len(self._contents.ads)

    def run_towers(self, towers: Towers) -> None:
        """Before it serves, where its ads come from that model."""
        self.model, self.towers = towers.name, towers

    def declare(self, spec: Spec) -> None:
        """Moves to a spec that has more attributes or labels."""
        with self._writer, self._gate.writing():
            self._contents.declare(spec)
            self.spec, self._checker = spec, Checker(spec)

    def apply(self, rows: Rows, revise: Callable[[Judged], VectorRows | None] | None = None) -> int:
        """Returns how many rows were neither stale nor rejected.

        A search sees all of them or none. Searches wait meanwhile, so keep a batch to a few thousand.
        `revise` learns which rows count, and gives the vectors that follow from them.
        """
        with self._writer:
            self._check_whole()
            judged = self._contents.judge(rows)
            if revise:
                judged = judged._replace(vectors=revise(judged))
            if judged.new_ads:
                self._backend.reserve(judged.new_ads)
            with uninterrupted(), self._gate.writing():
                try:
                    return self._contents.apply(judged)
                except BaseException as error:
                    self._failure = error
                    raise

    def check(self, request: Request) -> Asked:
        """Raises InvalidRequest. What it returns fails a batch only if the model is swapped meanwhile."""
        asked = self._checker.check(request)
        require_fit(asked, self.model, self.spec.dim, self.towers is not None)
        return asked

    def answer(self, requests: Sequence[Asked]) -> list[Reply]:
        replies = []
        for together in _passes(requests) if len(requests) != 1 else [requests]:
            together = self._completed(together)
            with self._gate:
                self._check_whole()
                answered = self._searcher.answer(together)
            if self.model:
                for reply, request in zip(answered, together, strict=True):
                    sign(reply, request, self.model)
            replies += answered
        return replies

    def explain(self, ad_id: int, request: Asked) -> Explanation:
        (request,) = self._completed([request])
        with self._gate:
            self._check_whole()
            by_path = [explain(self._searcher, ad_id, question) for question in request.questions]
        explanation = replace(by_path[0], paths=dict(zip(request.names, by_path, strict=False)))
        if self.model:
            sign(explanation, request, self.model)
        return explanation

    def count_ahead(self, question: Question, score: float, relevance: float, ad_id: int) -> int:
        """How many eligible ads reach the floor and would rank above such an ad."""
        (asked,) = self._completed([Asked([counting(question, (score, relevance, ad_id))], [])])
        with self._gate:
            self._check_whole()
            return self._searcher.rank(asked.questions)[0].counted

    def locate(self, ad_ids: Sequence[int]) -> list[KnownAd]:
        """Those of the ads whose next record belongs here."""
        ids = np.array(ad_ids, np.int64)
        with self._writer:
            contents = self._contents
            stored, versions = contents.ads.find(ids) >= 0, contents.tombstones["ad"].versions(ids)
            known = stored | (versions != ABSENT) | (contents.tombstones["delivery"].versions(ids) != ABSENT)
            ads = map(KnownAd, ad_ids, stored.tolist(), np.where(stored, ABSENT, versions).tolist())
            return [
                ad
                for ad, is_known in zip(ads, known, strict=True)
                if is_known or ad.id in contents.rejections
            ]

    def stats(self) -> Stats:
        with self._gate:
            return self._contents.stats(self._backend.name)

    @contextmanager
    def snapshot(self) -> Iterator[dict[str, np.ndarray]]:
        """The contents as arrays of bytes, valid inside the block. Writers wait, and searches go on."""
        with self._writer:
            self._check_whole()
            yield flatten(self._contents.save())

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """Takes over a snapshot's arrays, which must be whole and of this `dim`. {} empties the shard."""
        with self._writer:
            contents = Contents(self.spec, self._gate.aside)
            if arrays:
                contents.load(unflatten(arrays))
            with self._gate.writing():
                self._contents, self._searcher = contents, Searcher(contents, self._backend)
                self._failure = None

    def _completed(self, requests: Sequence[Asked]) -> Sequence[Asked]:
        """Called outside the gate, so that no write waits for the feature store."""
        if self.towers:
            requests = with_experts(requests, self.towers)
        for request in requests:  # a front, or the shard of an earlier model, may have checked it
            require_fit(request, self.model, self.spec.dim, has_towers=False)
        return requests

    def _check_whole(self) -> None:
        if self._failure is not None:
            raise ShardDamaged(f"an update failed halfway ({self._failure!r}); load the index again")

    def _publish(self) -> None:
        self._backend.update(self._contents.tables(), self._contents.take_changes())


def _passes(requests: Sequence[Asked]) -> Iterator[Sequence[Asked]]:
    first = paths = 0
    for end, request in enumerate(requests, 1):
        paths += len(request.questions)
        if paths >= REQUESTS_PER_PASS or end == len(requests):
            yield requests[first:end]
            first, paths = end, 0
