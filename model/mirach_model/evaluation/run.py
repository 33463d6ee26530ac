"""From a bundle and logs to figures."""

import tempfile
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

import msgspec
import numpy as np

from mirach_protocol.extras import naming_extras

with naming_extras():
    import torch

from mirach_model.bundle import Model, load_model
from mirach_model.bundle.description import TEXT_ENCODER
from mirach_model.data.dataset import Dataset
from mirach_model.data.examples import TEST, TRAIN, VALIDATION
from mirach_model.data.features import GENERATED
from mirach_model.data.history import History
from mirach_model.data.logs import Logs
from mirach_model.evaluation import calibration
from mirach_model.evaluation.contenders import Popularity, Towers
from mirach_model.evaluation.ranking import K, OpenEngine, Ranking, rank
from mirach_model.evaluation.requests import Requests
from mirach_model.towers.gate import flops_per_pair, gates
from mirach_model.training.processes import joined
from mirach_model.training.run import Provenance, Say, fit
from mirach_protocol.errors import InvalidInput

FORMAT = 1
_POPULARITY_WINDOWS_S = {
    "all time": 10**10,
    "last 30 days": 30 * 86_400,
    "last 7 days": 7 * 86_400,
    "last day": 86_400,
}
_TUNING_REQUESTS = 300


class Quality(msgspec.Struct):
    name: str
    recall_10: float
    recall_100: float
    ndcg_10: float
    ndcg_100: float
    flops_per_pair: int
    vector_bytes: int
    recalls: list[float]  # at each k from 1


class Evaluation(msgspec.Struct):
    format: int
    requests: int
    ads: int
    split: str
    has_impressions: bool
    rankings: list[Quality]  # the model's first
    int8_kept: float  # of the float top 100
    calibration: calibration.Calibration
    expert_use: dict[str, float]  # each one's mean gate, on the ads that were clicked


def evaluate(
    folder: str | PathLike[str],
    logs: Logs,
    open_engine: OpenEngine,
    *,
    against: Sequence[str | PathLike[str]] = (),
    dot_product: bool = True,
    most_requests: int = 5000,
    validation: bool = False,
    say: Say = lambda _: None,
) -> Evaluation:
    """The logs are read and split as in training, so anything newer than those is held out too.

    `dot_product` trains that peer, with the model's own data and settings. `against` names other bundles.
    """
    model, others = load_model(folder), [load_model(each) for each in against]
    made, part = provenance(model), VALIDATION if validation else TEST
    history = History(logs, made.recipe, made.cuts_us)
    if not len(requests := Requests(history, part, most_requests)):
        raise InvalidInput(
            f"{history.events.table.name}: it has no clicks that were held out from {model.name}"
        )
    if made.has_impressions != history.has_impressions:
        had = "with" if made.has_impressions else "without"
        raise InvalidInput(f"{model.name} was trained on a log {had} impressions; give it one of that kind")
    cut = slice(part - 1, part)  # where these clicks start, unless the split is by user
    for other in others:
        theirs = provenance(other)
        if theirs.recipe.split != made.recipe.split or theirs.cuts_us[cut] > made.cuts_us[cut]:
            raise InvalidInput(
                f"{other.name} may have learnt from these clicks; make it the model to evaluate"
            )
    exposures = history.counts(history.examples.parts == TRAIN)

    say(f"Ranking {len(history.catalogue) - 1:,} ads for each of {len(requests):,} held-out clicks.")
    towers = Towers(model, history, exposures)
    ranking = rank(towers, requests, open_engine, floats=True)
    peers = {other.name: other for other in others}
    if dot_product:
        say("Training a dot product on the same data, to compare with.")
        peers["dot product"] = _dot_product(Path(folder), model, logs, say)
    rankings = [_quality(model.name, ranking, model)]
    for name, peer in peers.items():
        rankings.append(_quality(name, rank(Towers(peer, history, exposures), requests, open_engine), peer))
    window = _best_window(history, open_engine)
    popular = rank(Popularity(history, _POPULARITY_WINDOWS_S[window]), requests, open_engine)

    clicked, _ = towers.ads_at(history.catalogue.keys.searchsorted(requests.ads), requests.times_us)
    use = gates(towers.experts(requests.rows), torch.from_numpy(clicked[:, None])).mean((0, 2)).tolist()
    return Evaluation(
        FORMAT,
        len(requests),
        len(history.catalogue) - 1,
        made.recipe.split,
        history.has_impressions,
        [*rankings, _quality(f"popularity, {window}", popular, None)],
        float(np.mean(ranking.kept or 1)),
        calibration.on_impressions(towers, requests, part)
        if history.has_impressions
        else calibration.on_replies(ranking, requests),
        dict(zip(model.experts, use, strict=True)),
    )


def provenance(model: Model) -> Provenance:
    try:
        return msgspec.convert(model.description.training, Provenance)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{model.name} does not say how it was trained: {error}") from None


def _dot_product(folder: Path, model: Model, logs: Logs, say: Callable[[str], None]) -> Model:
    made = provenance(model)
    encoder = made.recipe.text_encoder and str((folder / TEXT_ENCODER).absolute())
    own = [config for config in model.feature_configs if not config.name.startswith(GENERATED)]
    recipe = msgspec.structs.replace(made.recipe, text_encoder=encoder)
    with joined() as team, tempfile.TemporaryDirectory() as scratch:
        try:
            data = Dataset(logs._replace(features=own), recipe, str(team.device), cuts_us=made.cuts_us)
        except InvalidInput as error:
            raise InvalidInput(f"cannot train the dot product (--no-dot-product skips it): {error}") from None
        fit(data, msgspec.structs.replace(made.settings, gated=False), Path(scratch) / "dot", team, say=say)
        peer = load_model(Path(scratch) / "dot")
        peer.prepare_ads()  # while its folder is still there
        return peer


def _best_window(history: History, open_engine: OpenEngine) -> str:
    if not len(requests := Requests(history, VALIDATION, _TUNING_REQUESTS)):
        return "all time"
    tried = _POPULARITY_WINDOWS_S
    return max(tried, key=lambda name: rank(Popularity(history, tried[name]), requests, open_engine).ndcg(K))


def _quality(name: str, ranking: Ranking, model: Model | None) -> Quality:
    cost = (flops_per_pair(len(model.experts), model.dim), model.dim) if model else (0, 0)
    scores = (ranking.recall(10), ranking.recall(K), ranking.ndcg(10), ranking.ndcg(K))
    return Quality(name, *scores, *cost, [ranking.recall(k) for k in range(1, K + 1)])
