"""Arithmetic on the float vectors of `lanes`, whose conventions hold here too."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from gpuclust_backends.cpu.lanes import _call, _integers, _on_vectors, _operation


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
