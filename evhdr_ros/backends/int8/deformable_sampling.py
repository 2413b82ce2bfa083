"""The bilinear sampling of `network.deformable`, computed directly on quantized values."""

from typing import Any

import numpy as np

from evhdr_ros.backends.int8 import vector_math
from evhdr_ros.backends.int8.codegen import FLOAT32_SIZE
from evhdr_ros.backends.int8.tensor_access import (
    get_row,
    load_scalar,
    load_uint8_vector,
    load_vector,
    store_uint8_vectors,
    store_vector,
)
from evhdr_ros.backends.int8.vectors import LANE_COUNT, SymbolicVector, create_vector_function
from evhdr_ros.jit import inlined
from evhdr_ros.network.architecture import TAPS

# The sampling table has six vectors per pixel, with one tap in each lane: a pixel index, four weights and a bias.
TABLE_FIELD_COUNT = 6
TABLE_FIELD_SIZE = FLOAT32_SIZE * LANE_COUNT
TABLE_ENTRY_SIZE = TABLE_FIELD_COUNT * TABLE_FIELD_SIZE


def _emit_table_entry(
    offset_x: SymbolicVector,
    offset_y: SymbolicVector,
    modulation: SymbolicVector,
    x: SymbolicVector,
    y: SymbolicVector,
    column_count: SymbolicVector,
    row_count: SymbolicVector,
    pitch_pixels: SymbolicVector,
    zero_point: SymbolicVector,
) -> tuple[SymbolicVector, ...]:
    """Return the index of each tap's top left neighbor, its four neighbors' weights in row-major order, and a bias."""
    # A tap outside the tensor is clamped to the border, which represents zero.
    sample_x = (x + offset_x + [lane % 3 - 1 for lane in range(LANE_COUNT)]).clamp_finite(-1, column_count)
    sample_y = (y + offset_y + [lane // 3 - 1 for lane in range(LANE_COUNT)]).clamp_finite(-1, row_count)
    left = sample_x.apply_intrinsic("floor").clamp_max(column_count - 1)
    top = sample_y.apply_intrinsic("floor").clamp_max(row_count - 1)
    right_weight = sample_x - left
    bottom_weight = modulation * (sample_y - top)
    weights = (
        row_weight * column_weight
        for row_weight in (modulation - bottom_weight, bottom_weight)
        for column_weight in (1 - right_weight, right_weight)
    )
    # The bias restores the part of the zero point that the modulation removes, and adds 0.5 for rounding.
    return top * pitch_pixels + left, *weights, (1 - modulation) * zero_point + 0.5


_compute_table_entry = create_vector_function(_emit_table_entry, result_count=TABLE_FIELD_COUNT)


@inlined
def sample_row(operation: Any, tensors: Any, y: int, sums_address: int, table_address: int) -> None:
    """Write row `y` of the output, (columns, TAPS, channels): operand 0 sampled at each tap, with the same scales.

    Each pixel of the sums holds TAPS x offsets, TAPS y offsets and TAPS modulation logits. `table_address` is a
    scratch buffer of TABLE_ENTRY_SIZE bytes per column.
    """
    output, source = tensors[operation.output], tensors[operation.operands[0]]
    column_count, channel_count = source.column_count, source.channel_count
    source_address, row_pitch = source.address, source.row_pitch
    pitch_pixels = row_pitch // channel_count

    for x in range(column_count):
        address = sums_address + FLOAT32_SIZE * x * operation.sum_channels
        offset_x = vector_math.limit_offset(load_vector(address))
        offset_y = vector_math.limit_offset(load_vector(address + FLOAT32_SIZE * TAPS))
        modulation = vector_math.apply_sigmoid(load_vector(address + FLOAT32_SIZE * 2 * TAPS))
        entry = _compute_table_entry(
            offset_x, offset_y, modulation, x, y, column_count, source.row_count, pitch_pixels, source.zero_point
        )
        for field_index in range(TABLE_FIELD_COUNT):
            store_vector(table_address + x * TABLE_ENTRY_SIZE + field_index * TABLE_FIELD_SIZE, entry[field_index])

    output_address = get_row(output, y).address
    for x in range(column_count):
        for tap in range(TAPS):
            tap_address = table_address + x * TABLE_ENTRY_SIZE + FLOAT32_SIZE * tap
            pixel_address = source_address + np.int64(load_scalar(tap_address)) * channel_count
            top_left, top_right = _broadcast_field(tap_address, 1), _broadcast_field(tap_address, 2)
            bottom_left, bottom_right = _broadcast_field(tap_address, 3), _broadcast_field(tap_address, 4)
            bias = _broadcast_field(tap_address, 5)
            for address in range(pixel_address, pixel_address + channel_count, LANE_COUNT):
                values = _add_weighted(address + channel_count, top_right, bias)
                values = _add_weighted(address, top_left, values)
                values = _add_weighted(address + row_pitch + channel_count, bottom_right, values)
                values = _add_weighted(address + row_pitch, bottom_left, values)
                store_uint8_vectors(output_address, (values,))
                output_address += LANE_COUNT


@inlined
def _broadcast_field(tap_address: int, field_index: int) -> Any:
    return vector_math.broadcast_scalar(load_scalar(tap_address + field_index * TABLE_FIELD_SIZE))


@inlined
def _add_weighted(address: int, weight: Any, addend: Any) -> Any:
    return vector_math.multiply_add(load_uint8_vector(address), weight, addend)
