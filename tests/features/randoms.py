"""Seeded random features that use every operation, and records with gaps, ties, repeats and wrong types."""

import operator

from mirach_features import event, events, feature, profile, request

START, SPAN = 1_800_000_000, 3000
_WORDS = ["a", "b", "c", "née", 0, 7, 2**63 - 1, -3, 2.5, "007"]


def random_features(rng, count):
    def aggregated(depth):
        chosen = events if rng.random() < 0.2 else events.within(rng.choice([1, 60, 600, 1500, 2999]))
        if rng.random() < 0.1:
            chosen = chosen.older_than(rng.choice([30, 500]))
        return chosen.where(condition(depth, True)) if rng.random() < 0.8 else chosen

    def number(depth, each):
        if depth <= 0:
            fields = [request.number("x"), request.time, profile.number("x", rng.choice([None, 60, 900]))]
            return rng.choice([event.number("x"), event.number("y"), event.age] if each else fields)
        same, other = lambda: number(depth - 1, each), lambda: number(depth - 1, each and rng.random() < 0.5)
        arithmetic = rng.choice([operator.add, operator.sub, operator.mul, operator.truediv, operator.mod])
        choices = [
            same,
            lambda: arithmetic(*rng.sample([same(), other()], 2)),
            lambda: arithmetic(same(), rng.choice([0, -1.5, 3, 1e305])),
            lambda: getattr(same(), rng.choice(["log", "log1p", "sqrt", "__abs__"]))(),
            lambda: same().clip(-1, other()),
            lambda: same().otherwise(other()),
            lambda: same().when(condition(depth - 1, each)),
        ]
        fold = rng.choice(["sum", "mean", "min", "max", "latest"])
        reductions = [
            lambda: condition(depth - 1, False).as_number(),
            lambda: aggregated(depth - 1).count(),
            lambda: aggregated(depth - 1).distinct(category(depth - 1, True)),
            lambda: aggregated(depth - 1).decayed(
                rng.choice([10, 700]), rng.choice([None, event.number("x")])
            ),
            *[lambda: getattr(aggregated(depth - 1), fold)(number(depth - 1, True))] * 4,
        ]
        return rng.choice(choices if each else choices + reductions)()

    def category(depth, each):
        if depth <= 0:
            fields = [request.category("k"), profile.category("k", rng.choice([None, 900]))]
            return rng.choice([event.category("k"), event.category("ad")] if each else fields)
        choices = [
            lambda: category(0, each),
            lambda: number(depth - 1, each).bucket(sorted(rng.sample(range(-5, 30), rng.randint(1, 9)))),
            lambda: category(depth - 1, each).hash(rng.choice([1, 7, 2**63 - 1])),
            lambda: category(depth - 1, each).cross(category(depth - 1, False)),
            lambda: category(depth - 1, each).otherwise(rng.choice(_WORDS)),
            lambda: category(depth - 1, each).when(condition(depth - 1, each)),
            *[lambda: aggregated(depth - 1).latest(category(depth - 1, True))] * (not each),
        ]
        return rng.choice(choices)()

    def condition(depth, each):
        def maybe():
            return each and rng.random() < 0.6

        compare = rng.choice([operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne])
        choices = [
            lambda: category(depth - 1, each) == rng.choice(_WORDS),
            lambda: category(depth - 1, each).is_in(
                rng.sample([*_WORDS, *range(300)], rng.choice([0, 9, 60, 200]))
            ),
            lambda: category(depth - 1, each) != category(depth - 1, maybe()),
            lambda: compare(number(depth - 1, each), rng.choice([0, 3, 100])),
            lambda: compare(number(depth - 1, maybe()), number(depth - 1, maybe())),
            lambda: rng.choice([number, category])(depth - 1, each).exists(),
        ]
        logic = [
            lambda: condition(depth - 1, each) & condition(depth - 1, maybe()),
            lambda: condition(depth - 1, maybe()) | condition(depth - 1, each),
            lambda: ~condition(depth - 1, each),
        ]
        return rng.choice(choices + logic * (depth > 0))()

    def sequence(depth, _):
        return aggregated(depth - 1).last(
            rng.choice([1, 5, 70]), rng.choice([number, category])(depth - 1, True)
        )

    kinds = [number, number, number, category, condition, sequence]
    return [feature(f"f{at}", rng.choice(kinds)(rng.randint(1, 3), False)).compile() for at in range(count)]


def random_fields(rng, names):
    def number():
        return rng.choice([rng.randint(-2, 9), rng.uniform(-3, 30)]) if rng.random() < 0.997 else "text"

    makers = {"x": number, "y": number, "k": lambda: rng.choice(_WORDS), "ad": lambda: rng.randrange(400)}
    return {name: makers[name]() for name in names if rng.random() < 0.85}


def random_records(rng, events_by_user):
    records = []
    for user, count in events_by_user.items():
        for _ in range(count):
            time, fields = START + rng.randrange(SPAN), random_fields(rng, ["x", "y", "k", "ad"])
            records.append({"user": user, "time": time, "id": len(records), "fields": fields})
        for time in rng.sample(range(START, START + SPAN), min(count, 12)):
            fields = random_fields(rng, ["x", "k"])
            cleared = [name for name in ("x", "k") if name not in fields and rng.random() < 0.5]
            records.append(
                {"type": "profile", "user": user, "time": time, "fields": fields, "clear": cleared}
            )
    records += rng.sample(records, len(records) // 10)
    rng.shuffle(records)
    return records


def random_requests(rng, records, count):
    """Many fall on the very second of an event."""
    requests = []
    for record in rng.choices(records, k=count):
        now = rng.choice([record["time"], record["time"] + 60, START + SPAN + 1])
        requests.append({"user": record["user"], "now": now, "fields": random_fields(rng, ["x", "k"])})
    return sorted(requests, key=lambda each: each["now"])
