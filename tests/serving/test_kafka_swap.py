"""A swap and rollback through Kafka and a router, under searches and updates."""

import bisect
import itertools
import random
import time

from mirach_model.bundle import load_model
from tests.model.bundles import ADS
from tests.services.process import wait_until
from tests.serving.cluster import Load, route, write_routes
from tests.serving.modelled import ATTRIBUTES, REQUESTS, STORE, indexed
from tests.streaming.pipeline import Pipeline

EVERY_AD = [request | {"k": 1000} for request in REQUESTS[:3]]


class Truth:
    """What an embedded index of each model answers, after each update."""

    def __init__(self, pipeline, models):
        self._pipeline, self._indexes = pipeline, [indexed(model, []) for model in models]
        self._random, self._versions = random.Random(0), itertools.count(1)
        self.states, self.sent_at = [], []
        self.send(ADS)

    def send(self, records):
        assert not any(index.apply(records).rejected for index in self._indexes)
        self.states.append({index.model.name: index.search_many(EVERY_AD) for index in self._indexes})
        self._pipeline.send(*records)
        self.sent_at.append(time.monotonic())

    def update(self):
        ad, number = self._random.choice(ADS), self._random.randrange(1, 500)
        changes = (
            ad | {"features": ad["features"] | {"price": number}, "bid": number},
            ad | {"id": ad["id"] + 100},
            {"id": ad["id"], "deleted": True},
            {
                "type": "delivery",
                "id": ad["id"],
                "context": {"impressions_1h": 9 * number, "clicks_1h": number},
            },
        )
        self.send([self._random.choice(changes) | {"version": next(self._versions)}])

    def check(self, at, reply, began):
        """Shards lag apart, so each ad may be in any state from as far back as the reply admits."""
        oldest = max(bisect.bisect(self.sent_at, began - reply.staleness_s) - 1, 0)
        states = [scores_of(state[reply.model][at]) for state in self.states[oldest:]]
        found = scores_of(reply)
        for ad in set(found).union(*states):
            assert found.get(ad) in {state.get(ad) for state in states}
        assert reply.scores == sorted(reply.scores, reverse=True)


def scores_of(reply):
    return dict(zip(reply.ids, reply.scores, strict=True))


def test_a_new_generation_takes_over_and_hands_back(cluster, kafka, bundles, tmp_path):
    blue, green = models = list(map(load_model, bundles))
    pipeline = cluster.enter_context(Pipeline(kafka, tmp_path, {"dim": blue.dim}, generation=blue.name))
    truth, turns = Truth(pipeline, models), itertools.count()

    def generation(model, shards):
        spec = {"dim": model.dim, "attributes": ATTRIBUTES}
        pipeline.indexer(spec, model=model)
        places = [(number, shards) for number in range(shards)]
        nodes = [pipeline.node(spec, model.name, place=place) for place in places]
        servers = (
            [cluster.node(each.index, each.feed, place=at)] for each, at in zip(nodes, places, strict=True)
        )
        return route(model.name, *servers, model=bundles[models.index(model)])

    def search():
        at, began = next(turns) % len(EVERY_AD), time.monotonic()
        truth.check(at, reply := client.search(EVERY_AD[at]), began)
        return reply.model

    def move_to(model, *routes):
        write_routes(file, *routes)
        wait_until(lambda: load.results[-30:] == [model.name] * 30, what=f"replies from {model.name}")

    file = write_routes(tmp_path / "routes.yaml", old := generation(blue, 1))
    client = cluster.client(cluster.following(file, STORE))
    with Load(search) as load, Load(truth.update, threads=1, pause_s=0.03):
        move_to(blue, old)
        new = generation(green, 2)  # it is routed to before it has any ad
        move_to(green, old | {"share": 0}, new | {"share": 1})
        move_to(blue, old | {"share": 1}, new | {"share": 0})
        move_to(green, new)
    assert len(truth.states) > 10
    expected = [scores_of(reply) for reply in truth.states[-1][green.name]]
    wait_until(lambda: list(map(scores_of, client.search_many(EVERY_AD))) == expected)
