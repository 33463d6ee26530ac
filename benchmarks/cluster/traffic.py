"""Searches and updates that never stop, and the check of every reply.

A reply vouches for everything published `staleness_s` before it was asked for, and may hold anything
published before it came. Each ad must be as one of its states in between would have it.
"""

import json
import math
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

from benchmarks.cluster.worths import ADS, USERS, Worths
from mirach import Client, Reply
from mirach_protocol.kafka import Cluster

K, COUNTRIES = 40, ["US", "DE", "JP"]
_SEARCH_INTERVAL_S, _UPDATE_INTERVAL_S, _TIMEOUT_S = 0.04, 0.1, 20
_TOLERANCE = 1e-4


@dataclass
class State:
    bid: float
    countries: list[str]
    least_age: int | None
    stop: str | None  # paused or deleted
    sent_s: float
    acknowledged_s: float = math.inf

    def admits(self, attributes: dict) -> bool:
        is_old_enough = self.least_age is None or attributes.get("age", -1) >= self.least_age
        return not self.stop and attributes["country"] in self.countries and is_old_enough


class Search(NamedTuple):
    user: int
    attributes: dict
    sent_s: float
    received_s: float
    reply: Reply | Exception


class Traffic:
    def __init__(self, brokers: str, topic: str, worths: Worths, seed: int) -> None:
        self.searches: list[Search] = []
        self.states: list[list[State]] = [[] for _ in range(ADS)]
        self.uses_age = False
        self.with_vectors = [True]  # for the requests in turn; the others have a user
        self._producer, self._topic, self._worths, self._seed = (
            Cluster(brokers).producer(),
            topic,
            worths,
            seed,
        )
        self._rng, self._stopping, self._threads = random.Random(seed), threading.Event(), []
        for ad in range(ADS):
            self._publish(ad)
        self._producer.flush()

    def start(self, client: Client) -> Self:
        self.client, rng = client, random.Random(self._seed)
        self._repeat(lambda: self._search(rng), _SEARCH_INTERVAL_S)
        self._repeat(self._update, _UPDATE_INTERVAL_S)
        return self

    def close(self) -> None:
        are_alive = [thread.is_alive() for thread in self._threads]
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        assert all(are_alive)

    def fault(self, search: Search) -> str | None:
        """What is wrong with a reply."""
        reply = search.reply
        worths = self._worths.of(reply.model, search.user, not reply.without_history)
        found, surely, maybe = dict(zip(reply.ids, reply.scores, strict=True)), 0, 0
        if len(found) != min(K, reply.eligible) or reply.scores != sorted(found.values(), reverse=True):
            return "its length or order is wrong"
        cutoff = reply.scores[-1] if len(found) == K else 0
        for ad, states in enumerate(self.states):
            possible = _between(states, search.sent_s - reply.staleness_s, search.received_s)
            scores = [state.bid * worths[ad] for state in possible if state.admits(search.attributes)]
            surely, maybe = surely + (len(scores) == len(possible)), maybe + bool(scores)
            if ad in found and not any(math.isclose(found[ad], each, rel_tol=_TOLERANCE) for each in scores):
                return f"ad {ad} has the score {found[ad]}, and may have only {scores}"
            if ad not in found and len(scores) == len(possible) and min(scores) > cutoff * (1 + _TOLERANCE):
                return f"ad {ad} is missing"
        return None if surely <= reply.eligible <= maybe else f"{reply.eligible} ads are eligible"

    def _repeat(self, act: Callable[[], None], interval_s: float) -> None:
        def work() -> None:
            while not self._stopping.wait(interval_s):
                act()

        self._threads.append(threading.Thread(target=work))
        self._threads[-1].start()

    def _search(self, rng: random.Random) -> None:
        user, attributes = rng.randrange(USERS), {"country": rng.choice(COUNTRIES)}
        attributes |= {"age": rng.randint(15, 60)} if self.uses_age else {}
        turns = self.with_vectors
        fields = self._worths.user_fields(user, turns[len(self.searches) % len(turns)])
        request, sent_s = {"k": K, "attributes": attributes, **fields}, time.time()
        try:
            reply = self.client.search(request, timeout_s=_TIMEOUT_S)
        except Exception as error:
            reply = error
        self.searches.append(Search(user, attributes, sent_s, time.time(), reply))

    def _update(self) -> None:
        for ad in self._rng.sample(range(ADS), 3):
            self._publish(ad)
        self._producer.flush()

    def _publish(self, ad: int) -> None:
        rng = self._rng
        age = rng.choice([None, 18, 40]) if self.uses_age else None
        stop = rng.choice([None] * 6 + ["paused", "deleted"])
        state = State(rng.uniform(0.5, 5), rng.sample(COUNTRIES, 2), age, stop, time.time())
        self.states[ad].append(state)
        targeting = f"country in [{', '.join(state.countries)}]" + (f" and age in [{age}..]" if age else "")
        record = {"id": ad, "version": len(self.states[ad])} | ({stop: True} if stop else {})
        if stop != "deleted":
            record |= {"targeting": targeting, "bid": state.bid, **self._worths.ad_fields(ad)}

        def acknowledge(failure: object, _message: object) -> None:
            assert not failure, failure
            state.acknowledged_s = time.time()

        self._producer.produce(self._topic, json.dumps(record), f"ad/{ad}", on_delivery=acknowledge)


def _between(states: list[State], earliest_s: float, latest_s: float) -> list[State]:
    first = max((at for at, state in enumerate(states) if state.acknowledged_s < earliest_s), default=0)
    return [state for state in states[first:] if state.sent_s <= latest_s]
