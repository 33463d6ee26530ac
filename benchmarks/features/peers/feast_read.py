"""Feast's online read of one feature view from Redis: the faster of a feature service and a list of names."""

import json
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime

import pandas as pd
from feast import Entity, FeatureService, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
from feast.types import Float64


def main(folder):
    job = json.load(sys.stdin)
    rows = [
        {"user": each["user"], **{name: each["fields"][name] for name in job["names"]}}
        for each in job["profiles"]
    ]
    frame = pd.DataFrame(rows).assign(time=datetime.now(UTC))
    frame.to_parquet(f"{folder}/profiles.parquet")
    config = RepoConfig(
        project="peer",
        provider="local",
        registry={"path": f"{folder}/registry.db", "cache_ttl_seconds": 0},  # 0 caches for ever
        online_store={"type": "redis", "connection_string": f"127.0.0.1:{job['port']}"},
        entity_key_serialization_version=3,
    )
    user = Entity(name="user", join_keys=["user"], value_type=ValueType.STRING)
    view = FeatureView(
        name="profile",
        entities=[user],
        schema=[Field(name=name, dtype=Float64) for name in job["names"]],
        source=FileSource(path=f"{folder}/profiles.parquet", timestamp_field="time"),
    )
    store = FeatureStore(config=config)
    store.apply([user, view, FeatureService(name="model", features=[view])])
    store.write_to_online_store("profile", frame)

    medians = []
    for features in (store.get_feature_service("model"), [f"profile:{name}" for name in job["names"]]):
        timings = []
        for number in reversed(range(job["repeats"])):
            entities = [{"user": rows[number % len(rows)]["user"]}]
            start = time.perf_counter()
            values = store.get_online_features(features, entities).to_dict()
            timings.append(time.perf_counter() - start)
        medians.append(statistics.median(timings) * 1000)
    print(json.dumps({"p50_ms": min(medians), "values": {name: values[name][0] for name in job["names"]}}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
