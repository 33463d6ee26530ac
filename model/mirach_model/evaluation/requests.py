"""Held-out clicks as requests: each asks, just before the click, for the best of all the ads."""

import numpy as np
import torch

from mirach_model.bundle import Model
from mirach_model.data.dataset import user_arrays
from mirach_model.data.delivery import Timeline
from mirach_model.data.events import Events
from mirach_model.data.features import backfill
from mirach_model.data.history import History
from mirach_model.towers.gate import Experts

_MOST_EXCLUDED = 100_000  # the engine's limit


class Requests:
    """In order of time. If there are more than `most` clicks, they are evenly sampled."""

    def __init__(self, history: History, part: int, most: int) -> None:
        examples, events = history.examples, history.events
        self.history = history
        self.rows = evenly(examples.rows[examples.clicked & (examples.parts == part)], most)
        self.ads, self.times_us = events.ads[self.rows], events.times_us[self.rows]
        self.excluded = [np.empty(0, np.int64)] * len(self.rows)
        if not history.recipe.repeats:
            self.excluded = _taken_before(events, self.rows)

    def __len__(self) -> int:
        return len(self.rows)


def _taken_before(events: Events, rows: np.ndarray) -> list[np.ndarray]:
    """For each row, the ads that its user had engaged with. They are views of one array."""
    engaged = np.flatnonzero(events.is_engagement & ~events.is_anonymous)
    engaged = engaged[np.lexsort([each[engaged] for each in (events.times_us, events.ads, events.owners)])]
    is_new = [np.diff(each[engaged], prepend=-1) != 0 for each in (events.ads, events.owners)]
    firsts = engaged[np.any(is_new, axis=0)]
    timeline = Timeline(events.owners[firsts], events.times_us[firsts])
    ads, owners = events.ads[firsts[timeline.order]], events.owners[rows]
    starts = timeline.before(owners, events.times_us.min(keepdims=True))
    stops = timeline.before(owners, events.times_us[rows])
    return [ads[start:stop][-_MOST_EXCLUDED:] for start, stop in zip(starts, stops, strict=True)]


def experts_at(model: Model, history: History, rows: np.ndarray) -> Experts:
    """What the model would have made of the user at each of these events."""
    job = backfill(model.feature_configs, history.events, history.profiles, history.recipe, rows)
    return Experts(*map(torch.from_numpy, model.encode_arrays(user_arrays(model.user_inputs, job))))


def evenly(items: np.ndarray, most: int) -> np.ndarray:
    return items if len(items) <= most else items[np.linspace(0, len(items) - 1, most).astype(np.int64)]
