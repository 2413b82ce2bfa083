"""`Operators.apply_attention` as three kernels, which never concatenate the feature maps.

A "line" indexes the rows, then the columns. The gates have one more line, for the mean of the whole map.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from evhdr_ros.backends.triton.elementwise import apply_relu, combine_gates
from evhdr_ros.backends.triton.launcher import (
    Batch,
    allocate_channels_last,
    launch_kernel,
    select_pointer,
    wait_for_inputs,
)
from evhdr_ros.network.fusion import Fusion

MERGE_BLOCK_PIXELS = 64  # divides the pixel count of any map at 1/4 resolution


def run_attention(fusion: Fusion, features: Batch) -> Tensor:
    """Gate `features` by row, column and channel, and merge them with `fusion.merge`."""
    _, channels, height, width = features[0].shape
    gates = _compute_gates(fusion, features) if fusion.attention else None
    merge = fusion.merge
    output = allocate_channels_last(features[0], 1, merge.out_channels, height, width)
    grid = (height * width // MERGE_BLOCK_PIXELS,)
    constants = height, width, channels, merge.out_channels, MERGE_BLOCK_PIXELS
    launch_kernel(merge_kernel, grid, features, gates, merge.weight, merge.bias, output, *constants)
    return output


def _compute_gates(fusion: Fusion, features: Batch) -> Tensor:
    _, channels, height, width = features[0].shape
    line_count, stacked_channels = height + width, len(features) * channels
    means = features[0].new_empty(line_count, stacked_channels, dtype=torch.float32)
    gates = features[0].new_empty(line_count + 1, stacked_channels)
    launch_kernel(line_means_kernel, (line_count, len(features)), features, means, height, width, channels)
    parameters = zip(*(gate.parameters() for gate in fusion.gates), strict=True)  # 4 tuples with a tensor per gate
    constants = height, width, stacked_channels, triton.next_power_of_2(stacked_channels), channels
    launch_kernel(gates_kernel, (line_count + 1,), means, *parameters, gates, *constants, num_warps=8)
    return gates


@triton.jit
def _compute_mean(pointers, stride, length, channel_mask, MAX_LENGTH: tl.constexpr, BLOCK_LENGTH: tl.constexpr):
    """Return the mean of `length` vectors that are `stride` elements apart. `pointers` addresses the first."""
    sums = tl.zeros((BLOCK_LENGTH, pointers.shape[0]), tl.float32)
    for start in tl.static_range(0, MAX_LENGTH, BLOCK_LENGTH):
        index = start + tl.arange(0, BLOCK_LENGTH)[:, None]
        values = tl.load(pointers[None, :] + index * stride, (index < length) & channel_mask[None, :], 0.0)
        sums += values.to(tl.float32)
    return tl.sum(sums, 0) / length


@triton.jit
def line_means_kernel(
    features, means, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, CHANNELS: tl.constexpr, USE_PDL: tl.constexpr
):
    """Compute the mean of one line of one feature map."""
    line, map_index, channel = tl.program_id(0), tl.program_id(1), tl.arange(0, CHANNELS)
    is_row = line < HEIGHT
    pointers = select_pointer(features, map_index) + tl.where(is_row, line * WIDTH, line - HEIGHT) * CHANNELS + channel
    wait_for_inputs(USE_PDL)
    MAX_LENGTH: tl.constexpr = HEIGHT if HEIGHT > WIDTH else WIDTH
    stride, length = tl.where(is_row, 1, WIDTH) * CHANNELS, tl.where(is_row, WIDTH, HEIGHT)
    mean = _compute_mean(pointers, stride, length, channel < CHANNELS, MAX_LENGTH, 32)
    tl.store(means + (line * len(features) + map_index) * CHANNELS + channel, mean)


@triton.jit
def gates_kernel(
    means, hidden_weights, hidden_biases, output_weights, output_biases, gates,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, STACKED_CHANNELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
    HIDDEN_CHANNELS: tl.constexpr, USE_PDL: tl.constexpr,
):  # fmt: skip
    """Apply a two-layer perceptron to one line's mean. The weights are tuples: row, column and channel gate."""
    line, channel, unit = tl.program_id(0), tl.arange(0, BLOCK_CHANNELS), tl.arange(0, HIDDEN_CHANNELS)
    gate_index = (line >= HEIGHT).to(tl.int32) + (line == HEIGHT + WIDTH)
    is_valid = channel < STACKED_CHANNELS
    hidden_rows = select_pointer(hidden_weights, gate_index) + unit[:, None] * STACKED_CHANNELS
    hidden_weight = tl.load(hidden_rows + channel[None, :], is_valid[None, :], 0.0)
    output_rows = select_pointer(output_weights, gate_index) + channel[:, None] * HIDDEN_CHANNELS
    output_weight = tl.load(output_rows + unit[None, :], is_valid[:, None], 0.0)
    hidden_bias = tl.load(select_pointer(hidden_biases, gate_index) + unit)
    output_bias = tl.load(select_pointer(output_biases, gate_index) + channel, is_valid)
    wait_for_inputs(USE_PDL)
    if gate_index == 2:  # the mean of the row means
        mean = _compute_mean(means + channel, STACKED_CHANNELS, HEIGHT, is_valid, HEIGHT, 16)
    else:
        mean = tl.load(means + line * STACKED_CHANNELS + channel, is_valid, 0.0)
    hidden = apply_relu(tl.sum(hidden_weight * mean[None, :], 1) + hidden_bias)
    gate_pointers = gates + line * STACKED_CHANNELS + channel
    tl.store(gate_pointers, tl.sigmoid(tl.sum(output_weight * hidden[None, :], 1) + output_bias), is_valid)


@triton.jit
def merge_kernel(
    features, gates, weight, bias, output,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, CHANNELS: tl.constexpr, OUT_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, USE_PDL: tl.constexpr,
):  # fmt: skip
    """Multiply the feature maps by their gates, unless `gates` is None, and apply a 1x1 convolution."""
    pixel = tl.program_id(0) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]
    channel, out_channel = tl.arange(0, CHANNELS), tl.arange(0, OUT_CHANNELS)[None, :]
    result = tl.zeros((BLOCK_PIXELS, OUT_CHANNELS), tl.float32)
    STACKED_CHANNELS: tl.constexpr = len(features) * CHANNELS
    wait_for_inputs(USE_PDL)
    gated_features = ()
    for map_index in tl.static_range(len(features)):
        values = tl.load(features[map_index] + pixel * CHANNELS + channel[None, :])
        if gates is not None:
            map_gates = gates + map_index * CHANNELS + channel[None, :]
            row_gate = tl.load(map_gates + pixel // WIDTH * STACKED_CHANNELS)
            column_gate = tl.load(map_gates + (HEIGHT + pixel % WIDTH) * STACKED_CHANNELS)
            channel_gate = tl.load(map_gates + (HEIGHT + WIDTH) * STACKED_CHANNELS)
            values *= combine_gates(row_gate, column_gate, channel_gate).to(values.dtype)
        gated_features += (values,)
    for map_index in tl.static_range(len(features)):
        map_weights = tl.load(weight + out_channel * STACKED_CHANNELS + map_index * CHANNELS + channel[:, None])
        result = tl.dot(gated_features[map_index], map_weights, result)
    tl.store(output + pixel * OUT_CHANNELS + out_channel, result + tl.load(bias + out_channel).to(tl.float32))
