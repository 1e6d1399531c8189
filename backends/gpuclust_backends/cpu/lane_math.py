"""Arithmetic on the float vectors of `lanes`, whose conventions hold here too."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuclust_backends.cpu import lanes
from gpuclust_backends.cpu.lanes import (
    _address,
    _broadcast,
    _call,
    _integers,
    _Lanes,
    _on_vectors,
    _operation,
)
from gpuclust_backends.protocol import HostArray

#: float64 lanes in one cache line. LLVM's own loops over a row gain nothing below 32 features.
WIDE = 8


def _binary(emit: Callable[..., Any]) -> Callable[..., Any]:
    return _operation(lambda typing, lanes, other: _on_vectors(lanes, [lanes, other], emit))


def _choose(operator: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(operator, a, b), a, b)


# Each takes (lanes, other).
add = _binary(ir.IRBuilder.fadd)
multiply = _binary(ir.IRBuilder.fmul)
divide = _binary(ir.IRBuilder.fdiv)
minimum = _binary(_choose("<"))
maximum = _binary(_choose(">"))


@_operation
def total(typing: Any, lanes: Any) -> Any:
    """`lanes.sum()`, by halves, for a width that is a power of 2."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (half := vector.type.count // 2) > 0:
            picks = (_integers(range(first, first + half)) for first in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, p) for p in picks))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return lanes.dtype(lanes), generate


@_operation
def load_wide(typing: Any, table: Any, row: Any, column: Any) -> Any:
    """`table[row, column : column + WIDE]` in float64, with zeros past the end of the row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, row, column = arguments
        size = builder.extract_value(context.make_array(table)(context, builder, array).shape, 1)
        offset = builder.add(builder.mul(row, size), column)
        vector = ir.VectorType(context.get_value_type(table.dtype), WIDE)
        address = _address(context, builder, table, array, offset)
        left = _broadcast(builder, builder.trunc(builder.sub(size, column), ir.IntType(32)), WIDE)
        inside = builder.icmp_signed("<", _integers(range(WIDE)), left)
        operands = [
            builder.bitcast(address, vector.as_pointer()),
            ir.IntType(32)(1),
            inside,
            vector(None),
        ]
        name = f"llvm.masked.load.v{WIDE}{vector.element.intrinsic_name}.p0"
        kind = ir.FunctionType(vector, [operand.type for operand in operands])
        values = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)
        wide = ir.VectorType(ir.DoubleType(), WIDE)
        return values if vector == wide else builder.fpext(values, wide)

    return _Lanes(types.float64, WIDE)(table, types.intp, types.intp), generate


@_operation
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start to bring `array.flat[offset]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *arguments), cgutils.voidptr_t)
        operands = [address, *map(ir.IntType(32), (0, 3, 1))]  # to read, to keep, data
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), operands
        )

    return types.none(array, types.intp), generate


@lanes.inner_kernel
def accumulate(sums: HostArray, offset: int, values: Any, weight: float) -> None:
    """`sums.flat[offset : offset + WIDE] += values * weight`"""
    lanes.store(sums, offset, lanes.add_product(lanes.load(sums, offset, WIDE), values, weight))


def padded(size: int) -> int:
    """The least multiple of `WIDE` that holds `size`."""
    return -(-size // WIDE) * WIDE


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    value, *rest = (x.type([c] * x.type.count) for c in reversed(coefficients))
    for coefficient in rest:
        value = _call(builder, "fmuladd", value, x, coefficient)
    return value


def _power(builder: Any, base: Any, exponent: Any) -> Any:
    floats, width = base.type, base.type.count
    is_single = isinstance(floats.element, ir.FloatType)
    size, fraction, bias, terms = (32, 23, 127, 4) if is_single else (64, 52, 1023, 10)
    integers = ir.VectorType(ir.IntType(size), width)
    one, shift = floats([1.0] * width), integers([fraction] * width)

    # base = 2^whole * rest, with rest near 1, where the series of atanh converges quickly.
    pattern = builder.bitcast(base, integers)
    root_half = builder.bitcast(floats([math.sqrt(0.5)] * width), integers)
    whole = builder.ashr(builder.sub(pattern, root_half), shift)
    rest = builder.bitcast(builder.sub(pattern, builder.shl(whole, shift)), floats)
    z = builder.fdiv(builder.fsub(rest, one), builder.fadd(rest, one))
    atanh = [2 / math.log(2) / (2 * i + 1) for i in range(terms)]
    series = _polynomial(builder, builder.fmul(z, z), atanh)
    log2 = _call(builder, "fmuladd", z, series, builder.sitofp(whole, floats))

    # At -bias the bit pattern of the scale is that of 0.
    log2 = _choose(">")(builder, builder.fmul(log2, exponent), floats([-float(bias)] * width))
    log2 = _choose("<")(builder, log2, floats([float(bias)] * width))
    nearest = _call(builder, "rint", log2)
    taylor = [math.log(2) ** i / math.factorial(i) for i in range(terms + 4)]
    scale = builder.add(builder.fptosi(nearest, integers), integers([bias] * width))
    return builder.fmul(
        _polynomial(builder, builder.fsub(log2, nearest), taylor),
        builder.bitcast(builder.shl(scale, shift), floats),
    )


#: `lanes ** other` for normal, positive lanes. LLVM's own would call libm for each lane.
power = _binary(_power)
