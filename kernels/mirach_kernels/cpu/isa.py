"""The three operations that each family of processors does with its own instructions."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from mirach_kernels.cpu.codegen import I1, I8, I16, I32, I64, call, joined, shuffle, splat

STEP_DIMS = 8  # of one ad, multiplied at a time
COLUMNS = 8  # expert vectors, multiplied at a time
Vector = ir.VectorType


class Portable:
    """Plain vector code, which LLVM turns into SSE or NEON. The others replace what they can do better."""

    weight_type: type = np.int16
    columns_per_vector = 1
    sums_per_vector = 4
    sum_registers = 8
    removes_offset = False  # from the stored bytes; if not, the caller corrects the result

    def weights_vector(self) -> Any:
        return Vector(
            ir.IntType(8 * np.dtype(self.weight_type).itemsize), STEP_DIMS * self.columns_per_vector
        )

    def spread(self, builder: Any, dims: Any) -> Any:
        """Eight bytes of an ad, once for each column of a vector."""
        repeated = self._repeated(builder, dims)
        return builder.zext(repeated, Vector(I16, repeated.type.count))

    def multiply_add(self, builder: Any, sums: Any, ad: Any, weights: Any) -> Any:
        lanes = ad.type.count
        products = builder.mul(
            builder.sext(ad, Vector(I32, lanes)), builder.sext(weights, Vector(I32, lanes))
        )
        evens, odds = (shuffle(builder, products, products, range(first, lanes, 2)) for first in (0, 1))
        return builder.add(sums, builder.add(evens, odds))

    def look_up(self, builder: Any, table: Any, indices: Any) -> Any:
        """64 indices into a table of 16 bytes."""
        found = indices
        for lane in map(I32, range(64)):
            byte = builder.extract_element(table, builder.extract_element(indices, lane))
            found = builder.insert_element(found, byte, lane)
        return found

    def append(self, builder: Any, out: Any, first: Any, mask: Any) -> None:
        """Writes `first + i` for each bit i of a 64-bit mask. It may overwrite 64 elements."""
        places = [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)]
        kind = ir.ArrayType(Vector(I8, 8), 256)
        table = cgutils.global_constant(builder, builder.module.get_unique_name("places"), kind(places))
        for part in range(0, 64, 8):
            byte = builder.and_(builder.lshr(mask, I64(part)), I64(255))
            offsets = builder.zext(builder.load(builder.gep(table, [I32(0), byte]), align=1), Vector(I32, 8))
            slots = builder.add(offsets, splat(builder, builder.add(first, I32(part)), 8))
            builder.store(slots, builder.bitcast(out, slots.type.as_pointer()), align=4)
            out = builder.gep(out, [builder.ctpop(byte)])

    def _repeated(self, builder: Any, dims: Any) -> Any:
        count = self.columns_per_vector
        return builder.bitcast(splat(builder, dims, count), Vector(I8, STEP_DIMS * count))

    def _look_up_with(self, builder: Any, name: str, width: int, table: Any, indices: Any) -> Any:
        tables = shuffle(builder, table, table, [lane % 16 for lane in range(width)])
        parts = [shuffle(builder, indices, indices, range(at, at + width)) for at in range(0, 64, width)]
        return joined(builder, [call(builder, name, part.type, tables, part) for part in parts])


class Avx2(Portable):
    columns_per_vector, sums_per_vector, sum_registers = 2, 8, 8

    def multiply_add(self, builder: Any, sums: Any, ad: Any, weights: Any) -> Any:
        return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, ad, weights))

    def look_up(self, builder: Any, table: Any, indices: Any) -> Any:
        return self._look_up_with(builder, "llvm.x86.avx2.pshuf.b", 32, table, indices)


class AvxVnni(Avx2):
    weight_type = np.int8
    columns_per_vector, sums_per_vector, sum_registers = 4, 8, 8

    def spread(self, builder: Any, dims: Any) -> Any:
        return self._repeated(builder, dims)

    def multiply_add(self, builder: Any, sums: Any, ad: Any, weights: Any) -> Any:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{8 * ad.type.count}", sums.type, sums, ad, weights)


class Avx512Vnni(AvxVnni):
    columns_per_vector, sums_per_vector, sum_registers = 8, 16, 16

    def look_up(self, builder: Any, table: Any, indices: Any) -> Any:
        return self._look_up_with(builder, "llvm.x86.avx512.pshuf.b.512", 64, table, indices)

    def append(self, builder: Any, out: Any, first: Any, mask: Any) -> None:
        ints = Vector(I32, 16)
        for part in range(0, 64, 16):
            bits = builder.trunc(builder.lshr(mask, I64(part)), I16)
            slots = builder.add(splat(builder, first, 16), ints(list(range(part, part + 16))))
            chosen = builder.bitcast(bits, Vector(I1, 16))
            packed = call(builder, "llvm.x86.avx512.mask.compress.v16i32", ints, slots, slots, chosen)
            builder.store(packed, builder.bitcast(out, ints.as_pointer()), align=4)
            out = builder.gep(out, [builder.ctpop(builder.zext(bits, I64))])


class Avx512Vbmi2(Avx512Vnni):
    def append(self, builder: Any, out: Any, first: Any, mask: Any) -> None:
        row, ints = Vector(I8, 64), Vector(I32, 16)
        places, chosen = row(list(range(64))), builder.bitcast(mask, Vector(I1, 64))
        packed = call(builder, "llvm.x86.avx512.mask.compress.v64i8", row, places, places, chosen)

        def write(part: int) -> None:
            offsets = builder.zext(shuffle(builder, packed, packed, range(part, part + 16)), ints)
            pointer = builder.bitcast(builder.gep(out, [I64(part)]), ints.as_pointer())
            builder.store(builder.add(offsets, splat(builder, first, 16)), pointer, align=4)

        write(0)
        with builder.if_then(builder.icmp_unsigned(">", builder.ctpop(mask), I64(16))):
            for part in (16, 32, 48):
                write(part)


class Neon(Portable):
    sum_registers = 16

    def look_up(self, builder: Any, table: Any, indices: Any) -> Any:
        return self._look_up_with(builder, "llvm.aarch64.neon.tbl1.v16i8", 16, table, indices)


class NeonDot(Neon):
    weight_type = np.int8
    columns_per_vector, sums_per_vector, removes_offset = 2, 4, True

    def spread(self, builder: Any, dims: Any) -> Any:
        return builder.xor(self._repeated(builder, dims), Vector(I8, 16)([-128] * 16))

    def multiply_add(self, builder: Any, sums: Any, ad: Any, weights: Any) -> Any:
        return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, ad, weights)


@functools.cache
def current() -> Portable:
    """For the processor that Numba compiles for. An instruction that it lacks would abort the process."""
    triple, _, listed = cpu_target.target_context.codegen().magic_tuple()
    features = {feature[1:] for feature in listed.split(",") if feature.startswith("+")}
    if triple.startswith(("aarch64", "arm64")):
        return NeonDot() if "dotprod" in features or "apple" in triple else Neon()
    if {"avx512vnni", "avx512bw"} <= features:
        return Avx512Vbmi2() if "avx512vbmi2" in features else Avx512Vnni()
    if "avx2" in features:
        return AvxVnni() if "avxvnni" in features else Avx2()
    return Portable()
