"""Two small models, with their ads and users."""

import json

import numpy as np

from mirach import Index
from mirach_features import MemoryStore, Reader
from tests.model.bundles import ADS, EVENTS, PROFILES, START_S, USERS, as_columns

ATTRIBUTES = {"country": "string", "age": "integer"}
NOW_S = START_S + 200_000
REQUESTS = [{"k": 10, "now": NOW_S, "user": {"id": user["id"]}} for user in USERS]


def filled(store):
    assert not store.write([*EVENTS, *PROFILES])
    return store


STORE = filled(MemoryStore())


def indexed(model, ads=ADS, store=STORE, **options):
    index = Index(attributes=ATTRIBUTES, backend="cpu", model=model, store=store, **options)
    assert not index.apply(ads).rejected
    return index


def by_hand(model, request):
    """The same request, with experts from the reader and the towers."""
    user = {"user": request["user"].get("id"), "fields": request["user"].get("features"), "now": NOW_S}
    made = model.encode_users(Reader(STORE, features=model.feature_configs).read_many([user]))
    experts = {name: np.array(part[0]) for name, part in zip(("values", "keys", "biases"), made, strict=True)}
    return request | {"user": None, "experts": experts}


def write_spec(file, dim, model=None):
    spec = {"dim": dim, "attributes": ATTRIBUTES, "model": model and {"path": str(model)}}
    file.write_text(json.dumps({"apiVersion": "mirach.dev/v1alpha1", "kind": "RetrievalIndex", "spec": spec}))
    return file


def write_inputs(folder):
    """The options that load them."""
    (folder / "ads.jsonl").write_text("\n".join(map(json.dumps, ADS)))
    for name, records in (("events", EVENTS), ("profiles", PROFILES)):
        columns = as_columns(records)
        rows = [map(str.title, columns), *zip(*columns.values(), strict=True)]
        (folder / f"{name}.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return [
        f"--{name.partition('.')[0]}={folder / name}" for name in ("ads.jsonl", "events.csv", "profiles.csv")
    ]
