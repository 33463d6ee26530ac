"""Small helpers for writing LLVM code, and the settings that every kernel function compiles with."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils

Function = TypeVar("Function", bound=Callable[..., Any])
I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))


def kernel(function: Function, inline: bool = False) -> Function:
    """Without reference counting: `search` owns all memory."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    dispatcher = numba.njit(forceinline=inline, **options)(function)
    typed = dispatcher.get_call_template  # would compile once more for each constant argument
    dispatcher.get_call_template = lambda args, named: typed(
        [numba.types.unliteral(arg) for arg in args], named
    )
    return dispatcher


def inlined(function: Function) -> Function:
    return kernel(function, inline=True)


def call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def element_pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any, pointee: Any = I8) -> Any:
    """The address of element `at` of a contiguous array, as if it were flat."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), pointee.as_pointer())


def load_as(builder: Any, pointer: Any, kind: Any, index: Any) -> Any:
    return builder.load(builder.gep(builder.bitcast(pointer, kind.as_pointer()), [index]), align=1)


def prefetch(builder: Any, address: Any) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


@contextmanager
def rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """Over 0 to `count`, which is at least 1."""
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(I64)
    yield index
    following = builder.add(index, I64(1))
    index.add_incoming(I64(0), before)
    index.add_incoming(following, builder.block)
    branch = builder.cbranch(builder.icmp_unsigned("<", following, count), body, after)
    # A loop's metadata must name itself first.
    marks = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
    marks.operands = (marks, builder.module.add_metadata(["llvm.loop.unroll.disable"]))
    branch.set_metadata("llvm.loop", marks)
    builder.position_at_end(after)


def shuffle(builder: Any, left: Any, right: Any, picks: Iterable[int]) -> Any:
    chosen = list(picks)
    return builder.shuffle_vector(left, right, ir.VectorType(I32, len(chosen))(chosen))


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, I32(0)), empty, [0] * lanes)


def joined(builder: Any, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        picks = range(2 * vectors[0].type.count)
        vectors = [shuffle(builder, *pair, picks) for pair in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def evens_and_odds(builder: Any, vectors: list[Any]) -> tuple[list[Any], list[Any]]:
    """Of the lanes of all the vectors, taken as one sequence."""
    pairs, lanes = list(zip(vectors[::2], vectors[1::2], strict=True)), 2 * vectors[0].type.count
    evens, odds = ([shuffle(builder, *pair, range(first, lanes, 2)) for pair in pairs] for first in (0, 1))
    return evens, odds


def fields_of(builder: Any, vectors: list[Any], fields: int) -> list[Any]:
    """Records that lie one after another in `vectors`, as one vector for each field."""
    if fields == 1:
        return [joined(builder, vectors)]
    evens, odds = (fields_of(builder, half, fields // 2) for half in evens_and_odds(builder, vectors))
    return [field for pair in zip(evens, odds, strict=True) for field in pair]
