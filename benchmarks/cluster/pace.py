"""How soon the operator acts. The control plane is real, and pods only pretend to run."""

import os
import random
import statistics
import time
from collections import Counter
from pathlib import Path

from benchmarks.report import Report
from mirach_operator.kinds import CHILDREN
from mirach_operator.running.mirror import label_selector
from tests.operator.resources import index
from tests.operator.site import Applied, Operator, installed_cluster
from tests.services.kubelet import Kubelet
from tests.services.kubernetes import Kubernetes
from tests.services.process import wait_until

RESOURCES, CHANGES = 100, 20
_QUIET_S = 6  # longer than the operator's own rounds


def run(report: Report, smoke: bool, seed: int) -> str:
    with installed_cluster() as cluster:
        return measure(report, cluster, smoke, seed)


def measure(report: Report, cluster: Kubernetes, smoke: bool, seed: int) -> str:
    count, namespace, rng = 2 if smoke else RESOURCES, cluster.add_namespace(), random.Random(seed)
    cluster.add_node("pace")
    with Kubelet(cluster, run=False), Operator(cluster, f"--namespace={namespace}") as operator:
        earlier, used, began_s = len(operator.writes()), _cpu_seconds(cluster, operator), time.monotonic()
        indexes = [Applied(cluster, index(f"ads-{number}"), namespace) for number in range(count)]
        for each in indexes:
            each.until_reason("Ready", 300)
        settled_s, used = time.monotonic() - began_s, _cpu_seconds(cluster, operator) - used
        time.sleep(0.5)  # for the last events
        writes = len(operator.writes())
        time.sleep(0 if smoke else _QUIET_S)
        idle_writes = len(operator.writes()) - writes
        children = sum(
            len(cluster.api.list(kind.plural, namespace, label_selector(kind))) for kind in CHILDREN
        )
        delays_s = [_scale(each) for each in rng.sample(indexes, min(count, CHANGES))]
    report.section(f"{count} indexes at once: {children:,} children and {4 * count} pods")
    report.at_most("From the first apply until all are Ready", settled_s, 30, "s")
    report.note("CPU seconds", ", ".join(f"{name} {seconds:.1f}" for name, seconds in used.most_common()))
    report.note("The operator's writes until then", f"{writes - earlier:,}")
    report.at_most(f"Its writes in the next {_QUIET_S} s", idle_writes, 0, "")
    report.note(
        "From a spec change until its Deployment has it, median", f"{statistics.median(delays_s):.2f} s"
    )
    report.at_most(f"The worst of {len(delays_s)}", max(delays_s), 1, "s")
    return f"{count} indexes settle in {settled_s:.0f} s, and a change is acted on in {max(delays_s):.2f} s"


def _cpu_seconds(cluster: Kubernetes, operator: Operator) -> Counter[str]:
    used = Counter({"stand-in": time.process_time()})
    for name, service in {"operator": operator, **cluster.components}.items():
        fields = Path(f"/proc/{service.process.pid}/stat").read_text().rpartition(")")[2].split()
        used[name.removeprefix("kube-")] = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return used


def _scale(applied: Applied) -> float:
    began_s, name = time.monotonic(), f"{applied.name}-cpu1-0"
    applied.change(replicas=2)
    wait_until(lambda: applied.api.get("deployments", name, applied.namespace)["spec"]["replicas"] == 2)
    return time.monotonic() - began_s
