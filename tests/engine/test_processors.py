"""The CPU kernel's other vector paths. Numba is told to compile for a lesser processor than this one."""

import os
import pickle
import platform
import subprocess
import sys

import llvmlite.binding
import pytest

from mirach import Index
from mirach_kernels.reference import ReferenceBackend
from tests.oracle import ATTRIBUTES, LABELS, World

AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt"
PATHS = {
    "Portable": "",
    "Avx2": AVX2,
    "AvxVnni": f"{AVX2},+avxvnni",
    "Avx512Vnni": f"{AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni",
}
# Only the kernel is compiled afresh. The index that feeds it comes from the parent, ready made.
PROGRAM = """
import pickle, sys
from mirach_kernels.cpu import isa
from mirach_kernels.cpu.backend import CpuBackend

answers = []
for tables, batch in pickle.load(sys.stdin.buffer):
    (backend := CpuBackend(1)).update(tables, None)
    answers.append([(each.best["id"].tolist(), each.eligible) for each in backend.search(batch)])
print(type(isa.current()).__name__, answers)
"""


@pytest.fixture(scope="module")
def work():
    problems, answers = [], []

    class Recorder(ReferenceBackend):
        def search(self, batch):
            problems.append((self._tables, batch))
            found = super().search(batch)
            answers.append([(each.best["id"].tolist(), each.eligible) for each in found])
            return found

    for dim in (7, 128):
        world, index = World(dim, 1500, dim), Index(dim, ATTRIBUTES, LABELS, "reference")
        index.shard._backend.__class__ = Recorder
        index.apply(world.records(2000))
        index.search_many([world.request() for _ in range(12)])
    return pickle.dumps(problems), answers


@pytest.mark.parametrize("path", PATHS)
def test_each_path_equals_the_reference(work, path):
    has = llvmlite.binding.get_host_cpu_features()
    if platform.machine() != "x86_64" or not all(
        has.get(name[1:]) for name in PATHS[path].split(",") if name
    ):
        pytest.skip(f"this processor cannot run the {path} path")
    settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": PATHS[path]}
    child = subprocess.run(
        [sys.executable, "-c", PROGRAM], input=work[0], env=os.environ | settings, capture_output=True
    )
    assert child.stdout.decode().strip() == f"{path} {work[1]}", child.stderr.decode()
