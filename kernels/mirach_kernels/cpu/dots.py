"""Exact INT8 dot products of 16 ads with 8 or 16 columns of weights.

    weights  [step, group of 8 columns, column, dim in step], in the processor's weight type
    out      int32 [group, ad, column]: products with the stored bytes, which still include their offset

The last step may read into the next ad's vector, where the weights are zero.

Each step also begins to load a line of the next 16 ads, so that memory and arithmetic work at the same time.
A call that is one of several `parts` for the same ads loads only its own part of those vectors.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mirach_kernels.cpu import codegen, isa
from mirach_kernels.cpu.codegen import I8, I32, I64, element_pointer, load_as
from mirach_kernels.cpu.isa import COLUMNS, STEP_DIMS
from mirach_kernels.cpu.lanes import LANES, Lanes

STEP_WEIGHTS = 2 * COLUMNS * STEP_DIMS  # values, then keys
GROUP_PRODUCTS = COLUMNS * LANES
TILE = 2 * GROUP_PRODUCTS
_SHORT_DIM = 128  # the caller loads all of such a vector


def _dots(groups: int) -> Any:
    @intrinsic
    def dots(
        _: Any, vectors: Any, slots: Any, at: Any, weights: Any, first: Any, out: Any, out_at: Any, part: Any
    ) -> Any:
        """For the ads at `slots[at:]`. `part` is (number, parts)."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            dim = builder.extract_value(context.make_array(vectors)(context, builder, args[0]).shape, 1)
            places = [(0, I64(0)), (1, args[2]), (3, args[4]), (5, args[6])]
            pointers = [element_pointer(context, builder, signature.args[n], args[n], at) for n, at in places]
            numbers = [dim, *cgutils.unpack_tuple(builder, args[7])]
            builder.call(_function(builder.module, groups), [*numbers, *pointers])

        index = types.int64
        return types.void(
            vectors, slots, index, weights, index, out, index, types.UniTuple(index, 2)
        ), generate

    return dots


value_dots, value_and_key_dots = _dots(1), _dots(2)


def _function(module: Any, groups: int) -> Any:
    """A function of its own, never inlined or unrolled: either makes LLVM spill its registers."""
    kind = ir.FunctionType(ir.VoidType(), [I64, I64, I64, *[I8.as_pointer()] * 4])
    function = ir.Function(module, kind, module.get_unique_name("dots"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder, unit = ir.IRBuilder(function.append_basic_block()), isa.current()
    dim, part, parts, vectors, slots, weights, out = function.args
    per_ad = COLUMNS // unit.columns_per_vector
    at_once = max(1, min(8, unit.sum_registers // (per_ad * groups)))
    steps = builder.udiv(builder.add(dim, I64(STEP_DIMS - 1)), I64(STEP_DIMS))
    zero = ir.VectorType(I32, unit.sums_per_vector)(None)
    stride = builder.udiv(I64(STEP_DIMS), parts)
    own_part = builder.mul(builder.mul(part, steps), stride)

    def row(ad: Any) -> Any:
        return builder.gep(vectors, [builder.mul(builder.zext(load_as(builder, slots, I32, ad), I64), dim)])

    for first in range(0, LANES, at_once):
        rows = [row(I64(first + ad)) for ad in range(at_once)]
        sums = [
            [cgutils.alloca_once_value(builder, zero) for _ in range(at_once * per_ad)] for _ in range(groups)
        ]
        with codegen.rolled_loop(builder, steps) as step:
            with builder.if_then(builder.icmp_unsigned(">", dim, I64(_SHORT_DIM))):
                upcoming = row(builder.add(builder.urem(step, I64(at_once)), I64(LANES + first)))
                offset = builder.add(own_part, builder.mul(step, stride))
                codegen.prefetch(builder, builder.gep(upcoming, [offset]))
            ads = [unit.spread(builder, load_as(builder, each, I64, step)) for each in rows]
            for group, cells in enumerate(sums):
                for index, cell in enumerate(cells):
                    place = builder.add(
                        builder.mul(step, I64(2 * per_ad)), I64(group * per_ad + index % per_ad)
                    )
                    columns = load_as(builder, weights, unit.weights_vector(), place)
                    builder.store(
                        unit.multiply_add(builder, builder.load(cell), ads[index // per_ad], columns), cell
                    )
        for group, cells in enumerate(sums):
            _store_by_ad(builder, [builder.load(cell) for cell in cells], out, group * LANES + first, at_once)
    builder.ret_void()
    return function


def _store_by_ad(builder: Any, sums: list[Any], out: Any, first_row: int, ads: int) -> None:
    """Adds up each column's partial sums, and leaves a row of 8 columns for each ad."""
    while len(sums) * sums[0].type.count > COLUMNS * ads:
        sums = list(map(builder.add, *codegen.evens_and_odds(builder, sums)))
    for index, total in enumerate(sums):
        place = first_row * COLUMNS // total.type.count + index
        builder.store(
            total, builder.gep(builder.bitcast(out, total.type.as_pointer()), [I64(place)]), align=4
        )


@intrinsic
def by_column(_: Any, products: Any, first: Any) -> Any:
    """The 16 ads' rows at `products[first:]`, as 8 columns."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = element_pointer(context, builder, products, args[0], args[1])
        rows = [load_as(builder, start, ir.VectorType(I32, LANES), I64(index)) for index in range(COLUMNS)]
        return context.make_tuple(builder, signature.return_type, codegen.fields_of(builder, rows, COLUMNS))

    return types.UniTuple(Lanes(types.int32), COLUMNS)(products, types.int64), generate
