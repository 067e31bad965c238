"""A Numba type for a SIMD vector of eight float32 values, with `+`, `-` and `*`.

The loops in a tree node are too short for LLVM's auto-vectorizer, whose prologue and remainder
code would dominate the run time. LLVM lowers these vectors to the processor's SIMD instructions.
Arrays must be one-dimensional and contiguous. No intrinsic checks bounds.

`builder` and `context` are llvmlite's `IRBuilder` and Numba's target context.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol, SupportsFloat, SupportsIndex, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

from app.core.data.types import Float32Array

VECTOR_WIDTH = 8
_CACHE_LINE_BYTES = 64
_FLOAT32_BYTES = 4
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
_LLVM_INDEX = ir.IntType(32)

IndexVector: TypeAlias = tuple[int, ...]
_Operands: TypeAlias = Sequence[ir.Value]
# The signature of an intrinsic and the function that generates its LLVM IR.
_Definition: TypeAlias = tuple[Signature, Callable[..., ir.Value]]


class SimdVector(Protocol):
    """The static type of a vector. Instances exist only in compiled code."""

    def __add__(self, other: "SimdVector") -> "SimdVector": ...

    def __sub__(self, other: "SimdVector") -> "SimdVector": ...

    def __mul__(self, other: "SimdVector") -> "SimdVector": ...


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="SimdVector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_VECTOR_TYPE = _VectorType()
_INDEX_VECTOR_TYPE = types.UniTuple(types.intp, VECTOR_WIDTH)


def allocate_aligned_zeros(size: int) -> Float32Array:
    """Return `size` zeros aligned to a cache line, so that no vector load spans two lines."""
    padded = np.zeros(size + _CACHE_LINE_BYTES // _FLOAT32_BYTES, np.float32)
    start = -padded.ctypes.data % _CACHE_LINE_BYTES // _FLOAT32_BYTES
    return padded[start : start + size]


def _build_element_pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Operands
) -> ir.Value:
    """Emit the address of `array[index]`, where these are the first two of `args`."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [args[1]])


def _build_vector(builder: ir.IRBuilder, elements: _Operands) -> ir.Value:
    vector = _LLVM_VECTOR(ir.Undefined)
    for index, element in enumerate(elements):
        vector = builder.insert_element(vector, element, _LLVM_INDEX(index))
    return vector


def _define_load_vector(_: Context, array: types.Array, start: types.Integer) -> _Definition:
    def generate_ir(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Operands
    ) -> ir.Value:
        pointer = _build_element_pointer(context, builder, signature, args)
        vector_pointer = builder.bitcast(pointer, _LLVM_VECTOR.as_pointer())
        return builder.load(vector_pointer, align=_FLOAT32_BYTES)

    return _VECTOR_TYPE(array, types.intp), generate_ir


def _define_store_vector(
    _: Context, array: types.Array, start: types.Integer, vector: _VectorType
) -> _Definition:
    def generate_ir(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Operands
    ) -> None:
        pointer = _build_element_pointer(context, builder, signature, args)
        vector_pointer = builder.bitcast(pointer, _LLVM_VECTOR.as_pointer())
        builder.store(args[2], vector_pointer, align=_FLOAT32_BYTES)

    return types.void(array, types.intp, _VECTOR_TYPE), generate_ir


def _define_load_indices(_: Context, array: types.Array, start: types.Integer) -> _Definition:
    def generate_ir(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Operands
    ) -> ir.Value:
        pointer = _build_element_pointer(context, builder, signature, args)
        elements = [
            builder.load(builder.gep(pointer, [_LLVM_INDEX(offset)]))
            for offset in range(VECTOR_WIDTH)
        ]
        indices = [context.cast(builder, element, array.dtype, types.intp) for element in elements]
        return context.make_tuple(builder, _INDEX_VECTOR_TYPE, indices)

    return _INDEX_VECTOR_TYPE(array, types.intp), generate_ir


def _define_gather_vector(
    _: Context, array: types.Array, start: types.Integer, indices: types.UniTuple
) -> _Definition:
    def generate_ir(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Operands
    ) -> ir.Value:
        pointer = _build_element_pointer(context, builder, signature, args)
        offsets = [builder.extract_value(args[2], index) for index in range(VECTOR_WIDTH)]
        elements = [builder.load(builder.gep(pointer, [offset])) for offset in offsets]
        return _build_vector(builder, elements)

    return _VECTOR_TYPE(array, types.intp, _INDEX_VECTOR_TYPE), generate_ir


