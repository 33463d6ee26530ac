"""`Index` on the standard workload against its peers, with matching and Python included."""

import faiss
import torch

from benchmarks.report import Report
from benchmarks.search import large, loading, small


def run(report: Report, smoke: bool, seed: int) -> str:
    faiss.omp_set_num_threads(1)
    torch.set_num_threads(1)
    small.measure(report, smoke, seed)
    loading.measure(report, smoke, seed)
    return large.measure(report, smoke, seed)
