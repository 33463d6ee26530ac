"""Held-out clicks as requests: each asks, just before the click, for the best of all the ads."""

import numpy as np
import torch

from mirach_model.bundle import Model
from mirach_model.data.dataset import user_arrays
from mirach_model.data.features import backfill
from mirach_model.data.history import History
from mirach_model.data.taken import taken_before
from mirach_model.towers.gate import Experts


class Requests:
    """In order of time. If there are more than `most` clicks, they are evenly sampled."""

    def __init__(self, history: History, part: int, most: int) -> None:
        examples, events = history.examples, history.events
        self.history = history
        self.rows = evenly(examples.rows[examples.clicked & (examples.parts == part)], most)
        self.ads, self.times_us = events.ads[self.rows], events.times_us[self.rows]
        self.excluded = [np.empty(0, np.int64)] * len(self.rows)
        if not history.recipe.repeats:
            self.excluded = taken_before(events, self.rows)

    def __len__(self) -> int:
        return len(self.rows)


def experts_at(model: Model, history: History, rows: np.ndarray) -> Experts:
    """What the model would have made of the user at each of these events."""
    job = backfill(model.feature_configs, history.events, history.profiles, history.recipe, rows)
    return Experts(*map(torch.from_numpy, model.encode_arrays(user_arrays(model.user_inputs, job))))


def evenly(items: np.ndarray, most: int) -> np.ndarray:
    return items if len(items) <= most else items[np.linspace(0, len(items) - 1, most).astype(np.int64)]
