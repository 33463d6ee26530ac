import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_benchmark_runs_every_stage_from_the_source_tree(tmp_path, monkeypatch):
    others = [each for each in os.environ.get("PYTHONPATH", "").split(":") if not each.startswith(str(ROOT))]
    monkeypatch.setenv("PYTHONPATH", ":".join(others))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "benchmarks", "gpu", "--smoke", "--seed", "3"]
    assert "the answers agree" in subprocess.check_output(command, cwd=ROOT, text=True)
    (path,) = tmp_path.glob("*/gpu.json")
    figures = json.loads(path.read_text())
    rates = ("scored_per_s", "matched_per_s", "eligible_per_s", "grpc_eligible_per_s")
    assert all(figures[name] > 0 for name in rates)
    assert figures["device"] and figures["versions"]["triton"] and len(figures["growth"]) == 4
    assert list(figures["not_measured"]) == ["INT8 against FP16"]
