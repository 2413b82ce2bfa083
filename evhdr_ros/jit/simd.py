"""A Numba type for a vector of eight uint16 lanes, for loops that LLVM cannot vectorize automatically.

Arrays must be contiguous and one-dimensional. Offsets are checked only if NUMBA_BOUNDSCHECK is set.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import models, register_model
from numpy.typing import NDArray

from evhdr_ros.jit.decorators import intrinsic

LANE_COUNT = 8  # lanes in a vector
MATCH_WORD_COUNT = 32  # words that `matching` compares in one call
INT8, INT16, INT32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)
WORD_VECTOR = ir.VectorType(INT16, LANE_COUNT)
BYTE_VECTOR = ir.VectorType(INT8, 2 * LANE_COUNT)


class Uint16x8(numba.types.Type):
    """Its values exist only inside kernels. Unlike a tuple, it stays in one register across loop iterations."""


UINT16X8 = Uint16x8("uint16x8")
register_model(Uint16x8)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, WORD_VECTOR))


def _emit_vector(builder: Any, scalars: list[Any]) -> Any:
    vector = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, INT32(lane))
    return vector


def _emit_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector_type: Any) -> Any:
    """Return a pointer to the `vector_type` that starts at `array[offset]`."""
    array_struct = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        last_index = builder.add(offset, offset.type(vector_type.count - 1))
        for element_index in (offset, last_index):
            cgutils.do_boundscheck(context, builder, element_index, array_struct.nitems)
    return builder.bitcast(builder.gep(array_struct.data, [offset]), vector_type.as_pointer())


@intrinsic
def load_vector(_typing_context: Any, array: Any, offset: Any) -> Any:
    """Return `array[offset : offset + WIDTH]` of a uint16 array."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer = _emit_vector_pointer(context, builder, array, arguments[0], arguments[1], WORD_VECTOR)
        return builder.load(pointer, align=2)

    return UINT16X8(array, numba.int64), generate_code


@intrinsic
def store_vector(_typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` to `array[offset : offset + WIDTH]` of a uint16 array."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer = _emit_vector_pointer(context, builder, array, arguments[0], arguments[1], WORD_VECTOR)
        builder.store(arguments[2], pointer, align=2)

    return numba.void(array, numba.int64, UINT16X8), generate_code


@intrinsic
def match_bytes(_typing_context: Any, data: Any, offset: Any, mask: Any, value: Any) -> Any:
    """Return an integer whose bit i, for i < SWEEP, is `data[offset + 2 * i] & mask == value`. `data` is uint8."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        block_type = ir.VectorType(INT8, 2 * MATCH_WORD_COUNT)
        pointer = _emit_vector_pointer(context, builder, data, arguments[0], arguments[1], block_type)
        block = builder.load(pointer, align=1)
        masks, values = (_emit_vector(builder, [byte] * MATCH_WORD_COUNT) for byte in arguments[2:])
        even_indices = ir.VectorType(INT32, MATCH_WORD_COUNT)(list(range(0, 2 * MATCH_WORD_COUNT, 2)))
        even_bytes = builder.shuffle_vector(block, block, even_indices)
        is_equal = builder.icmp_unsigned("==", builder.and_(even_bytes, masks), values)
        return builder.zext(builder.bitcast(is_equal, ir.IntType(MATCH_WORD_COUNT)), ir.IntType(64))

    return numba.int64(data, numba.int64, numba.uint8, numba.uint8), generate_code


def create_shuffle_control(lane_indices: NDArray[np.integer]) -> NDArray[np.uint16]:
    """Convert source lane indices to the control words of `shuffle`. The index -1 selects zero.

    A control word holds the indices of its lane's two bytes; a byte index with its high bit set selects zero.
    """
    return np.where(lane_indices < 0, 0x8080, 0x0202 * lane_indices + 0x0100).astype(np.uint16)


@intrinsic
def shuffle_lanes(_typing_context: Any, vector: Any, control: Any) -> Any:
    """Return the lanes of `vector` that `control`, a vector of words from `create_shuffle_control`, selects."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        table, indices = (builder.bitcast(argument, BYTE_VECTOR) for argument in arguments)
        triple, _cpu_name, features = context.codegen().magic_tuple()
        if triple.startswith("aarch64") or "+ssse3" in features:
            name = "llvm.x86.ssse3.pshuf.b.128" if "+ssse3" in features else "llvm.aarch64.neon.tbl1.v16i8"
            function_type = ir.FunctionType(BYTE_VECTOR, [BYTE_VECTOR] * 2)
            result = builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [table, indices])
        else:
            result = _emit_scalar_shuffle(builder, table, indices)
        return builder.bitcast(result, WORD_VECTOR)

    return UINT16X8(UINT16X8, UINT16X8), generate_code


def _emit_scalar_shuffle(builder: Any, table: Any, indices: Any) -> Any:
    """Emulate pshufb one byte at a time."""
    selected_bytes = []
    for lane in range(BYTE_VECTOR.count):
        byte_index = builder.and_(builder.extract_element(indices, INT32(lane)), INT8(BYTE_VECTOR.count - 1))
        selected_bytes.append(builder.extract_element(table, byte_index))
    zeros = BYTE_VECTOR(None)
    return builder.select(builder.icmp_signed("<", indices, zeros), zeros, _emit_vector(builder, selected_bytes))


@intrinsic
def or_vectors(_typing_context: Any, left: Any, right: Any) -> Any:
    """Return the bitwise OR of two vectors."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.or_(*arguments)

    return UINT16X8(UINT16X8, UINT16X8), generate_code


@intrinsic
def broadcast_word(_typing_context: Any, word: Any) -> Any:
    """Return a vector with `word` in every lane."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _emit_vector(builder, [arguments[0]] * LANE_COUNT)

    return UINT16X8(numba.uint16), generate_code


@intrinsic
def get_last_lane(_typing_context: Any, vector: Any) -> Any:
    """Return the last lane of `vector`."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.extract_element(arguments[0], INT32(LANE_COUNT - 1))

    return numba.uint16(UINT16X8), generate_code
