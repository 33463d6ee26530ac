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
        """The same question again, with one check fewer each time. A check that it lacks needs no count."""
        path = question.path
        filtered = replace(question, path=replace(path, k=0, exclusions=()))
        targeted = replace(filtered, filters=())
        in_flight = replace(targeted, check_targeting=False)
        steps = {"active": replace(in_flight, check_flights=False), "in_flight": in_flight}
        if question.filters:
            steps["targeted"] = targeted
        if path.exclusions:
            steps["filtered"] = filtered
        if path.floor > 0:
            steps["above_floor"] = counting(question, (-inf, -inf, 0))
        found = dict(zip(steps, self.rank(list(steps.values())), strict=True))
        unexcluded = found.get("filtered", ranking)
        return Funnel(
            stored=len(self.contents.ads),
            active=found["active"].eligible,
            in_flight=found["in_flight"].eligible,
            targeted=found.get("targeted", unexcluded).eligible,
            filtered=unexcluded.eligible,
            eligible=ranking.eligible,
            above_floor=found["above_floor"].counted if path.floor > 0 else ranking.eligible,
            returned=len(ranking.best),
        )


def counting(question: Question, bar: tuple[float, float, int]) -> Question:
    """Asks how many eligible ads reach the floor and beat a score, relevance and id."""
    return replace(question, path=replace(question.path, k=0, max_per_advertiser=None), count_above=bar)
