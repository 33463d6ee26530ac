"""Held-out clicks through the engine, for the experts and their peers. Settings were tuned on validation."""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from benchmarks.model.ranker import Ranker
from benchmarks.model.truth import BANDS, next_click_chances
from benchmarks.report import Report
from mirach import Index
from mirach.demo.audience import simulate
from mirach.demo.ratings import read_ratings
from mirach_model.data.dataset import Dataset
from mirach_model.data.history import History
from mirach_model.data.logs import Logs
from mirach_model.evaluation.run import Evaluation, evaluate
from mirach_model.settings import Recipe, Settings
from mirach_model.training.objective import Objective
from mirach_model.training.processes import Team
from mirach_model.training.run import fit
from tests.services.movielens import movielens_wheel

FILMS = Recipe(split="last", repeats=False), Settings(interests=2, weight_decay=0.3)
INTERESTS = Recipe(history=24), Settings(dim=32, hidden=64, dropout=0.05, negatives=512, epochs=4, patience=1)
_RANKER_FLOPS, _RANKER_EPOCHS = 300, 8


def movielens(report: Report, smoke: bool, seeds: Sequence[int]) -> str:
    (recipe, settings), films = FILMS, read_ratings(Path(os.environ.get("MOVIELENS") or movielens_wheel()))
    if smoke:
        films = films._replace(ratings=[each for each in films.ratings if each[0] <= 30 and each[1] <= 300])
        settings = replace(settings, dim=8, hidden=8, epochs=1)
    logs = Logs(films.events(), films.films, films.profiles())
    data, history = Dataset(logs, recipe), History(logs, recipe)
    results, ranks, epochs, strict = [], [], [], []
    report.section(
        f"MovieLens-100K (GroupLens): last rating held out, all unseen films ranked; {_over(seeds)}"
    )
    whole_seconds = logs._replace(events=films.events() | {"time": [each[3] for each in films.ratings]})

    def without_ties(bundle: Path) -> None:
        found = evaluate(bundle, whole_seconds, _engine, dot_product=False).rankings[0]
        strict.append([found.recall_10, found.recall_100])

    for seed in seeds:
        result, towers = _trained(logs, data, replace(settings, seed=seed), peer=True, also=without_ties)
        losses = (ranker := Ranker(towers, data, _RANKER_FLOPS, seed)).fit(1 if smoke else _RANKER_EPOCHS)
        epochs.append(f"{np.argmin(losses) + 1} of {len(losses)}")
        results.append(result)
        ranks.append(ranker.ranks(history))
    (ours_10, ours_100), (dot_10, dot_100), _ = _table(report, results)
    ranker_10, ranker_100 = (np.mean(np.array(ranks) <= k) for k in (10, 100))
    figures = f"recall@10 {ranker_10:.3f}, @100 {ranker_100:.3f}; {ranker.flops_per_pair:,} FLOPs a pair"
    report.note("A ranker that reads each pair, in float", figures)
    report.note("  Its best epoch on validation", "; ".join(epochs))
    report.note(
        "Experts, blind to ratings in the held-out one's second",
        "recall@10 {:.3f}, @100 {:.3f}".format(*np.mean(strict, 0)),
    )
    report.at_least("Recall@10", 100 * ours_10, 21, "%")
    report.at_least("Recall@100", 100 * ours_100, 65, "%")
    report.at_least("Recall@10, of the dot product's", 100 * ours_10 / max(dot_10, 1e-9), 100, "%")
    report.at_least("Recall@100, of the dot product's", 100 * ours_100 / dot_100, 100, "%")
    report.at_least("Recall@100, of the ranker's", 100 * ours_100 / ranker_100, 98, "%")
    _fidelity(report, results)
    gain = ours_100 / dot_100 - 1
    return f"MovieLens recall@10 {ours_10:.3f}, @100 {ours_100:.3f} ({gain:+.1%} on a dot product)"


