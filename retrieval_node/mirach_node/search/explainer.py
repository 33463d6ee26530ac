"""Why one ad did or did not serve. Rules are read from the ad's own program, apart from the circuit."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from msgspec.structs import replace

from mirach_kernels import reference
from mirach_node.search.planner import plan, user_facts
from mirach_node.search.questions import Asked, Question
from mirach_node.search.searcher import Searcher, counting
from mirach_node.search.standing import state_standing
from mirach_protocol.facts import unpack_facts
from mirach_protocol.replies import ExpertShare, Explanation, Reason
from mirach_protocol.scalars import ABSENT, time_text
from mirach_protocol.schedules import CLOCK_PREFIX, minute_text
from mirach_protocol.targeting import program
from mirach_protocol.targeting.quoting import quoted

_Obstacle = tuple[Reason, str] | tuple[Reason, str, str, dict[str, list]]


def explain(searcher: Searcher, ad_id: int, question: Question) -> Explanation:
    contents = searcher.contents
    rejection, _ = contents.rejections.of(ad_id)
    slot = int(contents.ads.find(np.array([ad_id]))[0])
    if slot < 0 and rejection:
        return Explanation(
            ad_id, Reason.REJECTED, f"its record was rejected: {rejection}", rejection=rejection
        )
    if slot < 0:
        return Explanation(ad_id, Reason.UNKNOWN, "the index has no ad with this id")
    ad = _StoredAd(searcher, ad_id, slot, question)
    obstacle = next(ad.obstacles(), None)
    explanation = Explanation(ad_id, *(obstacle or (Reason.SERVED, "")), rejection=rejection)  # type: ignore[misc]
    ad.add_scores(explanation)
    if obstacle is None:
        ad.add_standing(explanation)
    return explanation


class _StoredAd:
    def __init__(self, searcher: Searcher, ad_id: int, slot: int, question: Question) -> None:
        self._searcher, self._contents, self._question = searcher, searcher.contents, question
        self._id, self._slot = ad_id, slot
        self._controls = self._contents.ads.columns["controls"][slot]
        self._campaign = self._contents.campaigns.table[self._controls["campaign"]]
        self._campaign_id = int(self._contents.campaigns.ids.numbers(self._controls["campaign"]))
        self._advertiser_id = int(self._contents.advertisers.numbers(self._controls["advertiser"]))

    def obstacles(self) -> Iterator[_Obstacle]:
        yield from self._status()
        owners = "its", f"campaign {self._campaign_id}'s"
        if self._controls["has_flight"]:
            yield from self._flight(owners[0], self._contents.ads.columns["flights"][self._slot])
        yield from self._flight(owners[1], self._campaign)
        expressions = self._contents.ads.expressions(np.array([self._slot]))[0], self._campaign["expression"]
        ads, campaigns = (program.clauses(self._contents.expressions.program(each)) for each in expressions)
        failures = [
            *islice(self._targeting(owners[0], ads), 1),
            *islice(self._targeting(owners[1], campaigns), 1),
        ]
        yield from sorted(failures, key=lambda failure: failure[0] is Reason.OUT_OF_SCHEDULE)
        labels = unpack_facts(self._contents.labels.facts(self._controls["labels"]))
        for clause in (clause for each in self._question.filters for clause in program.clauses(each)):
            if not program.holds(clause, labels):
                yield _failed(Reason.FILTERED, "the filter needs {}, and the ad has {}", clause, labels)
        for kind, own in (
            ("ad", self._id),
            ("campaign", self._campaign_id),
            ("advertiser", self._advertiser_id),
        ):
            if any(own in getattr(part, f"{kind}s") for part in self._question.path.exclusions):
                yield Reason.EXCLUDED, f"the request excludes {kind} {own}"

    def add_scores(self, explanation: Explanation) -> None:
        batch, _ = plan(self._contents, [self._question])
        scored = reference.score(self._contents.tables(), batch, batch.users[0], np.array([self._slot]))
        explanation.ecpm, explanation.relevance, gates, values = (each[0].tolist() for each in scored)
        explanation.score = (
            explanation.ecpm if self._question.path.rank_by == "ecpm" else explanation.relevance
        )
        explanation.experts = list(map(ExpertShare, gates, values))
        explanation.advertiser_id = None if self._advertiser_id == ABSENT else self._advertiser_id

    def add_standing(self, explanation: Explanation) -> None:
        path = self._question.path
        detailed = replace(self._question, path=replace(path, details=True, funnel=False))
        (reply,) = self._searcher.answer([Asked([detailed], [])])
        (alone,) = self._searcher.rank([self._question_for_this_ad()])
        if len(alone.best):
            # The backend's own figures, which may differ from the reference's in the last digit.
            explanation.score, explanation.relevance, *_ = alone.best[0].tolist()
        else:
            explanation.reason = Reason.BELOW_FLOOR
            explanation.message = f"its eCPM of {explanation.ecpm:.6g} is below the floor of {path.floor:.6g}"
        state_standing(explanation, path, reply, lambda: self._count_ahead(alone.best[0].tolist()))

    def _count_ahead(self, own: tuple) -> int:
        return self._searcher.rank([counting(self._question, own[:3])])[0].counted

    def _question_for_this_ad(self) -> Question:
        return replace(self._question, path=replace(self._question.path, k=1), only_slot=self._slot)

    def _status(self) -> Iterator[_Obstacle]:
        status = self._contents.campaigns.status[self._controls["campaign"]]
        rejection, has_stopped = self._contents.rejections.of(self._id)
        if has_stopped:
            yield Reason.REJECTED, f"a rejected record stopped it: {rejection}"
        if not self._contents.ads.is_serving(self._slot):
            yield Reason.PAUSED, "it is paused"
        if self._campaign_id != ABSENT and not status["exists"]:
            yield Reason.CAMPAIGN_MISSING, f"campaign {self._campaign_id} does not exist"
        if self._campaign["pacing"] == 0:
            yield (
                Reason.PAUSED,
                f"campaign {self._campaign_id} {'is paused' if status['paused'] else 'has a pacing of 0'}",
            )

    def _flight(self, owner: str, flight: np.void) -> Iterator[_Obstacle]:
        start_us, end_us, now_us = int(flight["start_us"]), int(flight["end_us"]), self._question.now_us
        if not start_us <= now_us < end_us:
            event = (
                f"starts at {time_text(start_us)}" if now_us < start_us else f"ended at {time_text(end_us)}"
            )
            yield Reason.OUT_OF_FLIGHT, f"{owner} flight {event}, and it is {time_text(now_us)}"

    def _targeting(self, owner: str, clauses: list[list]) -> Iterator[_Obstacle]:
        facts = unpack_facts(user_facts(self._contents, self._question))
        for clause in clauses:
            names = list(program.names_in(clause))
            if withheld := [name for name in names if name in self._question.withheld]:
                message = f"{owner} targeting uses {quoted(withheld[0])}, which the request withholds"
                yield Reason.TARGETING, message, program.item_text(clause), {}
            if program.holds(clause, facts):
                continue
            if not (names and names[0].startswith(CLOCK_PREFIX)):
                yield _failed(
                    Reason.TARGETING, owner + " targeting needs {}, and the user has {}", clause, facts
                )
            elif names[0] in facts:
                zone, local = names[0].removeprefix(CLOCK_PREFIX), minute_text(facts[names[0]][0])
                yield Reason.OUT_OF_SCHEDULE, f"{owner} schedule is off on {local} (time zone: {zone})"
            else:
                yield (
                    Reason.OUT_OF_SCHEDULE,
                    f"{owner} schedule is in the user's time zone, and the request has none",
                )


def _failed(reason: Reason, template: str, clause: list, facts: dict[str, list]) -> _Obstacle:
    text, values = program.item_text(clause), {name: facts.get(name, []) for name in program.names_in(clause)}
    held = "; ".join(_held(name, each) for name, each in list(values.items())[:8])
    return (
        reason,
        template.format(f"`{text}`", held) if values else template.partition(",")[0].format(f"`{text}`"),
        text,
        values,
    )


def _held(name: str, values: list[Any]) -> str:
    shown = [
        f"{value['lat']:g} {value['lon']:g}" if isinstance(value, dict) else quoted(str(value))
        for value in values[:8]
    ]
    return (
        f"{quoted(name)} = {', '.join(shown)}{', ...' * (len(values) > 8)}"
        if values
        else f"no {quoted(name)}"
    )
