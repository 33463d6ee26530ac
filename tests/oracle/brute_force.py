"""An index that keeps valid records in dicts and looks at every one."""

import math
import time
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from tests.oracle.language import parse

DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


class BruteForce:
    def __init__(self, attributes, labels=None):
        self.attributes, self.labels = tuple(attributes.items()), tuple((labels or {}).items())
        self.things, self.versions = {"ad": {}, "campaign": {}}, {}

    def __len__(self):
        return len(self.things["ad"])

    def apply(self, records):
        """Returns how many were not stale."""
        applied = 0
        for record in records:
            kind, number, version = record.get("type", "ad"), int(record["id"]), record.get("version")
            if version is not None:
                if version <= self.versions.get((kind, number), -1):
                    continue
                self.versions[kind, number] = version
            applied += 1
            self.things[kind].pop(number, None)
            if not record.get("deleted"):
                self.things[kind][number] = record
        return applied

    def search(self, request):
        """{"ids", "scores", "eligible"}, or {"paths": ...}."""
        if request.get("paths"):
            return {
                "paths": {name: self.search(merged(request, path)) for name, path in request["paths"].items()}
            }
        eligible = [number for number in self.things["ad"] if self.is_eligible(number, request)]
        ranked, taken = [], Counter()
        for score, _, number in self.ranking(eligible, request):
            advertiser = self.things["ad"][-number].get("advertiser_id")
            taken[advertiser] += 1
            if advertiser is None or taken[advertiser] <= request.get("max_per_advertiser", math.inf):
                ranked.append((-number, score))
        ranked = ranked[: request["k"]]
        return {
            "ids": [pair[0] for pair in ranked],
            "scores": [pair[1] for pair in ranked],
            "eligible": len(eligible),
        }

    def is_eligible(self, number, request):
        ad, exclude = self.things["ad"][number], request.get("exclude", {})
        owners = [ad] if "campaign_id" not in ad else [ad, self.things["campaign"].get(ad["campaign_id"])]
        labels = facts(ad.get("labels", {}), self.labels)
        return (
            all(owner is not None and self.serves(owner, request) for owner in owners)
            and parse(request.get("filter", "true"), self.labels)[0](labels)
            and number not in exclude.get("ads", ())
            and ad.get("campaign_id") not in exclude.get("campaigns", ())
            and ad.get("advertiser_id") not in exclude.get("advertisers", ())
        )

    def serves(self, thing, request):
        holds, names = parse(thing["targeting"], self.attributes)
        now = seconds(request.get("now", time.time()))
        return (
            not thing.get("paused")
            and thing.get("pacing", 1) > 0
            and seconds(thing.get("start", -math.inf)) <= now < seconds(thing.get("end", math.inf))
            and ("schedule" not in thing or on_schedule(thing["schedule"], now, request.get("time_zone")))
            and not names & set(request.get("withheld", ()))
            and holds(facts(request.get("attributes", {}), self.attributes))
        )

    def ranking(self, numbers, request):
        experts = request["experts"]
        values, keys = (
            np.array([*map(rounded, experts.get(part, experts["values"]))]) for part in ("values", "keys")
        )
        biases, scored = np.float32(experts.get("biases", 0)), []
        for number in numbers:
            ad = self.things["ad"][number]
            vector = rounded(ad["embedding"])
            logits = keys @ vector + biases
            gates = np.exp(logits - logits.max())
            relevance = float(gates @ (values @ vector) / gates.sum()) + float(np.float32(ad.get("bias", 0)))
            per_click = 1000 * ad.get("bid", 1) / (1 + math.exp(min(700, -relevance)))
            worth = {
                "cpm": ad.get("bid", 1),
                "cpc": per_click,
                "cpa": per_click * ad.get("conversion_rate", 0),
            }
            pacing = self.things["campaign"].get(ad.get("campaign_id"), {}).get("pacing", 1)
            ecpm = pacing * worth[ad.get("bid_type", "cpc")]
            if ecpm >= request.get("floor", 0):
                scored.append(
                    (relevance if request.get("rank_by") == "relevance" else ecpm, relevance, -number)
                )
        return sorted(scored, reverse=True)


def merged(request, path):
    result = {**request, **path, "paths": None}
    result["filter"] = f"({request.get('filter', 'true')}) and ({path.get('filter', 'true')})"
    result["floor"] = max(request.get("floor", 0), path.get("floor", 0))
    result["attributes"] = request.get("attributes", {}) | path.get("attributes", {})
    result["withheld"] = [*request.get("withheld", ()), *path.get("withheld", ())]
    result["exclude"] = {
        kind: [*request.get("exclude", {}).get(kind, ()), *path.get("exclude", {}).get(kind, ())]
        for kind in ("ads", "campaigns", "advertisers")
    }
    return result


def facts(given, types):
    convert = {name: {"string": str, "integer": int, "geo": dict}[kind] for name, kind in types}
    return {
        name: [*map(convert[name], held if isinstance(held, list) else [held])]
        for name, held in given.items()
    }


def rounded(vector):
    vector = np.float32(vector).astype(float)
    peak = np.abs(vector).max()
    return np.rint(vector * 127 / peak) * (peak / 127) if peak else vector


def seconds(moment):
    return datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment


def on_schedule(schedule, now, user_zone):
    zone = user_zone if schedule["time_zone"] == "user" else schedule["time_zone"]
    if zone is None:
        return False
    local = datetime.fromtimestamp(now, UTC).astimezone(ZoneInfo(zone))
    clock, today, yesterday = local.strftime("%H:%M"), DAYS[local.weekday()], DAYS[local.weekday() - 1]
    for window in schedule["windows"]:
        days, start, end = window.get("days", DAYS), window.get("start", "00:00"), window.get("end", "24:00")
        if today in days and start <= clock and (clock < end or end < start):
            return True
        if yesterday in days and clock < end < start:
            return True
    return False


def assert_same_reply(reply, expected):
    """Scores agree closely enough that the order must be equal, and exact ties go by the contract's rule."""
    if "paths" in expected:
        assert reply.paths.keys() == expected["paths"].keys()
        for name, path in expected["paths"].items():
            assert_same_reply(reply.paths[name], path)
        return
    assert reply.eligible == expected["eligible"]
    assert reply.ids == expected["ids"]
    assert reply.scores == pytest.approx(expected["scores"], rel=1e-7, abs=1e-9)
