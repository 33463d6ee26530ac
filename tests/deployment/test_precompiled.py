"""Compiled code made ahead of time, as the image carries it."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from llvmlite.binding import get_host_cpu_features

from mirach.cli import main
from mirach.precompiled.levels import LEVELS, best_level

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not get_host_cpu_features().get("avx2"), reason="needs AVX2"
)
# A server on the lowest level, whose scratch memory has other types than this machine's may have.
ON_AVX2 = """
import sys
from mirach.precompiled import levels
levels.LEVELS = {"avx2": levels.LEVELS["avx2"]}
from mirach.cli import main
main(sys.argv[1:], standalone_mode=False)
from mirach.precompiled.signatures import learn
learn()
"""


def test_a_processor_gets_the_best_level_that_it_can_run():
    for level, needs in LEVELS.items():
        assert best_level([*needs.split(), "something-newer"]) == level
    skylake = [*LEVELS["avx2"].split(), "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"]
    assert best_level(skylake) == "avx2"
    assert best_level(["sse4.2", "avx"]) is None
    assert set(" ".join(LEVELS.values()).split()) <= get_host_cpu_features().keys()


def test_another_processor_compiles_nothing_and_gives_the_same_answers(tmp_path):
    built = tmp_path / "built"
    subprocess.run([sys.executable, "-m", "mirach.precompiled", built, "--level=avx2"], check=True)
    search = ["search", "--json", "--backend=cpu", f"--index={EXAMPLES}/index.yaml"]
    search += [f"--ads={EXAMPLES}/ads.jsonl", f"{EXAMPLES}/requests.jsonl"]
    settings = {"HOME": str(tmp_path), "MIRACH_PRECOMPILED": str(built), "NUMBA_DEBUG_CACHE": "1"}
    lines = subprocess.check_output(
        [sys.executable, "-c", ON_AVX2, *search], env=os.environ | settings, text=True
    ).splitlines()
    data = [line for line in lines if line.startswith("[cache] data")]
    assert data and all(f"loaded from '{tmp_path}/.cache/mirach/avx2/" in line for line in data)
    answers = [json.loads(line)["ids"] for line in lines if line.startswith("{")]
    assert answers == [
        json.loads(line)["ids"] for line in CliRunner().invoke(main, search).stdout.splitlines()
    ]


def test_a_home_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    result = CliRunner().invoke(
        main, [f"--precompiled={tmp_path}", "search"], env={"HOME": f"{tmp_path}/file"}
    )
    assert result.exit_code == 2 and "HOME, which must be writable" in result.stderr
