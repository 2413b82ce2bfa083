"""The operations on feature maps, where a vector's lanes are channels.

Each function writes row `y` of the operation's output. `sums_address` holds that row from `convolve_row`.
"""

from typing import Any

import numpy as np

from evhdr_ros.backends.int8 import vector_math
from evhdr_ros.backends.int8.codegen import FLOAT32_SIZE
from evhdr_ros.backends.int8.plan import NO_TENSOR, UPDATE_MASK_TENSOR, ActivationCode, Extent
from evhdr_ros.backends.int8.tensor_access import get_row, load_scalar, load_vector, read_vector, write_vector
from evhdr_ros.backends.int8.vector_math import add_vectors, broadcast_scalar, multiply_vectors
from evhdr_ros.backends.int8.vectors import LANE_COUNT
from evhdr_ros.jit import inlined


@inlined
def finish_convolution(operation: Any, tensors: Any, y: int, sums_address: int) -> None:
    """Write `activation(sums + addend)`. The addend, operand 0, is optional and may have half the resolution."""
    output, addend = tensors[operation.output], tensors[operation.operands[0]]
    activation = operation.activation
    has_addend = operation.operands[0] != NO_TENSOR
    addend_shift = np.int64(addend.stride > output.stride)
    output_row, addend_row = get_row(output, y), get_row(addend, y >> addend_shift)
    sums_per_pixel = operation.sum_channels // operation.bank_count
    for channel in range(0, output_row.channel_count, LANE_COUNT):
        for x in range(output.column_count):
            values = load_vector(sums_address + FLOAT32_SIZE * (x * sums_per_pixel + channel))
            if has_addend:
                values = add_vectors(values, read_vector(addend_row, x >> addend_shift, channel))
            write_vector(output_row, x, channel, _apply_activation(values, activation))


@inlined
def copy_row(operation: Any, tensors: Any, y: int) -> None:
    """Write `activation(operand 0)`."""
    output, activation = tensors[operation.output], operation.activation
    output_row, input_row = get_row(output, y), get_row(tensors[operation.operands[0]], y)
    for channel in range(0, output_row.channel_count, LANE_COUNT):
        pixels_per_vector = max(LANE_COUNT // output_row.channel_count, 1)
        for x in range(0, output.column_count, pixels_per_vector):
            write_vector(output_row, x, channel, _apply_activation(read_vector(input_row, x, channel), activation))


@inlined
def _apply_activation(values: Any, activation: int) -> Any:
    if activation <= ActivationCode.RELU:
        return vector_math.apply_relu(values) if activation == ActivationCode.RELU else values
    return vector_math.apply_tanh(values) if activation == ActivationCode.TANH else vector_math.apply_sigmoid(values)


@inlined
def update_lstm(operation: Any, tensors: Any, y: int, sums_address: int) -> None:
    """Write the hidden state from the four gates in the sums. Reads the cell from operand 0, and writes operand 1."""
    output = tensors[operation.output]
    hidden_row = get_row(output, y)
    cell_row, next_cell_row = get_row(tensors[operation.operands[0]], y), get_row(tensors[operation.operands[1]], y)
    gate_size = FLOAT32_SIZE * output.channel_count
    for x in range(output.column_count):
        for channel in range(0, hidden_row.channel_count, LANE_COUNT):
            address = sums_address + FLOAT32_SIZE * (x * operation.sum_channels + channel)
            input_gate = load_vector(address)
            forget_gate = load_vector(address + gate_size)
            output_gate = load_vector(address + 2 * gate_size)
            candidate = load_vector(address + 3 * gate_size)
            cell = read_vector(cell_row, x, channel)
            hidden, next_cell = vector_math.update_lstm_cell(input_gate, forget_gate, output_gate, candidate, cell)
            write_vector(hidden_row, x, channel, hidden)
            write_vector(next_cell_row, x, channel, next_cell)


@inlined
def average_profile(operation: Any, tensors: Any, profile_index: int) -> None:
    """Write one pixel of a profile: the mean of row or column `profile_index` of operand 0."""
    output, source = tensors[operation.output], tensors[operation.operands[0]]
    averages_row = output.extent == Extent.ROW_PROFILE
    pixel_count = source.column_count if averages_row else source.row_count
    for channel in range(0, output.channel_count, LANE_COUNT):
        total = broadcast_scalar(0)
        for pixel_index in range(pixel_count):
            y = profile_index if averages_row else pixel_index
            x = pixel_index if averages_row else profile_index
            total = add_vectors(total, read_vector(get_row(source, y), x, channel))
        write_vector(get_row(output, profile_index), 0, channel, multiply_vectors(total, 1 / pixel_count))


@inlined
def apply_attention(operation: Any, tensors: Any, y: int) -> None:
    """Multiply operand 0 by the combined row, column and channel gates, which are operands 1 to 3."""
    output, operands = tensors[operation.output], operation.operands
    output_row, input_row = get_row(output, y), get_row(tensors[operands[0]], y)
    # A profile is one column with no border, so it can be indexed as one row.
    row_gates = get_row(tensors[operands[1]], 0)
    column_gates = get_row(tensors[operands[2]], 0)
    channel_gates = get_row(tensors[operands[3]], 0)
    for channel in range(0, output_row.channel_count, LANE_COUNT):
        row_gate, channel_gate = read_vector(row_gates, y, channel), read_vector(channel_gates, 0, channel)
        for x in range(output.column_count):
            gain = vector_math.combine_gates(row_gate, read_vector(column_gates, x, channel), channel_gate)
            write_vector(output_row, x, channel, multiply_vectors(read_vector(input_row, x, channel), gain))


@inlined
def blend_state(operation: Any, tensors: Any, y: int) -> None:
    """Interpolate the output in place toward operand 0, weighted by the update mask at each pixel's tile."""
    state, update_mask = tensors[operation.output], tensors[UPDATE_MASK_TENSOR]
    state_row, proposed_row = get_row(state, y), get_row(tensors[operation.operands[0]], y)
    tile_size = update_mask.stride // state.stride  # in pixels of the state
    mask_row_address = get_row(update_mask, y // tile_size).address
    for x in range(state.column_count):
        weight = load_scalar(mask_row_address + FLOAT32_SIZE * (x // tile_size))
        for channel in range(0, state_row.channel_count, LANE_COUNT):
            previous, proposed = read_vector(state_row, x, channel), read_vector(proposed_row, x, channel)
            write_vector(state_row, x, channel, vector_math.lerp(previous, proposed, weight))
