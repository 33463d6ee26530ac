"""Answers questions from one view of the contents. The caller keeps writers out meanwhile."""

from collections.abc import Sequence
from math import inf

from msgspec.structs import replace

from mirach_kernels.backend import Backend
from mirach_kernels.batch import Ranking
from mirach_node.search.planner import plan
from mirach_node.search.questions import Asked, Question
from mirach_node.store.contents import Contents
from mirach_protocol.replies import Funnel, Reply
from mirach_protocol.scalars import ABSENT


class Searcher:
    def __init__(self, contents: Contents, backend: Backend) -> None:
        self.contents, self._backend = contents, backend

    def answer(self, requests: Sequence[Asked]) -> list[Reply]:
        questions = [question for request in requests for question in request.questions]
        replies = map(self._reply, questions, self.rank(questions))
        return [
            Reply([], [], 0, paths=dict(zip(request.names, replies, strict=False)))
            if request.names
            else next(replies)
            for request in requests
        ]

    def rank(self, questions: Sequence[Question]) -> list[Ranking]:
        batch, order = plan(self.contents, questions)
        rankings = self._backend.search(batch)
        return (
            rankings if len(order) == 1 else [pair[1] for pair in sorted(zip(order, rankings, strict=True))]
        )

    def _reply(self, question: Question, ranking: Ranking) -> Reply:
        best = ranking.best
        reply = Reply(best["id"].tolist(), best["score"].tolist(), ranking.eligible)
        if question.path.details:
            reply.relevance = best["relevance"].tolist()
            advertisers = self.contents.advertisers.numbers(best["advertiser"]).tolist()
            reply.advertiser_ids = [
                None if advertiser == ABSENT else advertiser for advertiser in advertisers
            ]
        if question.path.funnel:
            reply.funnel = self._funnel(question, ranking)
        return reply

    def _funnel(self, question: Question, ranking: Ranking) -> Funnel:
        """The same question again, with one check fewer each time."""
        filtered = replace(question, path=replace(question.path, k=0, exclusions=()))
        targeted = replace(filtered, filters=())
        in_flight = replace(targeted, check_targeting=False)
        active = replace(in_flight, check_flights=False)
        floored = [counting(question, (-inf, -inf, 0))] if question.path.floor > 0 else []
        steps = self.rank([active, in_flight, targeted, filtered, *floored])
        counts = [step.eligible for step in (*steps[:4], ranking)]
        counts += steps[4].counted if floored else ranking.eligible, len(ranking.best)
        return Funnel(len(self.contents.ads), *counts)


def counting(question: Question, bar: tuple[float, float, int]) -> Question:
    """Asks how many eligible ads reach the floor and beat a score, relevance and id."""
    return replace(question, path=replace(question.path, k=0, max_per_advertiser=None), count_above=bar)
