"""Raw access to contiguous arrays, for compiled code. Offsets and counts are in elements."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), _I8.as_pointer())


def _call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def load_word(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes as an int64, at any alignment."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(
            builder.bitcast(_address(context, builder, data, *args), _I64.as_pointer()), align=1
        )

    return types.int64(data, types.int64), generate


@intrinsic
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(
            args[2], builder.bitcast(_address(context, builder, data, *args[:2]), _I64.as_pointer()), 1
        )

    return types.void(data, types.int64, types.int64), generate


@intrinsic
def move(_: Any, target: Any, target_at: Any, source: Any, source_at: Any, count: Any) -> Any:
    """The two ranges may overlap."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ends = _address(context, builder, target, *args[:2]), _address(context, builder, source, *args[2:4])
        cgutils.raw_memmove(builder, *ends, args[4], target.dtype.bitwidth // 8)

    return types.void(target, types.int64, source, types.int64, types.int64), generate


@intrinsic
def compare(_: Any, left: Any, left_at: Any, right: Any, right_at: Any, count: Any) -> Any:
    """Negative, zero or positive, as the left bytes sort before, with or after the right."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ends = _address(context, builder, left, *args[:2]), _address(context, builder, right, *args[2:4])
        return _call(builder, "memcmp", _I32, *ends, args[4])

    return types.int32(left, types.int64, right, types.int64, types.int64), generate


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, *args)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.int64), generate
