"""A SIMD vector of 16 floats for Numba, and a matrix product that accumulates in registers.

At the widths of our networks BLAS reaches a third of the processor's peak rate, and Numba's
vectoriser does not tile loops. An offset counts floats from the start of a contiguous array, and
is not bounds-checked.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit_inline, jit_no_alloc
from besovbnn.numerics.native import typed_intrinsic

LANES = 16
# The epilogues of `multiply_matrices`: out = product, out += product, out = max(product, 0), and
# out = product where out > 0, else 0.
OVERWRITE, ACCUMULATE, RELU, RELU_BACKWARD = range(4)
_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LLVM_ZERO = ir.Constant(_LLVM_VECTOR, None)


class VectorType(types.Type):
    """The Numba type of a vector of LANES float64 values."""


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_VECTOR = VectorType(f"float64x{LANES}")


def _define_intrinsic(return_type: Any, emit_ir: Callable[..., Any], *argument_types: Any) -> Any:
    """Return the signature and code generator of an intrinsic.

    `emit_ir(builder, *arguments)` receives each array as a pointer to its data.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            context.make_array(numba_type)(context, builder, value).data
            if isinstance(numba_type, types.Array)
            else value
            for numba_type, value in zip(argument_types, values, strict=True)
        ]
        result = emit_ir(builder, *arguments)
        return context.get_dummy_value() if return_type is types.void else result

    return return_type(*argument_types), generate_code


def _emit_vector_pointer(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), _LLVM_VECTOR.as_pointer())


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    int32 = ir.IntType(32)
    vector = builder.insert_element(_LLVM_ZERO, scalar, int32(0))
    source_lanes = ir.Constant(ir.VectorType(int32, LANES), None)
    return builder.shuffle_vector(vector, _LLVM_ZERO, source_lanes)


@typed_intrinsic
def load_vector(typing_context: Any, array: Any, offset: Any) -> Any:
    """Return array[offset : offset + LANES]."""

    def emit_ir(builder: Any, data: Any, index: Any) -> Any:
        return builder.load(_emit_vector_pointer(builder, data, index), align=8)

    return _define_intrinsic(_VECTOR, emit_ir, array, types.intp)


@typed_intrinsic
def store_vector(typing_context: Any, array: Any, offset: Any, value: Any) -> Any:
    """Set array[offset : offset + LANES] to `value`."""

    def emit_ir(builder: Any, data: Any, index: Any, vector: Any) -> Any:
        return builder.store(vector, _emit_vector_pointer(builder, data, index), align=8)

    return _define_intrinsic(types.void, emit_ir, array, types.intp, _VECTOR)


@typed_intrinsic
def broadcast_value(typing_context: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return _define_intrinsic(_VECTOR, _emit_broadcast, types.float64)


@typed_intrinsic
def broadcast_scalar(typing_context: Any, array: Any, offset: Any) -> Any:
    """Return a vector with array[offset] in every lane."""

    def emit_ir(builder: Any, data: Any, index: Any) -> Any:
        return _emit_broadcast(builder, builder.load(builder.gep(data, [index])))

    return _define_intrinsic(_VECTOR, emit_ir, array, types.intp)


@typed_intrinsic
def broadcast_zero(typing_context: Any) -> Any:
    """Return a vector with 0 in every lane."""
    return _define_intrinsic(_VECTOR, lambda builder: _LLVM_ZERO)


@typed_intrinsic
def add_product(typing_context: Any, total: Any, left: Any, right: Any) -> Any:
    """Return total + left * right, as a fused multiply-add where the CPU has one."""

    def emit_ir(builder: Any, c: Any, a: Any, b: Any) -> Any:
        return builder.fadd(c, builder.fmul(a, b, flags=["contract"]), flags=["contract"])

    return _define_intrinsic(_VECTOR, emit_ir, _VECTOR, _VECTOR, _VECTOR)


@typed_intrinsic
def mask_nonpositive(typing_context: Any, value: Any, mask: Any) -> Any:
    """Return `value` with 0 in the lanes where mask <= 0. A NaN in `mask` keeps its lane."""

    def emit_ir(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", b, _LLVM_ZERO), _LLVM_ZERO, a)

    return _define_intrinsic(_VECTOR, emit_ir, _VECTOR, _VECTOR)


@typed_intrinsic
def take_absolute(typing_context: Any, value: Any) -> Any:
    """Return the absolute value of each lane."""

    def emit_ir(builder: Any, vector: Any) -> Any:
        function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR])
        name = f"llvm.fabs.v{LANES}f64"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [vector])

    return _define_intrinsic(_VECTOR, emit_ir, _VECTOR)