def _define_broadcast_scalar(_: Context, scalar: types.Number) -> _Definition:
    def generate_ir(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Operands
    ) -> ir.Value:
        return _build_vector(builder, [args[0]] * VECTOR_WIDTH)

    return _VECTOR_TYPE(types.float32), generate_ir


def _define_sum_elements(_: Context, vector: _VectorType) -> _Definition:
    def generate_ir(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Operands
    ) -> ir.Value:
        sums = args[0]
        half_width = VECTOR_WIDTH // 2
        while half_width:
            mask_type = ir.VectorType(_LLVM_INDEX, half_width)
            lower_mask = mask_type(list(range(half_width)))
            upper_mask = mask_type(list(range(half_width, 2 * half_width)))
            lower_half = builder.shuffle_vector(sums, sums, lower_mask)
            upper_half = builder.shuffle_vector(sums, sums, upper_mask)
            sums = builder.fadd(lower_half, upper_half)
            half_width //= 2
        return builder.extract_element(sums, _LLVM_INDEX(0))

    return types.float32(_VECTOR_TYPE), generate_ir


def _define_extract_element(_: Context, vector: _VectorType, index: types.Integer) -> _Definition:
    def generate_ir(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Operands
    ) -> ir.Value:
        return builder.extract_element(*args)

    return types.float32(_VECTOR_TYPE, types.intp), generate_ir


def _define_compare_greater(_: Context, left: _VectorType, right: _VectorType) -> _Definition:
    def generate_ir(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Operands
    ) -> ir.Value:
        ones = _LLVM_VECTOR([1.0] * VECTOR_WIDTH)
        zeros = _LLVM_VECTOR([0.0] * VECTOR_WIDTH)
        return builder.select(builder.fcmp_ordered(">", *args), ones, zeros)

    return _VECTOR_TYPE(_VECTOR_TYPE, _VECTOR_TYPE), generate_ir


def _register_operator(python_operator: Callable[[Any, Any], Any], instruction: str) -> None:
    """Overload `python_operator` for two vectors with the LLVM `instruction`."""

    def define_operator(_: Context, left: _VectorType, right: _VectorType) -> _Definition:
        def generate_ir(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Operands
        ) -> ir.Value:
            # `contract` permits fused multiply-add.
            return getattr(builder, instruction)(*args, flags=["contract"])

        return _VECTOR_TYPE(_VECTOR_TYPE, _VECTOR_TYPE), generate_ir

    apply_operator = intrinsic(define_operator)

    def select_overload(left: types.Type, right: types.Type) -> Callable[..., SimdVector] | None:
        if left == right == _VECTOR_TYPE:
            return lambda left, right: apply_operator(left, right)
        return None

    overload(python_operator, strict=False)(select_overload)


# (array, start) -> array[start : start + VECTOR_WIDTH]
load_vector: Callable[[Float32Array, SupportsIndex], SimdVector] = intrinsic(_define_load_vector)
# (array, start, vector): array[start : start + VECTOR_WIDTH] = vector
store_vector: Callable[[Float32Array, SupportsIndex, SimdVector], None] = intrinsic(
    _define_store_vector
)
# (array, start) -> array[start : start + VECTOR_WIDTH], as the `indices` of `gather_vector`
load_indices: Callable[[NDArray[np.integer], SupportsIndex], IndexVector] = intrinsic(
    _define_load_indices
)
# (array, start, indices) -> array[start + indices]
gather_vector: Callable[[Float32Array, SupportsIndex, IndexVector], SimdVector] = intrinsic(
    _define_gather_vector
)
# (scalar) -> a vector whose elements all equal float32(scalar)
broadcast_scalar: Callable[[SupportsFloat], SimdVector] = intrinsic(_define_broadcast_scalar)
# (vector, index) -> vector[index], a float32
extract_element: Callable[[SimdVector, SupportsIndex], float] = intrinsic(_define_extract_element)
# (left, right) -> 1 where left > right, else 0
compare_greater: Callable[[SimdVector, SimdVector], SimdVector] = intrinsic(_define_compare_greater)
# (vector) -> the horizontal sum, a float32
sum_elements: Callable[[SimdVector], float] = intrinsic(_define_sum_elements)

_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
