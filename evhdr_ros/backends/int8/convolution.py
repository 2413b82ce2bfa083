"""The convolution kernel. It accumulates a tile of pixels and channels in registers, and stores it as float32."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numba
from llvmlite import ir
from numba.extending import models, register_model

from evhdr_ros.backends.int8.codegen import FLOAT32, FLOAT32_SIZE, INT32, emit_broadcast, emit_load, emit_store
from evhdr_ros.backends.int8.instruction_sets import INSTRUCTION_SET
from evhdr_ros.backends.int8.tensor_access import ADDRESS
from evhdr_ros.jit import inlined, intrinsic

TILE_PIXELS = INSTRUCTION_SET.tile_pixels
TILE_CHANNELS = INSTRUCTION_SET.tile_channels
LANE_SIZE = 4  # bytes of input that one instruction multiplies per lane: four uint8 channels, or one float32 channel
INT32_REGISTER = ir.VectorType(INT32, INSTRUCTION_SET.lane_count)
FLOAT32_REGISTER = ir.VectorType(FLOAT32, INSTRUCTION_SET.lane_count)
# The byte offset of each register within a pixel's channels, and (pixel index, byte offset) for a whole tile.
REGISTER_OFFSETS = range(0, LANE_SIZE * TILE_CHANNELS, LANE_SIZE * INSTRUCTION_SET.lane_count)
TILE_REGISTERS = list(product(range(TILE_PIXELS), REGISTER_OFFSETS))
TILE_IR_TYPE = ir.ArrayType(INT32_REGISTER, len(TILE_REGISTERS))


class AccumulatorTile(numba.types.Type):
    """The Numba type of TILE_PIXELS x TILE_CHANNELS sums: int32 values, or the bits of float32 values."""


ACCUMULATOR_TILE = AccumulatorTile("accumulator_tile")
register_model(AccumulatorTile)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, TILE_IR_TYPE))


@inlined
def convolve_row(operation: Any, terms: Any, tensors: Any, y: int, sums_address: int) -> None:
    """Write row `y` of the operation's bias plus its terms to `sums_address`, as float32 (columns, sum_channels).

    It computes whole tiles, so it reads and writes up to TILE_PIXELS - 1 output pixels past the end of the row.
    """
    bank, y = y % operation.bank_count, y // operation.bank_count
    sum_channels = operation.sum_channels
    sum_step = FLOAT32_SIZE * sum_channels  # a step is the byte distance between adjacent output pixels
    for term_index in range(operation.first_term, operation.end_term):
        term = terms[term_index]
        source = tensors[term.input]
        pixel_size, row_pitch = source.channel_count * source.element_size, source.row_pitch
        first_window = source.address + (y * term.stride - term.padding) * row_pitch - term.padding * pixel_size
        window_rows, window_row_size = term.kernel_size, term.kernel_size * pixel_size
        input_step = term.stride * pixel_size
        for channel in range(0, sum_channels, TILE_CHANNELS):
            filter_index = bank * sum_channels + channel
            weights = term.weights + filter_index * window_rows * window_row_size
            scales = term.scales + FLOAT32_SIZE * filter_index
            for x in range(0, source.column_count // term.stride, TILE_PIXELS):
                window = first_window + x * input_step
                destination = sums_address + x * sum_step + FLOAT32_SIZE * channel
                if term_index == operation.first_term:
                    addend = operation.bias + FLOAT32_SIZE * filter_index, 0
                else:
                    addend = destination, sum_step
                if source.element_size == FLOAT32_SIZE:
                    tile = _sum_float32_tile(window, input_step, row_pitch, window_rows, window_row_size, weights)
                    _store_float32_tile(tile, scales, addend, destination, sum_step)
                else:
                    tile = _sum_int32_tile(window, input_step, row_pitch, window_rows, window_row_size, weights)
                    _store_int32_tile(tile, scales, addend, destination, sum_step)


def _emit_address(builder: Any, base: Any, offset: int, pixel_index: int = 0, pixel_step: Any = None) -> Any:
    """Emit `base + offset + pixel_index * pixel_step`."""
    address = builder.add(base, base.type(offset))
    return builder.add(address, builder.mul(pixel_step, pixel_step.type(pixel_index))) if pixel_index else address


def _emit_float32_multiply_add(builder: Any, *operands: Any) -> Any:
    """The float32 counterpart of `InstructionSet.emit_dot_product`, with the same operand and result types."""
    sums, inputs, weights = (builder.bitcast(operand, FLOAT32_REGISTER) for operand in operands)
    products = builder.fmul(inputs, weights, flags=("contract",))
    return builder.bitcast(builder.fadd(sums, products, flags=("contract",)), INT32_REGISTER)


@intrinsic
def _create_zero_tile(_typing_context: Any) -> Any:
    return ACCUMULATOR_TILE(), lambda *_: TILE_IR_TYPE(None)


def _create_sum_function(emit_dot_product: Callable[..., Any]) -> Any:
    """Return a function that computes one tile's sums over the kernel window, with `emit_dot_product`."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        tile, input_address, input_step, weights_address = arguments
        for register_index, (pixel_index, offset) in enumerate(TILE_REGISTERS):
            pixel_address = _emit_address(builder, input_address, 0, pixel_index, input_step)
            inputs = emit_broadcast(builder, emit_load(builder, pixel_address, INT32), INSTRUCTION_SET.lane_count)
            weights = emit_load(builder, _emit_address(builder, weights_address, offset), INT32_REGISTER)
            sums = emit_dot_product(builder, builder.extract_value(tile, register_index), inputs, weights)
            tile = builder.insert_value(tile, sums, register_index)
        return tile

    @intrinsic
    def accumulate_lane(_typing_context: Any, tile: Any, input_address: Any, input_step: Any, weights: Any) -> Any:
        return ACCUMULATOR_TILE(ACCUMULATOR_TILE, ADDRESS, numba.int64, ADDRESS), generate_code

    @inlined
    def sum_tile(window: int, input_step: int, row_pitch: int, row_count: int, row_size: int, weights: int) -> Any:
        tile = _create_zero_tile()
        for row_index in range(row_count):
            row_start = window + row_index * row_pitch
            for input_address in range(row_start, row_start + row_size, LANE_SIZE):
                tile = accumulate_lane(tile, input_address, input_step, weights)
                weights += LANE_SIZE * TILE_CHANNELS
        return tile

    return sum_tile


