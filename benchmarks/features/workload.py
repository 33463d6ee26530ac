"""Varied features over ad events, and users to run them on, from a seed."""

import random

from mirach_features import Feature, event, events, feature, profile, request

NOW = 1_800_000_000
_ACTIONS = {
    "impression": 55,
    "view": 20,
    "click": 10,
    "like": 5,
    "cart": 4,
    "share": 3,
    "purchase": 2,
    "hide": 1,
}
_CARDINALITIES = {"surface": 6, "device": 3, "topic": 30, "advertiser": 200, "ad": 5000}
_NUMBERS = ("price", "dwell", "position")
_WINDOWS = ("1h", "6h", "1d", "3d", "7d", "14d", "30d", "90d")
_PROFILE_FIELDS = 50  # of each kind


def make_features(rng: random.Random, count: int, filters: int = 500) -> list[Feature]:
    """No two are the same computation. An aggregate draws one of `filters` conditions and 8 windows."""
    conditions = [_condition(rng) for _ in range(filters)]
    made: dict[str, Feature] = {}
    while len(made) < count:
        candidate = feature(f"f{len(made)}", _expression(rng, conditions))
        made.setdefault(candidate.compile().version, candidate)
    return list(made.values())


def make_records(rng: random.Random, user: str, count: int) -> list[dict]:
    """A profile, and `count` events of 9 fields over 90 days, more of them recent."""
    fields = {f"n{at}": rng.uniform(0, 100) for at in range(_PROFILE_FIELDS)}
    fields |= {f"c{at}": f"v{rng.randrange(20)}" for at in range(_PROFILE_FIELDS)}
    records = [{"type": "profile", "user": user, "time": NOW - 86_400, "fields": fields}]
    for number in range(count):
        fields = {name: int(size * rng.random() ** 2) for name, size in _CARDINALITIES.items()}
        fields |= {name: round(rng.lognormvariate(2, 1), 2) for name in _NUMBERS}
        fields["action"] = rng.choices(list(_ACTIONS), list(_ACTIONS.values()))[0]
        time = NOW - 1 - int(89 * 86_400 * rng.random() ** 2)
        records.append({"user": user, "time": time, "id": number, "fields": fields})
    return records


def make_request(rng: random.Random, user: str) -> dict:
    return {"user": user, "now": NOW, "fields": {name: rng.randrange(3) for name in _CARDINALITIES}}


def _condition(rng: random.Random):
    name = rng.choice(["surface", "device", "topic", "topic", "advertiser"])
    category, size = event.category(name), _CARDINALITIES[name]
    others = [
        category == rng.randrange(size),
        category == rng.randrange(size),
        category.is_in(rng.sample(range(size), 2 + size // 10)),
        category == request.category(name),
        event.number(rng.choice(_NUMBERS)) > rng.choice([2, 5, 10, 20, 50]),
    ]
    other = rng.choice(others)
    action = event.category("action").is_in(rng.sample(list(_ACTIONS), rng.choice([1, 1, 1, 2])))
    return rng.choices([action & other, action & ~other, other, action], [80, 5, 12, 3])[0]


def _expression(rng: random.Random, conditions: list):
    window, value = events.within(rng.choice(_WINDOWS)), event.number(rng.choice(_NUMBERS))
    chosen, item = (
        window.where(rng.choice(conditions)),
        event.category(rng.choice(["ad", "advertiser", "topic"])),
    )
    trait = profile.category(f"c{rng.randrange(_PROFILE_FIELDS)}", "30d")
    score = profile.number(f"n{rng.randrange(_PROFILE_FIELDS)}", "30d")
    edges = rng.choice([[1, 2, 5, 10], [1, 3, 10, 30, 100], [5, 10, 20, 40, 60, 80]])
    shares = [
        (14, chosen.count()),
        (5, chosen.count().log1p()),
        (12, chosen.count() / window.where(rng.choice(conditions)).count()),
        (10, chosen.sum(value)),
        (12, getattr(chosen, rng.choice(["mean", "min", "max"]))(value)),
        (10, chosen.distinct(item)),
        (
            10,
            chosen.decayed(rng.choice(["1d", "7d", "30d"]), rng.choice([None, None, event.number("price")])),
        ),
        (3, chosen.latest(event.age)),
        (4, chosen.last(rng.choice([5, 10, 20]), item)),
        (8, rng.choice([chosen.count(), chosen.sum(value)]).bucket(edges)),
        (6, chosen.count().bucket(edges).cross(trait).hash(100_000)),
        (
            4,
            trait.cross(request.category(rng.choice(list(_CARDINALITIES))), score.bucket(edges)).hash(
                100_000
            ),
        ),
        (2, (score * profile.number(f"n{rng.randrange(_PROFILE_FIELDS)}")).otherwise(0)),
    ]
    weights, expressions = zip(*shares, strict=True)
    return rng.choices(expressions, weights)[0]
