"""Starting a service, and changing one feature under it."""

import statistics
import subprocess
import sys
import time

from benchmarks.features.serving import Case
from benchmarks.features.timing import seconds
from benchmarks.report import Report
from mirach_features import Reader, Registry, Store, events, feature

_SERVICE = """
import os, sys
from mirach_features import Reader
from mirach_features.stores.redis import RedisStore
values = Reader(RedisStore(sys.argv[1])).read("u0", timeout_s=60)
os._exit(len(values) != int(sys.argv[2]) or bool(values.store_error))
"""


def run(report: Report, case: Case, store: Store, url: str) -> str:
    command = [sys.executable, "-c", _SERVICE, url, str(len(case.configs))]
    start_s = statistics.median(seconds(lambda: subprocess.run(command, check=True)) for _ in range(3))
    report.at_most("start-up: a new process, to its first answer", start_s, 3, "s")

    reload_s = min(seconds(lambda: Reader(store).close()) for _ in range(3))
    registry, original = Registry(store), case.configs[0]
    deploys, rollbacks = [], []
    with Reader(store) as reader:

        def until_live(version: str) -> None:
            while reader.plan.root(original.name).id != version:
                time.sleep(0.001)
            assert reader.read(**case.requests[0]).plan.root(original.name).id == version

        for days in range(100, 107):
            changed = feature(original.name, events.within(f"{days}d").count())
            deploys.append(seconds(lambda f=changed: until_live(registry.deploy([f]).deployed[0].version)))
            rollbacks.append(seconds(lambda: until_live(registry.rollback(original.name).version)))
    report.at_most(
        "one feature deployed, until it is served; the slowest of 7", max(deploys) * 1000, 1000, "ms"
    )
    report.at_most("one feature rolled back, likewise", max(rollbacks) * 1000, 1000, "ms")
    one_s = max(statistics.median(deploys), statistics.median(rollbacks))
    measure = f"the median ({one_s * 1000:.0f} ms) against rebuilding the plan ({reload_s:.2f} s)"
    report.at_least(measure, reload_s / one_s, 7, "x")
    return f"start-up {start_s:.1f} s, one release {one_s * 1000:.0f} ms"
