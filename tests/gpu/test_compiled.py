"""Every kernel compiles for each generation of cards, and the code for sm_90 is what it should be."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = {"clear", "expand", "match", "scan", "raise_threshold", "score_exactly", "dot"}
SHARED_BYTES = 99 * 1024  # the least that a supported card gives one block


@functools.cache
def compiled(capability):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.gpu.compiling", str(capability)]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True)
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("capability", [80, 90, 100])
def test_every_kernel_compiles(capability):
    assert {each["kernel"] for each in compiled(capability)} == KERNELS
    assert max(each["shared_bytes"] for each in compiled(capability)) <= SHARED_BYTES


def test_hopper_multiplies_with_wgmma():
    products = [each["products"] for each in compiled(90) if each["kernel"] in ("scan", "score_exactly")]
    assert products == [["wgmma s8"]] * 9 + [["wgmma f16"]] * 2


def test_hopper_loads_rows_and_vectors_16_bytes_at_a_time():
    for each in compiled(90):
        if each["kernel"] == "match":
            assert each["wide_loads"] == each["LANES"] * each["WORDS"] * 4 // (16 * 32 * each["num_warps"])
        elif each["kernel"] in ("scan", "score_exactly"):
            tile_bytes = each["ROWS"] * each["STEP"] * (2 if each["products"] == ["wgmma f16"] else 1)
            assert each["wide_loads"] >= tile_bytes // (16 * 128)
            assert each["byte_loads"] <= each.get("BLOCK", 0) // 128  # the slots' expressions


def test_hopper_spills_no_registers():
    assert [each for each in compiled(90) if each["spilled_bytes"]] == []
