"""What each ad is worth to each user at a bid of 1, by brute force."""

import functools
from pathlib import Path

import numpy as np

from tests.oracle.brute_force import BruteForce

ADS, USERS, DIM, MODEL_DIM = 240, 10, 8, 16


class Worths:
    """Callers give the vectors."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._vectors, self._values = rng.normal(0, 0.4, (ADS, DIM)), rng.normal(0, 0.4, (USERS, 2, DIM))
        self.of = functools.cache(self._compute)

    def ad_fields(self, ad: int) -> dict:
        return {"embedding": self._vectors[ad].tolist()}

    def user_fields(self, user: int, has_vectors: bool) -> dict:
        return {"experts": {"values": self._values[user].tolist()}}

    def _encoded(self, model: str | None, user: int, has_history: bool) -> tuple[list[dict], dict]:
        return [{"embedding": each.tolist()} for each in self._vectors], self.user_fields(user, True)

    def _compute(self, model: str | None, user: int, has_history: bool) -> dict[int, float]:
        (ads, request), index = self._encoded(model, user, has_history), BruteForce({})
        index.apply({"id": ad, "targeting": "true", **fields} for ad, fields in enumerate(ads))
        reply = index.search({"k": ADS, **request})
        return dict(zip(reply["ids"], reply["scores"], strict=True))


class ModelWorths(Worths):
    """Or else two models give them, from ads' features and from users' histories in Redis."""

    def __init__(self, seed: int, folder: Path, redis_url: str) -> None:
        from mirach_features import MemoryStore
        from mirach_features.stores.redis import RedisStore
        from mirach_model.bundle import load_model
        from tests.model import bundles

        super().__init__(seed)
        self._samples, self._store = bundles, MemoryStore()
        self._now_s = bundles.EVENTS[-1]["time"] + 60
        paths = [
            bundles.tiny_bundle(folder / name, seed + at, MODEL_DIM, name) for at, name in enumerate("ab")
        ]
        self.models = {model.name: model for model in map(load_model, paths)}
        with RedisStore(redis_url) as redis:
            for store in (redis, self._store):
                store.write(bundles.EVENTS + bundles.PROFILES)

    def ad_fields(self, ad: int) -> dict:
        samples = self._samples.ADS
        features = samples[ad % len(samples)]["features"] | {"price": 5.0 + ad}
        return super().ad_fields(ad) | {"features": features}

    def user_fields(self, user: int, has_vectors: bool) -> dict:
        if has_vectors:
            return super().user_fields(user, has_vectors)
        return {"user": self._samples.USERS[user], "now": self._now_s}

    def _encoded(self, model: str | None, user: int, has_history: bool) -> tuple[list[dict], dict]:
        from mirach_features import Reader

        if model is None:
            return super()._encoded(model, user, has_history)
        towers, person = self.models[model], self._samples.USERS[user]
        content = towers.read_ads(list(range(ADS)), [self.ad_fields(ad)["features"] for ad in range(ADS)])
        vectors, biases = towers.encode_ads(content, [None] * ADS)
        row = {
            "user": person["id"] if has_history else None,
            "fields": person["features"],
            "now": self._now_s,
        }
        parts = towers.encode_users(Reader(self._store, features=towers.feature_configs).read_many([row]))
        experts = {name: part[0] for name, part in zip(("values", "keys", "biases"), parts, strict=True)}
        ads = [{"embedding": vector, "bias": bias} for vector, bias in zip(vectors, biases, strict=True)]
        return ads, {"experts": experts}
