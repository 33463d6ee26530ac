"""The standard workload: ads and requests, generated from a seed."""

from benchmarks.workload.workload import Workload

__all__ = ["Workload"]
