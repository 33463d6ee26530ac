"""What lets threads share one search without the GIL. Counters are elements of int64 arrays."""

from typing import Any

import numpy as np
from numba import int64, types
from numba.extending import intrinsic

from mirach_kernels.cpu.codegen import I32, I64, call, element_pointer, kernel

_SPINS_BEFORE_YIELD = 2000


def _read_modify_write(operation: str) -> Any:
    @intrinsic
    def apply(_: Any, counters: Any, at: Any, operand: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = element_pointer(context, builder, counters, args[0], args[1], I64)
            return builder.atomic_rmw(operation, pointer, args[2], "acq_rel")

        return types.int64(counters, types.int64, types.int64), generate

    return apply


fetch_add, exchange = _read_modify_write("add"), _read_modify_write("xchg")


@intrinsic
def _read(_: Any, counters: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(
            element_pointer(context, builder, counters, args[0], args[1], I64), "acquire", 8
        )

    return types.int64(counters, types.int64), generate


@intrinsic
def _yield(_: Any) -> Any:
    return types.int32(), lambda context, builder, signature, args: call(builder, "sched_yield", I32)


@kernel
def wait_for(counters: np.ndarray, at: int, value: int) -> None:
    spins = 0
    while _read(counters, at) != value:
        spins += 1
        if spins > _SPINS_BEFORE_YIELD:
            _yield()  # the thread that we wait for may need this core


@kernel
def lock(counters: np.ndarray, at: int) -> None:
    while exchange(counters, at, 1):
        wait_for(counters, at, int64(0))
