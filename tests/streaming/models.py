"""A model whose vectors a test can work out, and random records for it. It needs no torch."""

import json
import random
from functools import partial

import numpy as np

from mirach import Index
from mirach.index.holdings import Holdings
from mirach_kernels.backend import open_backend
from mirach_protocol.errors import InvalidInput
from mirach_protocol.spec import parse_spec

SPEC = {"dim": 2, "attributes": {"country": "string"}}
IDS = range(12)


class Plain:
    """An ad's vector is its feature `reads`, then its context's `clicks`. Its bias is a tenth of those."""

    def __init__(self, name="plain", dim=2, reads="size"):
        self.name, self.dim, self.reads, self.ads_read = name, dim, reads, 0

    def check_features(self, features):
        if isinstance(features.get(self.reads), str):
            raise InvalidInput(f"features.{self.reads}: expected a number")

    def check_context(self, context):
        if isinstance(context.get("clicks"), str):
            raise InvalidInput("context.clicks: expected a number")

    def read_ads(self, ids, features):
        self.ads_read += len(ids)
        with np.errstate(over="ignore"):
            return np.array([[each.get(self.reads, 0)] for each in features], np.float32)

    def encode_ads(self, content, contexts):
        vectors = np.ones((len(content), self.dim), np.float32)
        with np.errstate(over="ignore"):
            vectors[:, 0], vectors[:, 1] = content[:, 0], [(each or {}).get("clicks", 0) for each in contexts]
        return vectors, vectors[:, 1] / 10


def modelled(model, backend="cpu", **spec):
    index = Index(model.dim, backend="cpu", threads=1)
    spec = parse_spec(SPEC | {"dim": model.dim} | spec)
    index.holdings = Holdings(spec, partial(open_backend, backend, 1), model)
    return index


def ad(number, size=1, **fields):
    return {"id": number, "targeting": "true", "features": {"size": size, "weight": -size}, **fields}


def delivery(number, clicks=1, **fields):
    return {"type": "delivery", "id": number, "context": {"clicks": clicks}, **fields}


def random_records(rng: random.Random, count, turn=0):
    """Any model of `Plain` takes the same ones."""
    records = []
    for _ in range(count):
        number, value = rng.choice(IDS), rng.randrange(1, 99)
        choices = [
            *[ad(number, value, targeting=rng.choice(["true", "country in [US]", "country in [CA]"]))] * 3,
            *[delivery(number, value)] * 4,
            ad(number, value, paused=True),
            ad(number, value, campaign_id=number % 2),
            ad(number, value, bid=-1),
            ad(number, features={"size": "big", "weight": "heavy"}, paused=rng.random() < 0.5),
            ad(number, 1e300),
            {"id": number, "deleted": True},
            delivery(number, "many"),
            delivery(number, deleted=True),
            delivery(number, deleted=True, unknown=1),
            {"type": "campaign", "id": number % 2, "targeting": "true", "paused": rng.random() < 0.3},
        ]
        version = {"version": turn + rng.randrange(6)} if rng.random() < 0.8 else {}
        records.append(json.loads(json.dumps(rng.choice(choices) | version)))
    return records


def observed(index):
    """All that a caller can learn of the ads, but for the wording of rejections."""
    weights = [0.01, 0.003, *[0.1] * (index.shard.spec.dim - 2)]
    request = {"k": 1000, "experts": {"values": [weights]}, "attributes": {"country": "US"}}
    reply, explanations = index.search(request), [index.explain(number, request) for number in IDS]
    return len(index), reply.ids, reply.scores, [(each.reason, bool(each.rejection)) for each in explanations]
