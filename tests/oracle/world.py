"""Seeded random records and requests that use every feature."""

import random

from tests.oracle.brute_force import DAYS

ATTRIBUTES = {
    "country": "string",
    "interest": "string",
    "in": "string",
    "age": "integer",
    "n": "integer",
    "at": "geo",
}
LABELS = {"category": "string", "width": "integer", "shop": "geo"}
EDGES = [
    -(2**63),
    -(2**60) - 1,
    -4097,
    -256,
    -17,
    -16,
    -1,
    0,
    1,
    15,
    16,
    255,
    256,
    4095,
    2**60,
    2**63 - 2,
    2**63 - 1,
]
PLACES = [(40.7, -74.0), (0.0, 179.9), (0.1, -179.9), (89.95, 10.0), (89.95, -170.0), (-33.9, 151.2)]
ZONES = ["America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"]
NOW = 1_804_000_000


class World(random.Random):
    def __init__(self, seed, ads=300, dim=7):
        super().__init__(seed)
        self.ads, self.dim, self.texts = ads, dim, []

    def value(self, name, kind):
        if kind == "geo":
            lat, lon = self.choice(PLACES)
            return {
                "lat": round(lat + self.uniform(-0.05, 0.05), 4),
                "lon": round(lon + self.uniform(-0.1, 0.1), 4),
            }
        if kind == "integer":
            return self.choice(EDGES) if name == "n" else self.randrange(10, 70)
        rare = f"v{self.randrange(200)}"
        return self.choice(["a", "b", "c", "not", "012", "two words", rare, rare])

    def condition(self, types):
        name, kind = self.choice(list(types.items()))
        negation = self.choice(["", "", "not "])
        if self.random() < 0.07:
            return self.choice([f"exists({name})", "true", "FALSE"])
        if kind == "geo":
            point, radius = self.value(name, kind), self.choice(["8km", "30km", "9000m", "12mi", "9000km"])
            return f"{name} {negation}within [{point['lat']:.4f}, {point['lon']:.4f}, {radius}]"
        values = []
        for _ in range(self.choice([0, 1, 1, 2, 3, 3, 8])):
            low, high = sorted(self.value(name, kind) for _ in range(2))
            spans = [f"{low}", f"{low}..{high}", f"..{high}", f"{low}.."]
            values.append(self.choice(spans) if kind == "integer" else repr(low) if " " in low else low)
        return f"{name} {negation}in [{', '.join(values)}]"

    def expression(self, types, depth=3):
        if depth == 0 or self.random() < 0.3:
            return self.condition(types)
        width = (
            self.choice([2, 2, 3]) if depth < 3 or self.random() < 0.97 else 150
        )  # too large for the circuit
        text = self.choice([" and ", " or ", " OR "]).join(
            self.expression(types, depth - 1) for _ in range(width)
        )
        return self.choice(["({})", "({})", "not ({})", "{}"]).format(text)

    def facts(self, types):
        counts = {name: self.choice([0, 1, 1, 3]) for name in types if self.random() < 0.85}
        held = {name: [self.value(name, types[name]) for _ in range(count)] for name, count in counts.items()}
        return {name: values[0] if len(values) == 1 else values for name, values in held.items()}

    def vector(self):
        return [self.gauss(0, 1.5 / self.dim**0.25) for _ in range(self.dim)]

    def sometimes(self, share, **makers):
        return {name: make() for name, make in makers.items() if self.random() < share}

    def schedule(self):
        start, end = (f"{hour:02}:{self.choice(['00', '30'])}" for hour in self.sample(range(24), 2))
        windows = [{"days": self.sample(DAYS, 4), "start": start, "end": end}, {"days": self.sample(DAYS, 1)}]
        return {"time_zone": self.choice([*ZONES, "user"]), "windows": windows}

    def record(self):
        is_campaign = self.random() < 0.1
        record = (
            {"type": "campaign", "id": self.randrange(12)}
            if is_campaign
            else {"id": self.randrange(self.ads)}
        )
        record |= self.sometimes(0.5, version=lambda: self.randrange(20))
        if self.random() < 0.15:
            return record | {"deleted": True}
        if self.random() < 0.6 or not self.texts:
            self.texts.append(self.expression(ATTRIBUTES))
        record["targeting"] = (
            self.texts[-1] if self.random() < 0.6 else self.choice([*self.texts[-50:], "true"])
        )
        record |= self.sometimes(
            0.1,
            paused=lambda: self.random() < 0.7,
            start=lambda: NOW - self.choice([0, 1, 86_400]),
            end=lambda: NOW + self.choice([0, 0.5, 3 * 86_400]),
            schedule=self.schedule,
        )
        if is_campaign:
            return record | self.sometimes(0.7, pacing=lambda: self.choice([0, 0.5, 0.8, 1, 2.5]))
        return record | self.ad_fields()

    def ad_fields(self):
        return {"embedding": self.vector(), "conversion_rate": self.random()} | self.sometimes(
            0.6,
            bid=lambda: self.choice([0.7, 2, self.lognormvariate(0, 1), self.lognormvariate(4, 2)]),
            bid_type=lambda: self.choice(["cpm", "cpc", "cpa"]),
            bias=lambda: self.gauss(-2, 1),
            labels=lambda: self.facts(LABELS),
            advertiser_id=lambda: self.randrange(8),
            campaign_id=lambda: self.randrange(12),
        )

    def records(self, count):
        return [self.record() for _ in range(count)]

    def experts(self):
        count = self.choice([1, 2, 8, 9, 16])
        return {"values": [self.vector() for _ in range(count)]} | self.sometimes(
            0.7,
            keys=lambda: [self.vector() for _ in range(count)],
            biases=lambda: [self.gauss(0, 1) for _ in range(count)],
        )

    def options(self, share):
        return self.sometimes(
            share,
            filter=lambda: self.expression(LABELS, 2),
            floor=lambda: self.choice([0.7, 2, 100]),
            max_per_advertiser=lambda: self.choice([1, 2, 5]),
            rank_by=lambda: self.choice(["ecpm", "relevance"]),
            withheld=lambda: [self.choice(list(ATTRIBUTES))],
            time_zone=lambda: self.choice(ZONES),
            exclude=lambda: {
                "ads": self.sample(range(self.ads + 9), self.ads // 8),
                "campaigns": self.sample(range(14), self.randrange(3)),
                "advertisers": self.sample(range(10), self.randrange(3)),
            },
        )

    def request(self, paths=True):
        now = NOW + self.choice([-1, 0, 0, 0.5, self.randrange(-(10**6), 10**6)])
        request = {"k": self.choice([1, 3, 10, 50, 2000]), "now": now, "experts": self.experts()}
        request |= {"attributes": self.facts(ATTRIBUTES)} | self.options(0.3)
        if paths and self.random() < 0.25:
            own = {
                "k": lambda: 5,
                "experts": self.experts,
                "attributes": lambda: self.facts({"age": "integer"}),
            }
            request["paths"] = {f"p{at}": self.options(0.3) | self.sometimes(0.2, **own) for at in range(3)}
        return request
