"""The contract in plain NumPy, one path at a time. Every other backend must agree with it."""

from collections import Counter

import numpy as np

from mirach_kernels import batch as ops
from mirach_kernels.batch import CANDIDATE, NO_PROGRAM, Batch, Ranking
from mirach_kernels.tables import DENSE, PAGE_SLOTS, SEGMENT_ITEMS, VECTOR_OFFSET, Changes, Tables


class ReferenceBackend:
    name = "reference"

    def reserve(self, ads: int) -> None:
        """The tables are read where they are."""

    def update(self, tables: Tables, changes: Changes) -> None:
        self._tables = tables

    def search(self, batch: Batch) -> list[Ranking]:
        failing = [run_program(self._tables, batch, program) for program in batch.programs]
        rankings = []
        for user in batch.users:
            for path in batch.paths[user["first_path"] : user["end_path"]]:
                slots = eligible_slots(self._tables, failing, user, path)
                rankings.append(rank(self._tables, batch, user, path, slots))
        return rankings


def eligible_slots(tables: Tables, failing: list[np.ndarray], user: np.void, path: np.void) -> np.ndarray:
    slots = np.flatnonzero(_bits(tables.pages["serving"][: tables.page_count]))
    expressions = tables.pages["segment"][slots // PAGE_SLOTS] * SEGMENT_ITEMS + tables.expressions[slots]
    controls, flights = tables.controls[slots], tables.flights[slots]
    campaigns = tables.campaigns[controls["campaign"]]

    passes = campaigns["pacing"] > 0
    if user["check_flights"]:
        passes &= _in_flight(campaigns, user["now_us"])
        passes &= _in_flight(flights, user["now_us"]) | (controls["has_flight"] == 0)
    for program, items in (
        (user["program"], expressions),
        (user["program"], campaigns["expression"]),
        (path["filter"], controls["labels"]),
        (path["excluded_ads"], slots),
        (path["excluded_campaigns"], controls["campaign"]),
        (path["excluded_advertisers"], controls["advertiser"]),
    ):
        if program != NO_PROGRAM:
            passes &= ~failing[program][items]
    return slots[passes]


def score(tables: Tables, batch: Batch, user: np.void, slots: np.ndarray) -> tuple[np.ndarray, ...]:
    """(eCPM, relevance, gates, values); the last two are [ads, experts]."""
    first, count, ads = user["first_expert"], user["experts"], tables.scoring[slots]
    rows = slice(2 * first, 2 * (first + count))
    # These sums stay below 2^24, so float32 holds them exactly.
    dots = (tables.vectors[slots].astype(np.float32) - VECTOR_OFFSET) @ batch.experts[rows].T.astype(
        np.float32
    )
    dots = dots * (batch.peaks[rows].astype(float) / 127) * (ads["peak"].astype(float) / 127)[:, None]
    values, logits = dots[:, :count], dots[:, count:] + batch.biases[first : first + count]

    gates = np.exp(logits - logits.max(axis=1, keepdims=True))
    gates /= gates.sum(axis=1, keepdims=True)
    relevance = (gates * values).sum(axis=1) + ads["bias"]
    p = 1 / (1 + np.exp(-relevance.clip(-700, 700)))
    pacing = tables.campaigns["pacing"][tables.controls["campaign"][slots]]
    ecpm = pacing * np.abs(ads["price"]) * np.where(np.signbit(ads["price"]), 1, p)
    return ecpm, relevance, gates, values


def rank(tables: Tables, batch: Batch, user: np.void, path: np.void, slots: np.ndarray) -> Ranking:
    ecpm, relevance, _, _ = score(tables, batch, user, slots)
    ads = np.empty(len(slots), CANDIDATE)
    ads["score"], ads["relevance"] = relevance if path["by_relevance"] else ecpm, relevance
    ads["id"], ads["advertiser"] = tables.ids[slots], tables.controls["advertiser"][slots]
    ads = ads[ecpm >= path["floor"]]
    ads = ads[np.lexsort((ads["id"], -ads["relevance"], -ads["score"]))]
    if path["counts"]:
        bar = (float(path["bar_score"]), float(path["bar_relevance"]), -int(path["bar_id"]))
        return Ranking(ads[:0], len(slots), sum((s, r, -id_) > bar for s, r, id_, _ in ads.tolist()))

    kept: list[int] = []
    taken: Counter[int] = Counter()
    for position, advertiser in enumerate(ads["advertiser"].tolist()):
        if len(kept) == path["k"]:
            break
        taken[advertiser] += 1
        if path["cap"] == 0 or advertiser == 0 or taken[advertiser] <= path["cap"]:
            kept.append(position)
    return Ranking(ads[kept], len(slots), 0)


def run_program(tables: Tables, batch: Batch, program: np.void) -> np.ndarray:
    on_labels = program["source"] == ops.LABELS
    rows = tables.label_rows if on_labels else tables.targeting_rows
    pool = tables.label_pool if on_labels else tables.targeting_pool
    empty = np.zeros(32 * program["words"], bool)
    x, gates = empty, [empty] * ops.GATES

    def members(items: np.ndarray) -> np.ndarray:
        return np.bincount(items, minlength=len(empty)) > 0

    for step in batch.steps[program["first_step"] : program["end_step"]].tolist():
        op, gate, at = step >> ops.OP_SHIFT, step >> ops.GATE_SHIFT & 0xFF, step & ops.ROW_MASK
        if op <= ops.ROUTE:
            start, count, room = rows[at].item()
            row = (
                _bits(pool[start : start + program["words"]])
                if room == DENSE
                else members(pool[start:][:count])
            )
        match op:
            case ops.OR:
                x = x | row
            case ops.FLIP:
                x = x ^ row
            case ops.ROUTE:
                gates[gate], x = gates[gate] | x & row, x & ~row
            case ops.PUT:
                gates[gate], x = gates[gate] | x, empty
            case ops.TAKE:
                x, gates[gate] = gates[gate], empty
            case ops.NOT:
                x = ~x
            case ops.LISTED:
                x = x | members(batch.listed[at + 1 :][: batch.listed[at]])
    return gates[0]


def _bits(words: np.ndarray) -> np.ndarray:
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), bitorder="little").view(bool)


def _in_flight(flights: np.ndarray, now_us: int) -> np.ndarray:
    return (flights["start_us"] <= now_us) & (now_us < flights["end_us"])
