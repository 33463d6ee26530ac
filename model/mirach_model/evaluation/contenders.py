"""What is compared. Each gives ads their vectors and biases, and requests their experts."""

from typing import Protocol

import numpy as np
import torch

from mirach_model.bundle import Model
from mirach_model.data.delivery import Timeline
from mirach_model.data.history import History
from mirach_model.evaluation.requests import experts_at
from mirach_model.towers.gate import Experts
from mirach_protocol.errors import InvalidInput

_ADS_A_PASS = 16_384


class Contender(Protocol):
    bids: np.ndarray | None  # if ads are ranked by eCPM

    def ads_at(self, ads: np.ndarray, times_us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Vectors and biases, for places in the history's catalogue."""

    def experts(self, rows: np.ndarray) -> Experts: ...


class Towers:
    """With impressions, p is a click rate, but a held-out click also needed its ad to be shown.

    So each ad bids in proportion to how often it had been shown, and eCPM is the chance of both.
    """

    def __init__(self, model: Model, history: History, exposures: np.ndarray) -> None:
        self._model, self._history = model, history
        ids, features = history.catalogue.keys, history.ad_features[1:]
        if lacking := set(model.description.context) - set(history.delivery.names):
            raise InvalidInput(
                f"{model.name} reads the context {min(lacking)!r}, which these logs do not give"
            )
        self._columns = [history.delivery.names.index(name) for name in model.description.context]
        for ad, each in zip(ids, features, strict=True):
            try:
                model.check_features(each)
            except InvalidInput as error:
                raise InvalidInput(f"ad {ad}: {error}") from None
        parts = [slice(start, start + _ADS_A_PASS) for start in range(0, len(ids), _ADS_A_PASS)]
        self._content = np.vstack([model.read_ads(ids[part], features[part]) for part in parts])
        self.bids = exposures[1:] + 1 if history.has_impressions else None

    def ads_at(self, ads: np.ndarray, times_us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        contexts = self._history.delivery.at(self._history.catalogue.keys[ads], times_us)
        return self._model.encode_ads(self._content[ads], contexts[:, self._columns])

    def experts(self, rows: np.ndarray) -> Experts:
        return experts_at(self._model, self._history, rows)


class Popularity:
    """Clicks in the last `window_s`, and then clicks of all time."""

    bids: np.ndarray | None = None

    def __init__(self, history: History, window_s: int) -> None:
        events, self._ids, self._window_us = history.events, history.catalogue.keys, window_s * 10**6
        self._clicks = Timeline(events.ads[events.is_click], events.known_us[events.is_click])
        self._ever_us = int(events.times_us.min())

    def ads_at(self, ads: np.ndarray, times_us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = (times_us, times_us - self._window_us, np.full_like(times_us, self._ever_us))
        now, then, first = (self._clicks.before(self._ids[ads], each) for each in starts)
        biases = np.log1p(now - then + (now - first) / (now - first + 100))
        return np.zeros((len(ads), 1), np.float32), biases.astype(np.float32)

    def experts(self, rows: np.ndarray) -> Experts:
        return Experts(torch.zeros(len(rows), 1, 1), torch.zeros(len(rows), 1, 1), torch.zeros(len(rows), 1))
