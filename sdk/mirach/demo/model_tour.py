"""Trains a model on a story's logs, measures it, serves it on loopback, and asks it about a few users."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from mirach.client import Client
from mirach.demo.scenario import Json, Story
from mirach.index import Index
from mirach_features import MemoryStore, Reader
from mirach_features.offline.load import load
from mirach_features.offline.logs import Naming
from mirach_model.data.logs import Logs
from mirach_model.evaluation.run import evaluate
from mirach_model.evaluation.table import lines
from mirach_model.inputs.users import RECENT_ADS
from mirach_model.settings import Recipe, Settings
from mirach_model.training.run import train
from mirach_node.serving.meters import Meters
from mirach_node.serving.node import Node
from mirach_node.serving.server import Listener, Server

Say = Callable[[str], None]
_SHOWN_ADS = 4
_DAY_S = 86_400


def model_tour(story: Story, backend: str, say: Say) -> None:
    say(f"\nThose vectors were given. Now a model learns its own, from {story.summary}.")
    logs, store = Logs(story.events, story.ads, story.profiles), MemoryStore()
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder) / "demo"
        train(logs, bundle, Recipe(**story.recipe), Settings(**story.settings), name="demo", say=say)
        result = evaluate(
            bundle, logs, lambda dim: Index(dim, backend=backend), dot_product=False, most_requests=500
        )
        say("\n" + "\n".join(lines(result)))
        index = Index(model=bundle, store=store, backend=backend)
    index.apply({"id": ad, "targeting": "true", "features": features} for ad, features in story.ads.items())
    load(store, story.events, story.profiles | {"time": [0] * len(story.profiles["user"])}, Naming())
    (node := Node(index.shard, meters := Meters(), index.apply)).open()
    with Server(node, meters, Listener(port=0, drain_delay_s=0)) as server, Client(server.address) as client:
        say(f"\nServing {index.model.name} over gRPC, at {server.address}. Requests carry only the user.")
        _ask(story, client, store, Reader(store, features=index.model.feature_configs), say)


def _ask(story: Story, client: Client, store: MemoryStore, reader: Reader, say: Say) -> None:
    now, new_id = int(max(story.events["time"])) + _DAY_S, max(story.ads) + 1

    def clicked(user: int | str) -> list[int]:
        return [ad for ad in reader.read(user, now=now)[RECENT_ADS] if ad is not None]

    def request(user: int | str, k: int = _SHOWN_ADS) -> Json:
        seen = [ad for each, ad in zip(story.events["user"], story.events["ad"], strict=True) if each == user]
        return {"k": k, "now": now, "user": {"id": user}, "exclude": {"ads": seen + clicked(user)}}

    def show(user: int | str) -> None:
        reply = client.search(request(user))
        for ad, ecpm in zip(reply.ids, reply.scores, strict=True):
            say(f"{ad:>8}  p = {ecpm / 1000:.3f}  {story.title(ad)}")

    for user in story.users:
        say(f"\nUser {user} last clicked: {'; '.join(map(story.title, clicked(user)[:6])) or 'nothing'}.")
        show(user)
    say("\nA user whom nobody has seen before:")
    show("newcomer")
    say(f"\nThe newcomer clicks ad {(first := story.first_click)}, {story.title(first)}. Without retraining:")
    store.write([{"user": "newcomer", "time": now - 30, "fields": {"ad": first, "clicked": True}}])
    show("newcomer")

    client.apply([{"id": new_id, "targeting": "true", "features": story.ads[first]}])
    ranked = client.search(request("newcomer", min(len(story.ads) + 1, 16_384))).ids
    place = f"{ranked.index(new_id) + 1:,}" if new_id in ranked else "last"
    say(f"\nA new ad like that one, known by its content alone, ranks {place} of {len(ranked):,} for them.")
    seconds, timed = [], request(next(iter(story.users)), 100)
    for _ in range(200):
        start = time.perf_counter()
        client.search(timed)
        seconds.append(time.perf_counter() - start)
    say(f"Features, towers, search and gRPC take {1000 * statistics.median(seconds):.2f} ms (median).")
