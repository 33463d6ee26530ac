"""A synthetic log of users who each have several interests.

An ad has a topic, a style, a quality and a budget; its features tell its topic (rightly nine times in
ten) and, with noise, its style. A user has two to five topics, which depend a little on their country, and
a separate taste in style for each. Half of what they are shown is from those topics, the rest anything.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

START_S, DAYS = 1_798_761_600, 14  # from 2027-01-01
COUNTRIES, SURFACES = ["US", "DE", "JP", "BR"], ["feed", "video", "search"]
_MOST_INTERESTS, _STYLES = 5, 4


class Audience(NamedTuple):
    events: dict[str, Any]  # columns, with a row for each impression
    profiles: dict[str, Any]
    ads: dict[int, dict[str, Any]]  # features by id
    topics: np.ndarray  # each ad's true one
    interests: list[list[int]]  # each user's topics
    next_click: Callable[
        [int], np.ndarray
    ]  # each ad's true chance of being a user's next, once all have started

    def clicks(self) -> dict[str, Any]:
        return {
            name: column[self.events["clicked"]] for name, column in self.events.items() if name != "clicked"
        }


def simulate(ads: int, topics: int, users: int, impressions: int, seed: int) -> Audience:
    draw = np.random.default_rng(seed)
    topic_of = np.sort(np.arange(ads) % topics)
    styles, qualities = draw.standard_normal((ads, _STYLES)), draw.normal(0, 0.5, ads)
    spent = np.append(0, draw.lognormal(0, 1, ads).cumsum())
    starts = np.where(draw.random(ads) < 0.1, draw.random(ads), 0)  # a tenth of the ads start late

    countries = draw.integers(len(COUNTRIES), size=users)
    appeal = draw.lognormal(0, 0.5, topics) * draw.lognormal(0, 0.5, (len(COUNTRIES), topics))
    interests = np.empty((users, _MOST_INTERESTS), np.int64)
    for country, weights in enumerate(appeal):
        shape = (np.count_nonzero(countries == country), _MOST_INTERESTS)
        interests[countries == country] = draw.choice(topics, shape, p=weights / weights.sum())
    counts = draw.integers(2, _MOST_INTERESTS + 1, users)
    tastes = draw.normal(0, 0.6, (users, _MOST_INTERESTS, _STYLES))

    activity = draw.lognormal(0, 0.5, users)
    user, moment = (
        draw.choice(users, impressions, p=activity / activity.sum()),
        np.sort(draw.random(impressions)),
    )
    aimed = interests[user, draw.integers(counts[user])]
    bounds, is_aimed = spent[topic_of.searchsorted(np.arange(topics + 1))], draw.random(impressions) < 0.5
    low, high = np.where(is_aimed, bounds[aimed], 0), np.where(is_aimed, bounds[aimed + 1], spent[-1])
    ad = np.minimum(spent.searchsorted(draw.uniform(low, high), "right") - 1, ads - 1)

    def matches(user: np.ndarray, ad: np.ndarray) -> np.ndarray:
        return (interests[user] == topic_of[ad, None]) & (np.arange(_MOST_INTERESTS) < counts[user, None])

    def logits(user: np.ndarray, ad: np.ndarray) -> np.ndarray:
        matched = matches(user, ad)
        liking = (tastes[user, matched.argmax(1)] * styles[ad]).sum(1)
        return qualities[ad] + np.where(matched.any(1), liking - 2, -4.5)

    def next_click(user: int) -> np.ndarray:
        pairs = np.full(ads, user), np.arange(ads)
        aim = matches(*pairs).sum(1) / counts[user] / np.diff(bounds)[topic_of]
        chances = np.diff(spent) * (aim + 1 / spent[-1]) / (1 + np.exp(-logits(*pairs)))
        return chances / chances.sum()

    events = {
        "user": user,
        "time": START_S + (moment * DAYS * 86_400).astype(np.int64),
        "ad": ad,
        "surface": np.array(SURFACES)[draw.integers(len(SURFACES), size=impressions)],
        "clicked": draw.logistic(size=impressions) < logits(user, ad),
    }
    labels = np.where(draw.random(ads) < 0.9, topic_of, draw.integers(topics, size=ads))
    looks = (styles + draw.normal(0, 0.5, styles.shape)).round(2).tolist()
    return Audience(
        {name: column[moment >= starts[ad]] for name, column in events.items()},
        {"user": np.arange(users), "country": np.array(COUNTRIES)[countries]},
        {at: {"topic_id": label, "style": looks[at]} for at, label in enumerate(labels.tolist())},
        topic_of,
        [each[:count] for each, count in zip(interests.tolist(), counts, strict=True)],
        next_click,
    )
