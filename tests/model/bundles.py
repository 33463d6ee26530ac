"""A small real bundle, with random weights, and the ads, users and events that it knows.

The model reads an ad's `topic`, `tags`, `title` and `price`; a context's `impressions_1h`, `clicks_1h` and
the same for `24h`; and a user's history, with `country` and `age` from the request or else the profile.
"""

import functools
import random
from pathlib import Path

import torch

from mirach_model.bundle.saving import save_bundle
from mirach_model.data.dataset import Dataset
from mirach_model.data.logs import Logs
from mirach_model.settings import Recipe, Settings
from mirach_model.towers.network import Network

START_S = 1_700_000_000
TOPICS = ["golf", "travel", "cooking", "music", "cars"]
ADS = [
    {
        "id": ad,
        "targeting": "true",
        "features": {
            "topic": TOPICS[ad % 5],
            "tags": [f"tag{ad % 7}", f"tag{ad % 3}"],
            "title": f"{['cheap', 'new', 'fine', 'rare'][ad % 4]} {TOPICS[ad % 5]} offer",
            "price": 5.0 + ad,
        },
    }
    for ad in range(1, 61)
]
USERS = [
    {"id": f"u{user}", "features": {"country": ["US", "DE", "JP"][user % 3], "age": 18 + 2 * user}}
    for user in range(20)
]


def _events():
    choices = random.Random(0)
    for step in range(300):
        user, ad = USERS[step % len(USERS)]["id"], choices.choice(ADS)["id"]
        for delay, action in enumerate(["impression", "click"][: 1 + (choices.random() < 0.7)]):
            time = START_S + 600 * step + delay
            yield {"type": "event", "user": user, "time": time, "fields": {"ad": ad, "action": action}}


# Records for `store.write`.
EVENTS = list(_events())
PROFILES = [
    {"type": "profile", "user": each["id"], "time": START_S - 1, "fields": each["features"]} for each in USERS
]


def as_columns(records):
    rows = [{"user": each["user"], "time": each["time"], **each["fields"]} for each in records]
    return {name: [row[name] for row in rows] for name in rows[0]}


LOGS = Logs(as_columns(EVENTS), {ad["id"]: ad["features"] for ad in ADS}, as_columns(PROFILES))


@functools.cache
def _dataset():
    return Dataset(LOGS, Recipe(history=8))


def tiny_bundle(folder, seed=0, dim=8, name="tiny"):
    """Different seeds give clearly different rankings. `folder` is new or empty."""
    network = Network(_dataset().sizes(Settings(dim=dim, hidden=16, interests=2)), seed)
    with torch.no_grad():  # so that content, cohort and delivery each move the scores plainly
        for weights in (network.ads.ids, network.ads.tokens, network.users.cohort.tokens):
            weights *= 6
        network.calibration.direct.weight[0, :6] = torch.tensor([-0.3, -0.1, 0, 0.6, 0.2, 0])
        network.calibration.direct.bias -= 3
    save_bundle(Path(folder), name, network, _dataset(), {})
    return Path(folder)
