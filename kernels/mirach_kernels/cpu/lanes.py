"""Sixteen numbers that compiled code treats as one. LLVM splits them to fit the processor's registers.

Operators work lane by lane, and a scalar on the right is converted to the lanes' type. Nothing is reordered
or fused behind the code's back, so a lane's result never depends on its neighbours.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mirach_kernels.cpu import codegen
from mirach_kernels.cpu.codegen import I16, I32, I64, call, element_pointer

LANES = 16
ALL_LANES = (1 << LANES) - 1


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if kind == lanes:
        return value
    return codegen.splat(builder, context.cast(builder, value, kind, lanes.dtype), LANES)


def _define(symbol: Any, on_integers: str | None, on_floats: str | None = None) -> None:
    @type_callable(symbol)
    def _(_: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            return (
                left if isinstance(left, Lanes) and (right == left or right in types.number_domain) else None
            )

        return result

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = signature.return_type
        instruction = on_floats if isinstance(lanes.dtype, types.Float) else on_integers
        return getattr(builder, str(instruction))(
            args[0], _as_lanes(context, builder, args[1], signature.args[1], lanes)
        )

    lower_builtin(symbol, Lanes, Lanes)(lower)
    lower_builtin(symbol, Lanes, types.Number)(lower)


_define(operator.add, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.truediv, None, "fdiv")
_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")
_define(operator.lshift, "shl")


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    return Lanes(scalar)(scalar), lambda context, builder, signature, args: codegen.splat(
        builder, args[0], LANES
    )


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(element_pointer(context, builder, array, args[0], args[1], vector), align=1)

    return Lanes(array.dtype)(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(
            args[2], element_pointer(context, builder, array, args[0], args[1], args[2].type), align=1
        )

    return types.void(array, types.int64, Lanes(array.dtype)), generate


@intrinsic
def convert(_: Any, lanes: Any, number_class: Any) -> Any:
    """Integers to floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(args[0], context.get_value_type(signature.return_type))

    return Lanes(number_class.dtype)(lanes, number_class), generate


@intrinsic
def reinterpret(_: Any, lanes: Any, number_class: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return Lanes(number_class.dtype)(lanes, number_class), generate


def _pick(comparison: str) -> Any:
    @intrinsic
    def pick(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            other = _as_lanes(context, builder, args[1], right, left)
            return builder.select(builder.fcmp_ordered(comparison, args[0], other), args[0], other)

        return left(left, right), generate

    return pick


maximum, minimum = _pick(">"), _pick("<")  # the right operand, if either is NaN


@intrinsic
def magnitude(_: Any, lanes: Any) -> Any:
    name = f"llvm.fabs.v{LANES}f{lanes.dtype.bitwidth}"
    return lanes(lanes), lambda context, builder, signature, args: call(builder, name, args[0].type, *args)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend`, in one instruction where the processor has it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [
            _as_lanes(context, builder, *pair, left) for pair in zip(args, signature.args, strict=True)
        ]
        return call(builder, f"llvm.fmuladd.v{LANES}f{left.dtype.bitwidth}", args[0].type, *operands)

    return left(left, right, addend), generate


@intrinsic
def if_signed(_: Any, test: Any, signed: Any, unsigned: Any) -> Any:
    """By the sign bit of 32-bit lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.VectorType(I32, LANES))
        return builder.select(builder.icmp_signed("<", bits, bits.type(None)), args[1], args[2])

    return signed(test, signed, unsigned), generate


@intrinsic
def below(_: Any, lanes: Any, limit: Any) -> Any:
    """A bit for each lane that is below the limit. NaN is not."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(lanes.dtype, types.Float) else builder.icmp_signed
        flags = compare("<", args[0], _as_lanes(context, builder, args[1], limit, lanes))
        return builder.zext(builder.bitcast(flags, I16), I64)

    return types.int64(lanes, limit), generate
