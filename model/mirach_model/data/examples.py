"""Which events are examples, what their labels are, and which are held out."""

from typing import NamedTuple

import numpy as np

from mirach_model.data.events import Events
from mirach_model.settings import Recipe
from mirach_protocol.errors import InvalidInput

TRAIN, VALIDATION, TEST = range(3)
MIN_CLICKS = 20
_ATTRIBUTION_US = 86_400 * 10**6
_MISSES_A_CLICK = 3, 50, 200  # kept in each part, on average
_FEWEST_MISSES = 20_000


class Examples(NamedTuple):
    """In order of time."""

    rows: np.ndarray  # of the event log
    clicked: np.ndarray
    weights: np.ndarray  # above 1 where an unclicked impression stands for others that were left out
    parts: np.ndarray  # TRAIN, VALIDATION or TEST

    def take(self, chosen: np.ndarray) -> "Examples":
        return Examples(*(each[chosen] for each in self))


def find_examples(
    events: Events, recipe: Recipe, cuts_us: list[int] | None = None
) -> tuple[Examples, list[int]]:
    """Also gives the times at which validation and test start, which `cuts_us` can fix beforehand."""
    rows, clicked = _labelled(events)
    if cuts_us is None and clicked.sum() < MIN_CLICKS:
        raise InvalidInput(
            f"{events.table.name}: {clicked.sum()} clicks; training needs at least {MIN_CLICKS}"
        )
    times_us = events.times_us[rows]
    if recipe.split == "last":
        cuts_us, parts = [], _by_last_clicks(events, rows, clicked)
    else:
        cuts_us = cuts_us or _cuts(times_us[clicked], recipe)
        parts = np.searchsorted(cuts_us, times_us, "right")
    weights = np.ones(len(rows), np.float32)
    draws = np.random.default_rng(0).random(len(rows))
    for part, ratio in enumerate(_MISSES_A_CLICK):
        misses = (parts == part) & ~clicked
        if (count := misses.sum()) > (most := max(ratio * clicked[parts == part].sum(), _FEWEST_MISSES)):
            weights[misses] = (draws[misses] < most / count) * count / most
    return Examples(rows, clicked, weights, parts).take(weights > 0), cuts_us


def _labelled(events: Events) -> tuple[np.ndarray, np.ndarray]:
    """A click is credited to the user's latest impression of that ad within a day, and takes its time.

    Anonymous clicks are not one user's, so each in a run takes an earlier impression than the last did.
    """
    rows = np.flatnonzero((events.is_click | events.is_impression) & ~events.is_repeat)
    keys = (events.is_click, events.times_us, events.ads, events.owners)
    rows = rows[np.lexsort([each[rows] for each in keys])]
    clicked, shown, places = events.is_click[rows], events.is_impression[rows], np.arange(len(rows))
    latest = np.maximum.accumulate(places * shown)
    latest -= np.clip(places - latest - 1, 0, latest) * events.is_anonymous[rows]
    before = rows[latest]
    is_credited = (
        ~shown & shown[latest] & (events.times_us[rows] - events.times_us[before] <= _ATTRIBUTION_US)
    )
    is_credited &= (events.owners[rows] == events.owners[before]) & (events.ads[rows] == events.ads[before])
    clicked[latest[is_credited]] = True
    rows, clicked = rows[~is_credited], clicked[~is_credited]
    order = np.lexsort((rows, events.times_us[rows]))
    return rows[order], clicked[order]


def _cuts(click_times_us: np.ndarray, recipe: Recipe) -> list[int]:
    count = len(click_times_us)
    tested, validated = round(count * recipe.test_share), max(round(count * recipe.validation_share), 1)
    times_us = np.append(click_times_us, click_times_us[-1] + 1)
    # Many clicks may share a time, such as a date. Training and validation each keep at least one time.
    second_us, third_us = np.unique(times_us).take([1, 2], mode="clip")
    test_us = max(times_us[count - tested], third_us)
    return [int(max(times_us[max(times_us.searchsorted(test_us) - validated, 0)], second_us)), int(test_us)]


def _by_last_clicks(events: Events, rows: np.ndarray, clicked: np.ndarray) -> np.ndarray:
    """Of each user with three clicks, the last is for test and the one before for validation."""
    order = np.argsort(events.owners[rows], kind="stable")
    owners, clicks = events.owners[rows][order], clicked[order]
    totals = np.bincount(owners, clicks).astype(np.int64)
    to_come = np.cumsum(totals)[owners] - np.cumsum(clicks) + clicks  # this example's own click included
    parts = np.empty(len(rows), np.int64)
    parts[order] = np.where(totals[owners] >= 3, np.clip(3 - to_come, TRAIN, TEST), TRAIN)
    return np.where(events.is_anonymous[rows], TRAIN, parts)
