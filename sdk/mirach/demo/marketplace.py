"""A synthetic marketplace. Each topic is a direction, and an ad's vector lies near its topic's."""

import random

import numpy as np

from mirach.demo.audience import simulate
from mirach.demo.scenario import Json, Scenario, Story

DIM = 64
PRODUCTS = {
    "running": ["trail shoes", "marathon entry", "GPS watch"],
    "cooking": ["chef's knife", "pasta course", "cast-iron pan"],
    "travel": ["night train pass", "cabin luggage", "island ferry"],
    "gaming": ["arcade stick", "strategy game", "headset"],
    "music": ["festival ticket", "turntable", "piano lessons"],
    "gardening": ["seed box", "pruning shears", "greenhouse"],
    "cycling": ["gravel bike", "helmet", "repair stand"],
    "books": ["e-reader", "crime novel", "reading lamp"],
}
TOPICS = list(PRODUCTS)
CITIES = {"US": (40.71, -74.01), "DE": (52.52, 13.4), "JP": (35.68, 139.69), "BR": (-23.55, -46.63)}
DEVICES = ["phone", "tablet", "desktop"]
_SHOWN_USERS = [
    ("DE", 29, ["running", "music"]),
    ("US", 58, ["gardening"]),
    ("JP", 19, ["gaming", "cooking"]),
]


def marketplace(ads: int, seed: int = 1) -> Scenario:
    numbers, choices = np.random.default_rng(seed), random.Random(seed)
    directions = numbers.standard_normal((len(TOPICS), DIM), np.float32) / DIM**0.5
    topics = numbers.integers(len(TOPICS), size=ads)
    vectors = directions[topics] + numbers.standard_normal((ads, DIM), np.float32) * (0.4 / DIM**0.5)
    bids = numbers.lognormal(-1, 0.3, ads).round(2)
    rules = [[_targeting(choices, topic) for _ in range(ads // 32 + 1)] for topic in TOPICS]

    def record(ad: int) -> Json:
        own = rules[topics[ad]]
        fields = {
            "id": ad,
            "advertiser_id": ad % 5000,
            "targeting": own[ad % len(own)],
            "embedding": vectors[ad],
        }
        return fields | {"labels": {"category": TOPICS[topics[ad]]}, "bid": float(bids[ad]), "bias": -5.0}

    def request(country: str, age: int, interests: list[str]) -> Json:
        lat, lon = CITIES[country]
        user = {"country": country, "age": age, "interest": interests, "device": choices.choice(DEVICES)}
        tastes = 2 * directions[[TOPICS.index(topic) for topic in interests]]  # an expert for each interest
        return {
            "k": 100,
            "attributes": user | {"location": {"lat": lat, "lon": lon}},
            "experts": {"values": tastes},
        }

    users = [
        (choices.choice(list(CITIES)), choices.randint(16, 75), choices.sample(TOPICS, 3)) for _ in range(200)
    ]
    return Scenario(
        summary=f"a synthetic marketplace of {ads:,} ads",
        dim=DIM,
        attributes={
            "country": "string",
            "age": "integer",
            "interest": "string",
            "device": "string",
            "location": "geo",
        },
        labels={"category": "string"},
        ad_ids=range(ads),
        record=record,
        title=lambda ad: PRODUCTS[TOPICS[topics[ad]]][ad % 3],
        shown=[request(*user) for user in _SHOWN_USERS],
        timed=[request(*user) for user in users],
    )


def marketplace_story(ads: int, seed: int = 1) -> Story:
    products = [product for each in PRODUCTS.values() for product in each]
    ads = min(max(ads, 10 * len(products)), 2400)
    log = simulate(ads, len(products), users=ads // 2, impressions=40 * ads, seed=seed)
    best = np.argsort(-np.bincount(log.clicks()["ad"])).tolist()
    return Story(
        summary=f"a synthetic log of {len(log.events['ad']):,} impressions",
        events=log.events,
        profiles=log.profiles,
        ads=log.ads,
        title=lambda ad: products[log.topics[ad]],
        users={user: {"country": str(log.profiles["country"][user])} for user in range(2)},
        first_click=next(ad for ad in best if log.ads[ad]["topic_id"] == log.topics[ad]),
        recipe={"history": 16},
        settings={
            "dim": 32,
            "hidden": 64,
            "interests": 3,
            "dropout": 0.05,
            "learning_rate": 0.01,
            "epochs": 2,
        },
    )


def _targeting(choices: random.Random, topic: str) -> str:
    youngest, (lat, lon) = choices.randint(16, 45), choices.choice(list(CITIES.values()))
    place = [
        f"country in [{', '.join(choices.sample(list(CITIES), 2))}]",
        f"location within [{lat}, {lon}, {choices.randint(5, 80)}km]",
    ]
    people = [
        f"age in [{youngest}..{youngest + choices.randint(10, 35)}]",
        f"interest in [{topic}]",
        f"(interest in [{topic}] or age in [{youngest}..])",
        f"device not in [{choices.choice(DEVICES)}]",
    ]
    return " and ".join([choices.choice(place), *choices.sample(people, 2)])
