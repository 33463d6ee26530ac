"""The operator on a real control plane: changes under load with real processes, and then its pace."""

from benchmarks.cluster import changes, pace
from benchmarks.report import Report
from tests.operator.site import installed_cluster


def run(report: Report, smoke: bool, seed: int) -> str:
    """`python -m benchmarks cluster.changes` and `cluster.pace` each run one half."""
    with installed_cluster() as cluster:
        halves = [half.measure(report, cluster, smoke, seed) for half in (changes, pace)]
    return f"cluster: {'; '.join(halves)}"