def _create_store_function(conversion: str) -> Any:
    """Return an intrinsic that stores `tile * scales + addend`, where `addend` is (address, bytes per pixel).

    `conversion` names the LLVM instruction that converts the tile's registers to float32.
    """

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        tile, scales_address, addend, destination, destination_step = arguments
        addend_address, addend_step = builder.extract_value(addend, 0), builder.extract_value(addend, 1)
        scales = {
            offset: emit_load(builder, _emit_address(builder, scales_address, offset), FLOAT32_REGISTER)
            for offset in REGISTER_OFFSETS
        }
        for register_index, (pixel_index, offset) in enumerate(TILE_REGISTERS):
            sums = getattr(builder, conversion)(builder.extract_value(tile, register_index), FLOAT32_REGISTER)
            load_address = _emit_address(builder, addend_address, offset, pixel_index, addend_step)
            addends = emit_load(builder, load_address, FLOAT32_REGISTER)
            result = _emit_float32_multiply_add(builder, addends, sums, scales[offset])
            emit_store(builder, _emit_address(builder, destination, offset, pixel_index, destination_step), result)

    @intrinsic
    def store_tile(_typing_context: Any, tile: Any, scales: Any, addend: Any, destination: Any, step: Any) -> Any:
        addend_type = numba.types.UniTuple(numba.int64, 2)
        return numba.void(ACCUMULATOR_TILE, ADDRESS, addend_type, ADDRESS, numba.int64), generate_code

    return store_tile


_sum_int32_tile = _create_sum_function(INSTRUCTION_SET.emit_dot_product)
_sum_float32_tile = _create_sum_function(_emit_float32_multiply_add)
_store_int32_tile = _create_store_function("sitofp")
_store_float32_tile = _create_store_function("bitcast")
