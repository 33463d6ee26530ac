"""Where the GPU kernels run in tests: on a card if there is one, and otherwise in Triton's interpreter."""

import importlib.util
import os

import pytest

from mirach_kernels.backend import has_nvidia_driver
from tests.gpu.shortcuts import take_shortcuts

HAS_TRITON = all(importlib.util.find_spec(name) for name in ("torch", "triton"))
NO_TRITON = "the gpu backend needs torch and Triton: pip install '.[gpu]'"


def _has_card():
    if not (HAS_TRITON and has_nvidia_driver()):
        return False
    import torch

    return torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)


# Triton reads this when it is first imported, which is after the tests have been collected.
if not _has_card():
    os.environ["TRITON_INTERPRET"] = "1"
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def require_gpu(request):
    if not HAS_TRITON:
        pytest.skip(NO_TRITON)
    if IS_INTERPRETED and request.node.get_closest_marker("large"):
        pytest.skip("too large for Triton's interpreter; it runs on a card")
    if IS_INTERPRETED:
        take_shortcuts(request.getfixturevalue("monkeypatch"))
