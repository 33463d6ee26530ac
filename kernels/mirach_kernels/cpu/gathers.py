"""Vector operations that know the tables' layout."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mirach_kernels.cpu import codegen, isa
from mirach_kernels.cpu.codegen import I8, I32, I64, element_pointer, load_as
from mirach_kernels.cpu.lanes import LANES, Lanes

Vector = ir.VectorType


def _slots(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: range) -> list[Any]:
    first = element_pointer(context, builder, kind, array, at)
    return [builder.zext(load_as(builder, first, I32, I64(lane)), I64) for lane in lanes]


@intrinsic
def scoring_fields(_: Any, scoring: Any, slots: Any, at: Any) -> Any:
    """Peak, bias and price of the 16 ads at `slots[at:]`, all as float32."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = Vector(ir.DoubleType(), 2)
        records = [
            builder.load(element_pointer(context, builder, scoring, args[0], slot, halves), align=1)
            for slot in _slots(context, builder, slots, args[1], args[2], range(LANES))
        ]
        quarters = [codegen.joined(builder, records[first : first + 4]) for first in range(0, LANES, 4)]
        peaks_and_biases, prices = codegen.evens_and_odds(builder, quarters)
        floats = Vector(ir.FloatType(), LANES)
        fields = codegen.fields_of(builder, [builder.bitcast(half, floats) for half in peaks_and_biases], 2)
        price = builder.fptrunc(codegen.joined(builder, prices), floats)
        return context.make_tuple(builder, signature.return_type, [*fields, price])

    return types.UniTuple(Lanes(types.float32), 3)(scoring, slots, types.int64), generate


@intrinsic
def all_bits(_: Any, bits: Any, bits_at: Any) -> Any:
    """Whether the 256 bits at `bits[bits_at:]` are all set."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = Vector(I32, 8)
        words = load_as(builder, element_pointer(context, builder, bits, *args), row, I64(0))
        unset = builder.bitcast(builder.icmp_unsigned("!=", words, row([-1] * 8)), I8)
        return builder.icmp_unsigned("==", unset, I8(0))

    return types.boolean(bits, types.int64), generate


@intrinsic
def page_bits(_: Any, bits: Any, bits_at: Any, places: Any, places_at: Any) -> Any:
    """Of the 256 bits at `bits[bits_at:]`, those that the 64 bytes at `places[places_at:]` name."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        look_up, row = isa.current().look_up, Vector(I8, 64)
        table = element_pointer(context, builder, bits, args[0], args[1])
        place = load_as(builder, element_pointer(context, builder, places, args[2], args[3]), row, I64(0))
        byte_at = builder.and_(builder.lshr(place, row([3] * 64)), row([15] * 64))
        low, high = (
            look_up(builder, load_as(builder, table, Vector(I8, 16), I64(half)), byte_at) for half in (0, 1)
        )
        byte = builder.select(builder.icmp_signed("<", place, row(None)), high, low)
        single_bits = Vector(I8, 16)([1, 2, 4, 8, 16, 32, 64, -128] * 2)
        bit = look_up(builder, single_bits, builder.and_(place, row([7] * 64)))
        return builder.bitcast(builder.icmp_unsigned("!=", builder.and_(byte, bit), row(None)), I64)

    return types.uint64(bits, types.int64, places, types.int64), generate


@intrinsic
def append_slots(_: Any, slots: Any, count: Any, first: Any, mask: Any) -> Any:
    """Appends `first + i` for each bit i of the mask, and returns the new count."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        out = element_pointer(context, builder, slots, args[0], args[1], I32)
        isa.current().append(builder, out, args[2], args[3])
        return builder.add(args[1], builder.ctpop(args[3]))

    return types.int64(slots, types.int64, types.int32, types.uint64), generate


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        codegen.prefetch(builder, element_pointer(context, builder, array, *args))

    return types.void(array, types.int64), generate
