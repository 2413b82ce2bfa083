"""Vector loads and stores on a program's tensors, with quantization. Addresses are integers, and are unchecked."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from evhdr_ros.backends.int8.codegen import FLOAT32, FLOAT32_SIZE, INT8, INT32, emit_load, emit_store
from evhdr_ros.backends.int8.vector_math import add_vectors, multiply_add, multiply_vectors
from evhdr_ros.backends.int8.vectors import FLOAT32_VECTOR, LANE_COUNT, VECTOR, SymbolicVector
from evhdr_ros.jit import inlined, intrinsic

ADDRESS = numba.int64
INT8_VECTOR = ir.VectorType(INT8, LANE_COUNT)
INT32_VECTOR = ir.VectorType(INT32, LANE_COUNT)


class TensorRow(NamedTuple):
    """The address of one row of a tensor, and the fields of `plan.TENSOR_DTYPE` that access to it needs."""

    address: int
    element_size: int
    channel_count: int
    scales: int
    inverse_scales: int
    zero_point: np.float32


@inlined
def get_row(tensor: Any, y: int) -> TensorRow:
    """Return row `y` of `tensor`, a record of `plan.TENSOR_DTYPE`."""
    address = tensor.address + y * tensor.row_pitch
    return TensorRow(
        address, tensor.element_size, tensor.channel_count, tensor.scales, tensor.inverse_scales, tensor.zero_point
    )


@inlined
def read_vector(row: TensorRow, x: int, channel: int = 0) -> Any:
    """Return LANE_COUNT consecutive elements, starting at `channel` of pixel `x`, dequantized to float32."""
    address = row.address + (x * row.channel_count + channel) * row.element_size
    if row.element_size == FLOAT32_SIZE:
        return load_vector(address)
    centered = add_vectors(load_uint8_vector(address), -row.zero_point)
    return multiply_vectors(centered, load_vector(row.scales + FLOAT32_SIZE * channel))


@inlined
def write_vector(row: TensorRow, x: int, channel: int, values: Any) -> None:
    """Write LANE_COUNT consecutive elements, starting at `channel` of pixel `x`, quantized if the tensor is uint8."""
    address = row.address + (x * row.channel_count + channel) * row.element_size
    if row.element_size == FLOAT32_SIZE:
        store_vector(address, values)
    else:
        inverse_scales = load_vector(row.inverse_scales + FLOAT32_SIZE * channel)
        store_uint8_vectors(address, (quantize_vector(row, values, inverse_scales),))


@inlined
def quantize_vector(row: TensorRow, values: Any, inverse_scales: Any) -> Any:
    """Return the quantized `values` plus 0.5, so that the truncation in `store_uint8_vectors` rounds to nearest."""
    return multiply_add(values, inverse_scales, row.zero_point + np.float32(0.5))


@inlined
def clear_border(tensor: Any, y: int) -> None:
    """Fill the border on both sides of row `y` with the zero point, and that above the first row or below the last.

    Every step must do so, because tensors share memory.
    """
    side_size = tensor.border * tensor.channel_count * tensor.element_size
    border_rows_size = tensor.border * tensor.row_pitch
    top_size = border_rows_size * (y == 0)
    bottom_size = border_rows_size * (y == tensor.row_count - 1)
    row_start = tensor.address + y * tensor.row_pitch - side_size
    _fill_bytes(row_start - top_size, top_size + side_size, np.uint8(tensor.zero_point))
    _fill_bytes(row_start + tensor.row_pitch - side_size, side_size + bottom_size, np.uint8(tensor.zero_point))


@intrinsic
def load_vector(_typing_context: Any, address: Any) -> Any:
    """Load LANE_COUNT float32 values."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit_load(builder, arguments[0], FLOAT32_VECTOR)

    return VECTOR(ADDRESS), generate_code


@intrinsic
def load_scalar(_typing_context: Any, address: Any) -> Any:
    """Load one float32 value."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit_load(builder, arguments[0], FLOAT32)

    return numba.float32(ADDRESS), generate_code


@intrinsic
def load_uint8_vector(_typing_context: Any, address: Any) -> Any:
    """Load LANE_COUNT uint8 values, and convert them to float32."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.uitofp(emit_load(builder, arguments[0], INT8_VECTOR), FLOAT32_VECTOR)

    return VECTOR(ADDRESS), generate_code


def create_gather(element_indices: Iterable[int]) -> Any:
    """Return an intrinsic like `load_vector` whose lane i is float32 element `element_indices[i]` after the address."""
    indices = list(element_indices)

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        elements = emit_load(builder, arguments[0], ir.VectorType(FLOAT32, max(indices) + 1))
        return builder.shuffle_vector(elements, elements, INT32_VECTOR(indices))

    return intrinsic(lambda _typing_context, address: (VECTOR(ADDRESS), generate_code))


@intrinsic
def store_vector(_typing_context: Any, address: Any, values: Any) -> Any:
    """Store LANE_COUNT float32 values."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        emit_store(builder, *arguments)

    return numba.void(ADDRESS, VECTOR), generate_code


@intrinsic
def store_uint8_vectors(_typing_context: Any, address: Any, vectors: Any) -> Any:
    """Truncate each vector of the tuple `vectors` to uint8 with saturation, and store them with lanes interleaved."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        packed_type = ir.VectorType(ir.IntType(8 * len(vectors)), LANE_COUNT)
        packed = packed_type(None)
        for byte_index, vector in enumerate(cgutils.unpack_tuple(builder, arguments[1])):
            saturated = SymbolicVector(builder, vector).clamp_finite(0, 255).ir_value
            quantized = builder.trunc(builder.fptosi(saturated, INT32_VECTOR), INT8_VECTOR)
            shifted = builder.shl(builder.zext(quantized, packed_type), packed_type([8 * byte_index] * LANE_COUNT))
            packed = builder.or_(packed, shifted)
        emit_store(builder, arguments[0], packed)

    return numba.void(ADDRESS, vectors), generate_code


@intrinsic
def _fill_bytes(_typing_context: Any, address: Any, byte_count: Any, value: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(arguments[0], cgutils.voidptr_t), *arguments[1:])

    return numba.void(ADDRESS, numba.int64, numba.uint8), generate_code
