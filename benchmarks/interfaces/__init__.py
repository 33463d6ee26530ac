"""Each feature through each interface, on inputs that nothing was tuned for."""

import tempfile
from pathlib import Path

import torch

from benchmarks.interfaces import calls, growth, loading, searches
from benchmarks.report import Report


def run(report: Report, smoke: bool, seed: int) -> str:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        parts = (searches, calls, loading, growth)
        return "; ".join([part.measure(report, Path(folder), smoke, seed) for part in parts])
