"""Short vectors for Numba kernels. Only this module and `lane_math` write LLVM.

LLVM's own vectoriser cannot keep a short vector in registers across a loop, nor pack the values
that pass a test. These are generic LLVM vectors, which it lowers to whatever the CPU has.

A width is a compile-time constant. An operand called `other` may be a vector or one number.
Offsets count elements from the start of a C-contiguous array, and are not checked.
"""

import ctypes
import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike

from gpuclust_backends.jit import kernel
from gpuclust_backends.protocol import HostArray

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_AVX512 = "+avx512f" in _FEATURES
#: The usual width: one cache line, or one AVX-512 register, of float32.
LANES = 16

# Counting references to array views would cost more than the work, so these cannot allocate.
_kernel = partial(kernel, _nrt=False, no_cfunc_wrapper=True)
_inner = partial(_kernel, no_cpython_wrapper=True, forceinline=True)
#: For a kernel that Python calls.
entry_kernel = _kernel()
#: For one that only other kernels call. Python could not pass it a vector, and must not call it.
inner_kernel = _inner()
#: An inner kernel whose sums may vectorise. Unlike full `fastmath`, it leaves infinities alone.
summing_kernel = _inner(fastmath={"reassoc", "contract", "nsz"})

_CACHE_LINE = 64
_INT32 = ir.IntType(32)


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> HostArray:
    """Start on a cache line, since a vector load that straddles two costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    # `memory.ctypes` is several times slower, which a small fit would feel.
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % _CACHE_LINE
    return np.ndarray(shape, dtype, memory, start)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(name=f"Lanes({dtype}, {width})")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


register_model(_Lanes)(_LanesModel)


def _operation(define: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function from argument types to (signature, code generator) into a kernel call."""
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(define))


def _on_vectors(result: _Lanes, operands: list[Any], emit: Callable[..., Any]) -> Any:
    """Define an operation by `emit(builder, *vectors)`, with any number copied to every lane."""
    lanes = next((kind for kind in reversed(operands) if isinstance(kind, _Lanes)), result)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *(_broadcast(builder, value, lanes.width) for value in arguments))

    kinds = [kind if isinstance(kind, _Lanes) else lanes.dtype for kind in operands]
    return result(*kinds), generate


def _integers(values: Any) -> Any:
    return ir.VectorType(_INT32, len(values))(list(values))


def _broadcast(builder: Any, value: Any, width: int) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    vector = ir.VectorType(value.type, width)(ir.Undefined)
    vector = builder.insert_element(vector, value, _INT32(0))
    return builder.shuffle_vector(vector, vector, _integers([0] * width))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _store(builder: Any, vector: Any, address: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)


