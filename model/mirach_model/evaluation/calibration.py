"""Predicted clicks beside real ones."""

import msgspec
import numpy as np
import torch

from mirach_model.evaluation.contenders import Towers
from mirach_model.evaluation.ranking import Ranking
from mirach_model.evaluation.requests import Requests, evenly
from mirach_model.towers.gate import relevance

_BANDS = 10
_MOST_IMPRESSIONS = 200_000


class Band(msgspec.Struct):
    offers: float  # impressions, or else ads in a reply
    predicted: float
    clicks: float


class Calibration(msgspec.Struct):
    predicted: float
    clicks: float
    error: float  # two standard errors of `clicks`, as a share of it
    bands: list[Band]  # from the lowest predictions to the highest, with equal predicted clicks

    @property
    def ratio(self) -> float:
        return self.predicted / max(self.clicks, 1)


def on_impressions(towers: Towers, requests: Requests, part: int) -> Calibration:
    history = requests.history
    examples = history.examples.take(
        evenly(np.flatnonzero(history.examples.parts == part), _MOST_IMPRESSIONS)
    )
    ads = history.catalogue.keys.searchsorted(history.events.ads[examples.rows])
    vectors, biases = towers.ads_at(ads, history.events.times_us[examples.rows])
    logits = relevance(
        towers.experts(examples.rows), *(torch.from_numpy(each[:, None]) for each in (vectors, biases))
    )
    return _compared(logits[:, 0].sigmoid().numpy(), examples.clicked, examples.weights)


def on_replies(ranking: Ranking, requests: Requests) -> Calibration:
    """Without impressions: how often the next click should have been, and was, among the ads served."""
    served = zip(ranking.replies, requests.ads, strict=True)
    clicked = np.concatenate([np.array(reply.ids, np.int64) == ad for reply, ad in served])
    logits = torch.from_numpy(np.concatenate([reply.scores for reply in ranking.replies]))
    return _compared(logits.sigmoid().numpy(), clicked, np.ones(len(clicked)))


def _compared(chances: np.ndarray, clicked: np.ndarray, weights: np.ndarray) -> Calibration:
    order = np.argsort(chances)
    columns = np.array([weights, weights * chances, weights * clicked], np.float64)[:, order]
    _, predicted, clicks = columns.sum(1).tolist()
    bounds = columns[1].cumsum().searchsorted(np.linspace(0, predicted, _BANDS + 1)[1:-1])
    bands = [Band(*each.sum(1).tolist()) for each in np.split(columns, bounds, axis=1) if each.size]
    return Calibration(predicted, clicks, 2 * max(clicks, 1) ** -0.5, bands)
