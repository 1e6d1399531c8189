"""Vectors of 16 numbers for Numba kernels.

LLVM's own vectoriser cannot keep a short vector in registers across a loop, nor pack the values
that pass a test. These are generic LLVM vectors, which it lowers to whatever the CPU has.

Offsets count elements from the start of a C-contiguous array, and are not checked.
Numba's cache does not watch this file: after an edit, touch the files that import it.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from gpuclust_backends.jit import kernel

LANES = 16

#: For a kernel that allocates nothing, and so can do without reference counts.
entry_kernel = kernel(_nrt=False, no_cfunc_wrapper=True)
#: For one that only other kernels call. Python could not pass it a vector, and must not call it.
inner_kernel = kernel(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True, forceinline=True)

_INT32 = ir.IntType(32)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


register_model(_Lanes)(_LanesModel)


def _operation(define: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function from argument types to (signature, code generator) into a kernel call."""
    return cast(Callable[..., Any], intrinsic(define))


def _integers(values: Any) -> Any:
    return ir.Constant(ir.VectorType(_INT32, LANES), list(values))


def _broadcast(builder: Any, value: Any) -> Any:
    vector = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    vector = builder.insert_element(vector, value, _INT32(0))
    return builder.shuffle_vector(vector, vector, _integers([0] * LANES))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _store(builder: Any, vector: Any, address: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    """Call an LLVM intrinsic that returns the type of its first argument."""
    signature = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _suffix(vector: Any) -> str:
    return f"v{LANES}{vector.type.element.intrinsic_name}"


@_operation
def zeros(typing: Any, array: Any) -> Any:
    """Zeros of the array's dtype."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return _Lanes(array.dtype)(array), generate


@_operation
def load(typing: Any, array: Any, offset: Any) -> Any:
    """`array.flat[offset : offset + LANES]`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        address = _address(context, builder, array, *arguments)
        return builder.load(builder.bitcast(address, vector.as_pointer()), align=1)

    return _Lanes(array.dtype)(array, types.intp), generate


@_operation
def store(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """`array.flat[offset : offset + LANES] = lanes`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _store(builder, arguments[2], _address(context, builder, array, *arguments[:2]))

    return types.none(array, types.intp, _Lanes(array.dtype)), generate


@_operation
def clip(typing: Any, value: Any, lower: Any, upper: Any) -> Any:
    """`np.clip(value, lower, upper)`; NaN where `upper` is NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        clipped = _broadcast(builder, arguments[0])
        for inside, limit in zip("><", arguments[1:], strict=True):
            clipped = builder.select(builder.fcmp_ordered(inside, clipped, limit), clipped, limit)
        return clipped

    return lower(lower.dtype, lower, upper), generate


@_operation
def add_squared_gap(typing: Any, total: Any, lanes: Any, value: Any) -> Any:
    """`total + (lanes - value) ** 2`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        gap = builder.fsub(arguments[1], _broadcast(builder, arguments[2]))
        return _call(builder, f"llvm.fmuladd.{_suffix(gap)}", gap, gap, arguments[0])

    return total(total, total, total.dtype), generate


def _comparison(operator: str) -> Callable[..., Any]:
    def compare(typing: Any, lanes: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            test = builder.fcmp_ordered if lanes.dtype in types.real_domain else builder.icmp_signed
            return test(operator, arguments[0], _broadcast(builder, arguments[1]))

        return _Lanes(types.boolean)(lanes, lanes.dtype), generate

    return _operation(compare)


#: `lanes > value`
greater = _comparison(">")
#: `lanes == value`
equal = _comparison("==")


@_operation
def both(typing: Any, first: Any, second: Any) -> Any:
    """`first & second`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.and_(*arguments)

    return first(first, first), generate


@_operation
def increment(typing: Any, counts: Any, where: Any) -> Any:
    """`counts + where`, for booleans `where`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.add(arguments[0], builder.zext(arguments[1], arguments[0].type))

    return counts(counts, _Lanes(types.boolean)), generate


@_operation
def append_within(
    typing: Any, keys: Any, ids: Any, count: Any, lanes: Any, limit: Any, first: Any, step: Any
) -> Any:
    """Append each `lanes[i] <= limit` to `keys[:count]`, and `first + i * step` to `ids[:count]`.

    Rounds to the dtype of `keys` before it compares. Returns the new count. Both arrays need
    room for `LANES` more, however few pass.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        key_array, id_array, end, new_keys, most, first_id, id_step = arguments
        if lanes.dtype != keys.dtype:
            new_keys = builder.fptrunc(new_keys, ir.VectorType(most.type, LANES))
        new_ids = builder.mul(_broadcast(builder, id_step), _integers(range(LANES)))
        new_ids = builder.add(new_ids, _broadcast(builder, first_id))
        passed = builder.fcmp_ordered("<=", new_keys, _broadcast(builder, most))
        has_instruction = "+avx512f" in context.codegen().magic_tuple()[2]
        pack = _pack_avx512 if has_instruction and keys.dtype == types.float32 else _pack
        columns = [
            (new_keys, _address(context, builder, keys, key_array, end)),
            (new_ids, _address(context, builder, ids, id_array, end)),
        ]
        pack(builder, passed, columns)
        added = _call(builder, f"llvm.ctpop.i{LANES}", builder.bitcast(passed, ir.IntType(LANES)))
        return builder.add(end, builder.zext(added, end.type))

    signature = types.intp(keys, ids, types.intp, lanes, keys.dtype, types.int32, types.int32)
    return signature, generate


def _pack_avx512(builder: Any, passed: Any, columns: list[tuple[Any, Any]]) -> None:
    # Packing in a register and storing all lanes avoids the packing store, slow on AMD's Zen 4.
    for vector, address in columns:
        name = f"llvm.x86.avx512.mask.compress.{_suffix(vector)}"
        _store(builder, _call(builder, name, vector, vector, passed), address)


def _pack(builder: Any, passed: Any, columns: list[tuple[Any, Any]]) -> None:
    # Every lane is written and only those that pass move the cursor: no branch to mispredict.
    bits = builder.zext(builder.bitcast(passed, ir.IntType(LANES)), _INT32)
    with builder.if_then(cgutils.is_not_null(builder, bits)):
        flags = builder.zext(passed, ir.VectorType(_INT32, LANES))
        cursor = _INT32(0)
        for lane in map(_INT32, range(LANES)):
            for vector, address in columns:
                builder.store(builder.extract_element(vector, lane), builder.gep(address, [cursor]))
            cursor = builder.add(cursor, builder.extract_element(flags, lane))
