"""Held-out clicks as requests: each asks, just before the click, for the best of all the ads."""

import numpy as np
import torch

from mirach_model.bundle import Model
from mirach_model.data.dataset import History, user_arrays
from mirach_model.data.features import backfill
from mirach_model.towers.gate import Experts

_MOST_EXCLUDED = 100_000  # the engine's limit


class Requests:
    """In order of time. If there are more than `most` clicks, they are evenly sampled."""

    def __init__(self, history: History, part: int, most: int) -> None:
        examples, events = history.examples, history.events
        self.history, self.rows = (
            history,
            evenly(examples.rows[examples.clicked & (examples.parts == part)], most),
        )
        self.ads, self.times_us = events.ads[self.rows], events.times_us[self.rows]
        self.excluded = [np.empty(0, np.int64)] * len(self.rows)
        if not history.recipe.repeats:
            engaged = np.flatnonzero(events.is_engagement & ~events.is_anonymous)
            engaged = engaged[np.argsort(events.owners[engaged], kind="stable")]
            bounds = events.owners[engaged].searchsorted(
                [events.owners[self.rows], events.owners[self.rows] + 1]
            )
            for at, (start, stop) in enumerate(bounds.T):
                own = engaged[start:stop]
                self.excluded[at] = events.ads[own[events.times_us[own] < self.times_us[at]]][
                    -_MOST_EXCLUDED:
                ]

    def __len__(self) -> int:
        return len(self.rows)


def experts_at(model: Model, history: History, rows: np.ndarray) -> Experts:
    """What the model would have made of the user at each of these events."""
    job = backfill(model.feature_configs, history.events, history.profiles, history.recipe, rows)
    return Experts(*map(torch.from_numpy, model.encode_arrays(user_arrays(model.user_inputs, job))))


def evenly(items: np.ndarray, most: int) -> np.ndarray:
    return items if len(items) <= most else items[np.linspace(0, len(items) - 1, most).astype(np.int64)]
