import json
import subprocess
import sys
from types import SimpleNamespace

from tests.gpu import bare
from tests.gpu.devices import IS_INTERPRETED

SHORTCUTS = "import pytest, tests.gpu.shortcuts as module; module.take_shortcuts(pytest.MonkeyPatch()); "
BENCHMARK = "from benchmarks.__main__ import main; main()"
FIGURES = """scored_per_s bandwidth_percent against_plain_dot int8_against_fp16 matched_per_s eligible_per_s
    grpc_eligible_per_s grpc_p99_ms linr_ms linr_ms_without_graphs against_torch_at_1 against_torch_at_10
    against_torch_at_30 growth_ratio"""


def test_the_benchmark_runs_every_stage_from_the_source_tree_with_few_packages(tmp_path):
    command = [sys.executable, "-c", SHORTCUTS * IS_INTERPRETED + BENCHMARK, "gpu", "--smoke", "--seed", "3"]
    output = subprocess.check_output(command, cwd=bare.ROOT, env=bare.environment(tmp_path), text=True)
    (path,) = tmp_path.glob("*/gpu.json")
    figures = json.loads(path.read_text())
    assert "the answers agree" in output and all(figures[name] > 0 for name in FIGURES.split())
    assert figures["device"] and figures["versions"]["triton"] and len(figures["growth"]) == 4
    assert figures["float_top_k_kept"]["fp16"] == 1 and figures["float_top_k_kept"]["int8"] >= 0.8
    assert figures["graphs"] and not figures["not_measured"]


def test_the_benchmark_goes_on_without_graphs_that_fail(tmp_path, monkeypatch):
    from benchmarks.gpu.results import Results
    from benchmarks.gpu.stages import Stages
    from benchmarks.report import Report
    from mirach_kernels.gpu.settings import Settings

    def fail(corpus, size):
        raise RuntimeError("the capture was invalidated")

    monkeypatch.setattr("benchmarks.gpu.stages.check_graphs", fail)
    stages, device = Stages.__new__(Stages), SimpleNamespace()
    stages.results, stages.sizes = Results(Report(), tmp_path / "gpu.json"), SimpleNamespace(batch=2)
    stages._settings, stages._may_use_graphs = Settings(), True
    stages._check_graphs(SimpleNamespace(backend=SimpleNamespace(device=device)))
    assert not device.settings.graphs
    assert "invalidated" in stages.results.figures["not_measured"]["With CUDA graphs"]
