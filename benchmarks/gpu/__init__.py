"""The GPU backend against its targets. It runs from the source tree, with Mirach not installed."""

import os
import sys
from pathlib import Path

from benchmarks.report import Report

ROOT = Path(__file__).parents[2]


def run(report: Report, smoke: bool, seed: int) -> str:
    folders = {str(package.parents[1]) for package in ROOT.glob("*/mirach*/__init__.py")}
    sys.path[:0] = sorted(folders - set(sys.path))
    from mirach_kernels.backend import has_nvidia_driver

    if smoke and not has_nvidia_driver():
        os.environ["TRITON_INTERPRET"] = "1"
    from benchmarks.gpu.stages import run_stages

    return run_stages(report, smoke, seed)