def _bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    """Call an LLVM intrinsic that returns the type of its first argument, a vector."""
    vector = arguments[0].type
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(vector, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@_operation
def full(typing: Any, width: Any, value: Any) -> Any:
    """`np.full(width, value)`"""
    lanes = _Lanes(types.unliteral(value), width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(builder, arguments[1], lanes.width)

    # Numba finds the code by the argument types, so they must tell the widths apart.
    return lanes(width, lanes.dtype), generate


@_operation
def load(typing: Any, array: Any, offset: Any, width: Any) -> Any:
    """`array.flat[offset : offset + width]`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        address = _address(context, builder, array, *arguments[:2])
        return builder.load(builder.bitcast(address, vector.as_pointer()), align=1)

    return _Lanes(array.dtype, width.literal_value)(array, types.intp, width), generate


@_operation
def store(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """`array.flat[offset : offset + len(lanes)] = lanes`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _store(builder, arguments[2], _address(context, builder, array, *arguments[:2]))

    return types.none(array, types.intp, _Lanes(array.dtype, lanes.width)), generate


@_operation
def subtract(typing: Any, lanes: Any, other: Any) -> Any:
    """`lanes - other`, for floats."""
    return _on_vectors(lanes, [lanes, other], ir.IRBuilder.fsub)


@_operation
def add_product(typing: Any, total: Any, lanes: Any, other: Any) -> Any:
    """`total + lanes * other`, for floats, in one step where the CPU has it."""
    operands = [total, lanes, other]
    return _on_vectors(total, operands, lambda builder, t, a, b: _call(builder, "fmuladd", a, b, t))


@_operation
def increment(typing: Any, counts: Any, mask: Any) -> Any:
    """`counts + mask`, for integers."""
    return _on_vectors(
        counts, [counts, mask], lambda builder, a, b: builder.add(a, builder.zext(b, a.type))
    )


def _comparison(operator: str) -> Callable[..., Any]:
    def compare(typing: Any, lanes: Any, other: Any) -> Any:
        def emit(builder: Any, left: Any, right: Any) -> Any:
            test = builder.fcmp_ordered if lanes.dtype in types.real_domain else builder.icmp_signed
            return test(operator, left, right)

        return _on_vectors(_Lanes(types.boolean, lanes.width), [lanes, other], emit)

    return _operation(compare)


# Each takes (lanes, other) and gives a mask, which is false wherever either is NaN.
greater = _comparison(">")
less = _comparison("<")
at_most = _comparison("<=")
equal = _comparison("==")


@_operation
def both(typing: Any, first: Any, second: Any) -> Any:
    """`first & second`, for masks."""
    return _on_vectors(first, [first, second], ir.IRBuilder.and_)


@_operation
def where(typing: Any, mask: Any, lanes: Any, other: Any) -> Any:
    """`np.where(mask, lanes, other)`"""
    return _on_vectors(lanes, [mask, lanes, other], ir.IRBuilder.select)


@_operation
def shift_in(typing: Any, previous: Any, lanes: Any) -> Any:
    """`[previous[-1], *lanes[:-1]]`"""
    picks = _integers(range(lanes.width - 1, 2 * lanes.width - 1))
    return _on_vectors(
        lanes, [previous, lanes], lambda builder, a, b: builder.shuffle_vector(a, b, picks)
    )


@_operation
def bits(typing: Any, mask: Any) -> Any:
    """An integer with bit i set where `mask[i]` is true."""
    return types.int64(mask), lambda context, builder, _, arguments: _bits(builder, *arguments)


@_operation
def lowest_bit(typing: Any, number: Any) -> Any:
    """The place of the lowest bit set in a number that is not 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), generate


@_operation
def append_within(
    typing: Any, keys: Any, ids: Any, count: Any, lanes: Any, limit: Any, first: Any, step: Any
) -> Any:
    """Append each `lanes[i] <= limit` to `keys[:count]`, and `first + i * step` to `ids[:count]`.

    Rounds to the dtype of `keys` before it compares. Returns the new count. Both arrays need
    room for a whole vector more, however few pass.
    """
    width = lanes.width
    pack = _pack
    if keys.dtype == types.float32 and width == LANES and "+avx2" in _FEATURES:
        pack = _pack_avx512 if HAS_AVX512 else _pack_avx2

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        key_array, id_array, end, new_keys = arguments[:4]
        most, first_id, id_step = (_broadcast(builder, value, width) for value in arguments[4:])
        if lanes.dtype != keys.dtype:
            new_keys = builder.fptrunc(new_keys, most.type)
        new_ids = builder.add(builder.mul(id_step, _integers(range(width))), first_id)
        passed = builder.fcmp_ordered("<=", new_keys, most)
        columns = [
            (new_keys, _address(context, builder, keys, key_array, end)),
            (new_ids, _address(context, builder, ids, id_array, end)),
        ]
        pack(builder, passed, columns)
        return builder.add(end, builder.ctpop(_bits(builder, passed)))

    signature = types.intp(keys, ids, types.intp, lanes, keys.dtype, types.int32, types.int32)
    return signature, generate


def _pack_avx512(builder: Any, passed: Any, columns: list[tuple[Any, Any]]) -> None:
    # Packing in a register and storing all lanes avoids the packing store, slow on AMD's Zen 4.
    for vector, address in columns:
        packed = _call(builder, "x86.avx512.mask.compress", vector, vector, passed)
        _store(builder, packed, address)


def _pack_avx2(builder: Any, passed: Any, columns: list[tuple[Any, Any]]) -> None:
    # AVX2 can permute 8 lanes, so a table gives the order for each pattern of 8 passes.
    orders = [sorted(range(8), key=lambda lane: not bits >> lane & 1) for bits in range(256)]
    eight = ir.VectorType(_INT32, 8)
    orders_type = ir.ArrayType(eight, len(orders))
    table = cgutils.global_constant(builder, "orders", orders_type([*map(_integers, orders)]))
    permute = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(eight, [eight, eight]), "llvm.x86.avx2.permd"
    )
    cursor = ir.IntType(64)(0)
    for first in range(0, passed.type.count, 8):
        picks = _integers(range(first, first + 8))
        pattern = _bits(builder, builder.shuffle_vector(passed, passed, picks))
        order = builder.load(builder.gep(table, [_INT32(0), pattern]))
        for vector, address in columns:
            half = builder.bitcast(builder.shuffle_vector(vector, vector, picks), eight)
            _store(builder, builder.call(permute, [half, order]), builder.gep(address, [cursor]))
        cursor = builder.add(cursor, builder.ctpop(pattern))


def _pack(builder: Any, passed: Any, columns: list[tuple[Any, Any]]) -> None:
    # Every lane is written and only those that pass move the cursor: no branch to mispredict.
    with builder.if_then(cgutils.is_not_null(builder, _bits(builder, passed))):
        flags = builder.zext(passed, ir.VectorType(_INT32, passed.type.count))
        cursor = _INT32(0)
        for lane in map(_INT32, range(passed.type.count)):
            for vector, address in columns:
                builder.store(builder.extract_element(vector, lane), builder.gep(address, [cursor]))
            cursor = builder.add(cursor, builder.extract_element(flags, lane))