def several_interests(report: Report, smoke: bool, seeds: Sequence[int]) -> str:
    sizes = (1000, 10, 100, 10_000) if smoke else (100_000, 500, 10_000, 2_200_000)
    (recipe, settings), results, chances = INTERESTS, [], []
    report.section(
        f"Synthetic: {sizes[0]:,} ads, users with 2 to 5 interests, newest clicks held out; {_over(seeds)}"
    )
    for seed in seeds:
        log = simulate(*sizes, seed)
        logs, own = Logs(log.clicks(), log.ads, log.profiles), replace(settings, seed=seed)
        data, own = Dataset(logs, recipe), replace(own, epochs=1) if smoke else own
        result, towers = _trained(logs, data, own, peer=True)
        results.append(result)
        chances.append(next_click_chances(towers, data, log))
    (ours_10, ours_100), (dot_10, dot_100), _ = _table(report, results)
    report.note("Recall@10, above the dot product's", f"{ours_10 / max(dot_10, 1e-9) - 1:.1%}")
    report.at_least("Recall@100, above the dot product's", 100 * (ours_100 / dot_100 - 1), 20, "%")
    _fidelity(report, results)
    ratios = (
        f"{name} {ours / true:.2f}"
        for name, ours, true in zip(BANDS, *np.sum(chances, 0), strict=True)
        if true
    )
    report.note("p over the true chance, by rank", "; ".join(ratios))
    return f"{ours_100 / dot_100 - 1:+.0%} recall@100 on synthetic interests"


def click_rates(report: Report, smoke: bool, seeds: Sequence[int]) -> str:
    sizes = (200, 10, 100, 5000) if smoke else (5000, 50, 2000, 300_000)
    recipe, results = replace(INTERESTS[0], validation_share=0.1, test_share=0.1), []
    report.section(f"Synthetic, with impressions: {sizes[0]:,} ads, {sizes[3]:,} impressions; {_over(seeds)}")
    for seed in seeds:
        log = simulate(*sizes, seed)
        logs, settings = (
            Logs(log.events, log.ads, log.profiles),
            replace(INTERESTS[1], seed=seed, epochs=1 if smoke else 8),
        )
        results.append(_trained(logs, Dataset(logs, recipe), settings, peer=False)[0])
    _table(report, results)
    return f"predicted clicks within {_fidelity(report, results):.1%}"


def _trained(
    logs: Logs, data: Dataset, settings: Settings, peer: bool, also: Callable[[Path], None] = lambda _: None
) -> tuple[Evaluation, Objective]:
    """The dot product is the same network, trained alike, with its experts merged into one vector."""
    with tempfile.TemporaryDirectory() as scratch:
        ours, dot, team = Path(scratch) / "experts", Path(scratch) / "dot", Team(torch.device("cpu"))
        towers = fit(data, settings, ours, team, "experts")
        also(ours)
        if peer:
            fit(data, replace(settings, gated=False), dot, team, "dot")
        return evaluate(ours, logs, _engine, against=[dot] * peer, dot_product=False), towers


def _engine(dim: int) -> Index:
    return Index(dim, backend="cpu", threads=1)


def _table(report: Report, results: list[Evaluation]) -> list[list[float]]:
    """Each contender's mean recall at 10 and 100."""
    means = []
    for runs in zip(*(result.rankings for result in results), strict=True):
        recalls = np.array([[run.recall_10, run.recall_100] for run in runs])
        means.append(recalls.mean(0).tolist())
        title = {"exp": "Experts", "dot": "Dot product", "pop": "Popularity"}[runs[0].name[:3]]
        figures = "recall@10 {:.3f}, @100 {:.3f}".format(*means[-1])
        figures += (
            f", NDCG@10 {np.mean([run.ndcg_10 for run in runs]):.3f}; {runs[0].flops_per_pair:,} FLOPs a pair"
        )
        report.note(title, figures)
        if len(runs) > 1:
            report.note("  By seed", "; ".join("{:.3f}, {:.3f}".format(*each) for each in recalls))
    return means


def _fidelity(report: Report, results: list[Evaluation]) -> float:
    report.at_least(
        "INT8 keeps, of the float top 100",
        100 * float(np.mean([each.int8_kept for each in results])),
        99,
        "%",
    )
    miss, error = np.mean(
        [[abs(each.calibration.ratio - 1), each.calibration.error] for each in results], axis=0
    )
    where = "on impressions" if results[0].has_impressions else "in the top 100"
    report.at_most(
        f"Predicted clicks {where} miss by (sampling error {error:.0%})",
        100 * miss,
        max(10, round(100 * error)),
        "%",
    )
    uses = [use for each in results for use in each.expert_use.values()]
    report.note(
        f"Least and most used of {len(results[0].expert_use)} experts", f"{min(uses):.0%} and {max(uses):.0%}"
    )
    return float(miss)


def _over(seeds: Sequence[int]) -> str:
    return f"seed {seeds[0]}" if len(seeds) == 1 else f"means over {len(seeds)} seeds"