@typed_intrinsic
def sum_lanes(typing_context: Any, value: Any) -> Any:
    """Return the sum of the lanes of `value`."""

    def emit_ir(builder: Any, vector: Any) -> Any:
        double, name = ir.DoubleType(), f"llvm.vector.reduce.fadd.v{LANES}f64"
        function_type = ir.FunctionType(double, [double, _LLVM_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [double(-0.0), vector], fastmath=["reassoc"])

    return _define_intrinsic(types.float64, emit_ir, _VECTOR)


@jit_inline
def round_up_to_lanes(count: int) -> int:
    """Return the smallest multiple of LANES that is at least `count`."""
    return (count + LANES - 1) // LANES * LANES


@jit_inline
def dot_blocks(left: Array, left_start: int, right: Array, right_start: int, length: int) -> float:
    """Return the inner product of two blocks, given by offsets. `length` is a multiple of LANES."""
    total = broadcast_zero()
    for i in range(0, length, LANES):
        factor = load_vector(right, right_start + i)
        total = add_product(total, load_vector(left, left_start + i), factor)
    return sum_lanes(total)


@jit_inline
def add_block(
    target: Array, target_start: int, scale: float, source: Array, source_start: int, length: int
) -> None:
    """Add `scale` times a block of `source` to one of `target`, as in `dot_blocks`."""
    factor = broadcast_value(scale)
    for i in range(0, length, LANES):
        total = load_vector(target, target_start + i)
        total = add_product(total, factor, load_vector(source, source_start + i))
        store_vector(target, target_start + i, total)


@jit_no_alloc
def _store_result(out: Array, offset: int, value: Any, epilogue: int) -> None:
    if epilogue >= RELU:
        value = mask_nonpositive(value, value if epilogue == RELU else load_vector(out, offset))
    store_vector(out, offset, value)


@jit_no_alloc
def multiply_matrices(
    shape: tuple[int, int, int],
    left: Array,
    left_strides: tuple[int, int],
    right: Array,
    out: Array,
    stride: int,
    epilogue: int,
) -> None:
    """Compute left @ right in tiles of 8 x LANES, and combine it with `out` by `epilogue`.

    `shape` is (rows, inner dimension, columns), and the columns are a multiple of LANES. The arrays
    are flat: `left` has the (row, column) strides `left_strides`, and `right` and `out` have the
    row stride `stride`.
    """
    (row_count, inner_count, column_count), (row_stride, column_stride) = shape, left_strides
    for column in range(0, column_count, LANES):
        for row in range(0, row_count - 7, 8):
            offset = row * stride + column
            a = b = c = d = e = f = g = h = broadcast_zero()  # one accumulator per row of the tile
            if epilogue == ACCUMULATE:
                a, b = load_vector(out, offset), load_vector(out, offset + stride)
                c, d = load_vector(out, offset + 2 * stride), load_vector(out, offset + 3 * stride)
                e, f = load_vector(out, offset + 4 * stride), load_vector(out, offset + 5 * stride)
                g, h = load_vector(out, offset + 6 * stride), load_vector(out, offset + 7 * stride)
            for k in range(inner_count):
                factor = load_vector(right, k * stride + column)
                index = row * row_stride + k * column_stride
                a = add_product(a, broadcast_scalar(left, index), factor)
                b = add_product(b, broadcast_scalar(left, index + row_stride), factor)
                c = add_product(c, broadcast_scalar(left, index + 2 * row_stride), factor)
                d = add_product(d, broadcast_scalar(left, index + 3 * row_stride), factor)
                e = add_product(e, broadcast_scalar(left, index + 4 * row_stride), factor)
                f = add_product(f, broadcast_scalar(left, index + 5 * row_stride), factor)
                g = add_product(g, broadcast_scalar(left, index + 6 * row_stride), factor)
                h = add_product(h, broadcast_scalar(left, index + 7 * row_stride), factor)
            _store_result(out, offset, a, epilogue)
            _store_result(out, offset + stride, b, epilogue)
            _store_result(out, offset + 2 * stride, c, epilogue)
            _store_result(out, offset + 3 * stride, d, epilogue)
            _store_result(out, offset + 4 * stride, e, epilogue)
            _store_result(out, offset + 5 * stride, f, epilogue)
            _store_result(out, offset + 6 * stride, g, epilogue)
            _store_result(out, offset + 7 * stride, h, epilogue)
        for row in range(row_count - row_count % 8, row_count):
            offset = row * stride + column
            a = load_vector(out, offset) if epilogue == ACCUMULATE else broadcast_zero()
            for k in range(inner_count):
                scalar = broadcast_scalar(left, row * row_stride + k * column_stride)
                a = add_product(a, scalar, load_vector(right, k * stride + column))
            _store_result(out, offset, a, epilogue)
