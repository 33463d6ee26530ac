"""20,000 features as one plan, against Apache Hamilton, the same features unshared, and Feast."""

import random

from benchmarks.features import online, releases, serving, workload
from benchmarks.report import Report
from mirach_features import Registry
from mirach_features.stores.redis import RedisStore
from tests.services.redis import Redis

_USERS = 20


def run(report: Report, smoke: bool, seed: int) -> str:
    """A smoke run leaves the peers out, since they take minutes to install."""
    rng = random.Random(seed)
    feature_count, event_count, repeats = (300, 200, 20) if smoke else (20_000, 1000, 2000)
    features = workload.make_features(rng, feature_count)
    users = [f"u{number}" for number in range(_USERS)]
    records = [record for user in users for record in workload.make_records(rng, user, event_count)]
    requests = [workload.make_request(rng, user) for user in users]
    with Redis() as server, RedisStore(server.url) as store:
        assert not store.write(records)
        deployment = Registry(store).deploy(features)
        assert not deployment.faults
        case = serving.Case(deployment.deployed, records, requests, repeats, has_peers=not smoke)
        report.section(f"{feature_count:,} features, {event_count:,} events a user")
        headlines = [serving.run(report, case, store, rng)]
        report.section("Releases, through Redis")
        headlines.append(releases.run(report, case, store, server.url))
        report.section("50 features, through Redis")
        headlines.append(online.run(report, case, store, server.port))
    return "features: " + "; ".join(headlines)
