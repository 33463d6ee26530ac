"""Everything that a shard stores, and how one batch of rows changes it."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mirach_kernels.tables import CONTROLS, Changes, Tables
from mirach_node.matching.expressions import Expressions
from mirach_node.matching.labels import LabelSets
from mirach_node.store.ads import Ads
from mirach_node.store.campaigns import Campaigns
from mirach_node.store.growth import Aside
from mirach_node.store.interner import Interner, number_keys
from mirach_node.store.rejections import Rejections
from mirach_node.store.state import State
from mirach_node.store.tombstones import Tombstones
from mirach_protocol.facts import NO_FACTS
from mirach_protocol.replies import Stats
from mirach_protocol.rows import AdRows, CampaignRows, Rows, VectorRows
from mirach_protocol.scalars import ABSENT
from mirach_protocol.spec import Spec
from mirach_protocol.versions import APPLIED, Verdict, judge

_NONE = np.empty(0, np.int64)
_Commit = Callable[[], None]
_R = TypeVar("_R", AdRows, CampaignRows)


class Judged(NamedTuple):
    """For each type, the verdict and the rows that won."""

    rows: Rows
    ads: tuple[Verdict, AdRows] | None
    campaigns: tuple[Verdict, CampaignRows] | None
    deliveries: Verdict | None
    vectors: VectorRows | None
    new_ads: int


class Contents:
    def __init__(self, spec: Spec, aside: Aside, clock: Callable[[], float] = time.time) -> None:
        self.ads, self.campaigns = Ads(spec.dim, aside), Campaigns(aside)
        self.expressions, self.labels = Expressions(aside), LabelSets(aside)
        self.advertisers = Interner(aside)
        self.advertisers.acquire(number_keys(np.array([ABSENT])))
        kinds = ("ad", "campaign", "delivery")
        self.tombstones = {kind: Tombstones(spec.delete_retention_s, clock, aside) for kind in kinds}
        self.rejections = Rejections()
        self._unused: list[tuple[Any, np.ndarray]] = []  # by what a commit replaced
        self._is_unpublished = True
        self.declare(spec)

    def declare(self, spec: Spec) -> None:
        self.expressions.terms.declare(spec.attributes)
        self.labels.terms.declare(spec.labels)

    def judge(self, rows: Rows) -> Judged:
        """Only reads, so searches go on. No other write may come between this and `apply`."""
        ads = _with_winners(rows.ads, self._judge_ads(rows.ads)) if rows.ads else None
        campaigns = (
            _with_winners(rows.campaigns, self._judge_campaigns(rows.campaigns)) if rows.campaigns else None
        )
        new_ads = np.count_nonzero(self.ads.find(ads[1].heads["id"]) < 0) if ads else 0
        deliveries = None
        if rows.deliveries is not None:
            deliveries = judge(rows.deliveries, self.tombstones["delivery"].versions(rows.deliveries["id"]))
        return Judged(rows, ads, campaigns, deliveries, rows.vectors, int(new_ads))

    def apply(self, judged: Judged) -> int:
        """Returns how many rows applied.

        Searches may run before and after the commits. All that they could notice happens in those, at once.
        """
        rows, outcomes, commits, changed = judged.rows, [], [], [_NONE]
        if rows.campaigns and judged.campaigns:
            commits.append(self._prepare_campaigns(rows.campaigns, *judged.campaigns))
            outcomes.append(judged.campaigns[0].outcomes)
        if rows.ads and judged.ads:
            commits.append(self._prepare_ads(rows.ads, *judged.ads))
            outcomes.append(judged.ads[0].outcomes)
            self.rejections.note(rows.ads.heads, outcomes[-1], rows.reasons or {})
            changed.append(rows.ads.heads["id"][outcomes[-1] == APPLIED])
        if rows.deliveries is not None and (verdict := judged.deliveries):
            chosen = np.concatenate([verdict.upserts, verdict.deletes])
            self._remember("delivery", rows.deliveries, verdict, chosen)
            changed.append(rows.deliveries["id"][chosen])
            outcomes.append(verdict.outcomes)
        for commit in commits:
            commit()
        if judged.vectors:
            self.ads.revise(judged.vectors)
        if len(self.tombstones["delivery"]):  # a delivery's version lasts as long as its ad
            ids = np.concatenate(changed)
            self.tombstones["delivery"].renew(ids, self.ads.find(ids) >= 0)
        while self._unused:
            index, items = self._unused.pop()
            index.release(items)
        return sum(int(np.count_nonzero(each == APPLIED)) for each in outcomes)

    def tables(self) -> Tables:
        columns, slots = self.ads.columns, self.ads.slots
        targeting, labels = self.expressions.terms.postings.pool, self.labels.terms.postings.pool
        return Tables(
            columns["vectors"],
            columns["scoring"],
            slots.ids,
            slots.expressions,
            columns["controls"],
            columns["flights"],
            slots.pages,
            slots.segments,
            self.campaigns.table,
            targeting.rows,
            targeting.words,
            labels.rows,
            labels.words,
            self.ads.page_count,
            self.campaigns.ids.handles,
            "controls" in self.ads.in_use,
        )

    def take_changes(self) -> Changes:
        slots, campaigns = (np.concatenate([_NONE, *part.touched]) for part in (self.ads, self.campaigns))
        self.ads.touched, self.campaigns.touched = [], []
        targeting, labels = (
            index.terms.postings.changed_chunks() for index in (self.expressions, self.labels)
        )
        is_first, self._is_unpublished = self._is_unpublished, False
        return Changes(slots, campaigns, targeting, labels, is_first)

    def stats(self, backend: str) -> Stats:
        ads, vector_bytes = self.ads, self.ads.nbytes("vectors", "scoring")
        parts: tuple[Any, ...] = (self.labels, self.advertisers, self.campaigns, *self.tombstones.values())
        return Stats(
            backend,
            len(ads),
            int(self.campaigns.status["exists"].sum()),
            len(self.expressions.programs),
            len(self.tombstones["ad"]) + len(self.tombstones["campaign"]),
            vector_bytes,
            self.expressions.nbytes,
            ads.nbytes("controls", "flights", "versions") + ads.id_bytes + sum(part.nbytes for part in parts),
        )

    def save(self) -> State:
        return {name: part.save() for name, part in self._parts().items()}

    def load(self, state: State) -> None:
        for name, part in self._parts().items():
            part.load(state[name])

    def _parts(self) -> dict[str, Any]:
        names = ("ads", "campaigns", "expressions", "labels", "advertisers", "rejections")
        tombstones = {f"{kind}_tombstones": part for kind, part in self.tombstones.items()}
        return {name: getattr(self, name) for name in names} | tombstones

    def _judge_ads(self, rows: AdRows) -> Verdict:
        slots, remembered = self.ads.find(rows.heads["id"]), self.tombstones["ad"].versions(rows.heads["id"])
        return judge(rows.heads, np.where(slots >= 0, self.ads.versions(slots), remembered))

    def _judge_campaigns(self, rows: CampaignRows) -> Verdict:
        ids = rows.heads["id"]
        handles, remembered = self.campaigns.find(ids), self.tombstones["campaign"].versions(ids)
        return judge(
            rows.heads, np.where(handles >= 0, self.campaigns.status["version"][handles], remembered)
        )

    def _prepare_ads(self, rows: AdRows, verdict: Verdict, new: AdRows) -> _Commit:
        ids = rows.heads["id"]
        controls, expressions = np.zeros(len(new), CONTROLS), _NONE
        if new:
            expressions = self.expressions.acquire(new.targeting)
            # Handle 0 stands for none, and its holds are not counted.
            if len(chosen := (new.labels.lengths > len(NO_FACTS)).nonzero()[0]):
                controls["labels"][chosen] = self.labels.acquire(new.labels.take(chosen))
            if len(chosen := (new.heads["campaign_id"] != ABSENT).nonzero()[0]):
                controls["campaign"][chosen] = self.campaigns.hold(new.heads["campaign_id"][chosen])
            if len(chosen := (new.heads["advertiser_id"] != ABSENT).nonzero()[0]):
                keys = number_keys(new.heads["advertiser_id"][chosen])
                controls["advertiser"][chosen] = self.advertisers.acquire(keys)[0]
            self.ads.reserve(expressions)
        stops = verdict.stops
        if len(stops):
            is_stored = self.ads.find(ids[stops]) >= 0
            self._remember("ad", rows.heads, verdict, stops[~is_stored])
            stops = stops[is_stored]
        self._remember("ad", rows.heads, verdict, verdict.deletes)

        def commit() -> None:
            if len(stops):
                self.ads.stop(self.ads.find(ids[stops]), verdict.versions[stops])
            self._remove_ads(ids[np.concatenate([verdict.upserts, verdict.deletes])])
            if new:
                self.ads.add(new, expressions, controls)

        return commit

    def _remove_ads(self, ids: np.ndarray) -> None:
        slots = self.ads.find(ids)
        ids, slots = ids[slots >= 0], slots[slots >= 0]
        if len(ids):
            controls, expressions = self.ads.columns["controls"][slots], self.ads.expressions(slots)
            self.ads.remove(ids)
            self._unused.append((self.expressions, expressions))
            holders = {"labels": self.labels, "campaign": self.campaigns.ids, "advertiser": self.advertisers}
            for name, holder in holders.items():
                if len(handles := controls[name][controls[name] != 0]):
                    self._unused.append((holder, handles))

    def _prepare_campaigns(self, rows: CampaignRows, verdict: Verdict, new: CampaignRows) -> _Commit:
        ids = rows.heads["id"]
        expressions, handles = self.expressions.acquire(new.targeting), self.campaigns.hold(new.heads["id"])
        found = self.campaigns.find(ids)
        stops = verdict.stops[found[verdict.stops] >= 0]
        self._remember("campaign", rows.heads, verdict, verdict.stops[found[verdict.stops] < 0])
        self._remember("campaign", rows.heads, verdict, verdict.deletes)
        replaced = found[np.concatenate([verdict.upserts, verdict.deletes])]
        replaced = replaced[replaced >= 0]

        def commit() -> None:
            self.campaigns.stop(found[stops], verdict.versions[stops])
            self._unused.append((self.expressions, self.campaigns.table["expression"][replaced]))
            self.campaigns.remove(replaced)
            self.campaigns.write(handles, new.heads, expressions)

        return commit

    def _remember(self, kind: str, heads: np.ndarray, verdict: Verdict, chosen: np.ndarray) -> None:
        if len(chosen):
            self.tombstones[kind].remember(heads["id"][chosen], verdict.versions[chosen])


def _with_winners(rows: _R, verdict: Verdict) -> tuple[Verdict, _R]:
    new = rows.take(verdict.upserts)
    new.heads["version"], new.heads["paused"] = (
        verdict.versions[verdict.upserts],
        verdict.paused[verdict.upserts],
    )
    return verdict, new
