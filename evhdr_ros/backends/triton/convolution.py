"""`Operators.convolve` as one kernel: an implicit matrix product."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from evhdr_ros.backends.triton.elementwise import convert_to_triton
from evhdr_ros.backends.triton.launcher import (
    Batch,
    allocate_channels_last,
    launch_kernel,
    select_pointer,
    wait_for_inputs,
)
from evhdr_ros.backends.triton.tiling import MAX_BLOCK_SIZE, ConvShape, get_gpu_properties, select_tiling
from evhdr_ros.network.layers import Conv
from evhdr_ros.network.operators import Activation


class PackedWeights(NamedTuple):
    weight: Tensor  # (kernel row, output channel, kernel column x input channel for each input in order)
    bias: Tensor


def pack_weights(layer: Conv, in_channels: Sequence[int]) -> PackedWeights:
    """Reorder the weights for inputs of `in_channels`. They are zero-padded, so the kernel loads them with no mask."""
    channel_order = torch.arange(layer.out_channels)
    if layer.shuffle:
        channel_order = channel_order.view(-1, 4).T.flatten()  # each output pixel's channels become contiguous
    input_weights = layer.weight[channel_order].split(list(in_channels), 1)
    weight = torch.cat([input_weight.permute(2, 0, 3, 1).flatten(2) for input_weight in input_weights], 2)
    return PackedWeights(
        F.pad(weight, (0, MAX_BLOCK_SIZE, 0, MAX_BLOCK_SIZE)), F.pad(layer.bias[channel_order], (0, MAX_BLOCK_SIZE))
    )


def run_convolution(
    layer: Conv,
    packed: PackedWeights,
    inputs: Sequence[Batch],
    before: Activation,
    add: Tensor | None,
    after: Activation,
) -> Tensor:
    """Return `after(add + layer(before(inputs)))` for one or two `inputs`."""
    template, batch = inputs[0][0], len(inputs[0])
    kernel_size, stride = layer.kernel_size[0], layer.stride[0]
    height, width = (side // stride for side in template.shape[2:])
    in_channels = tuple(tensors[0].shape[1] for tensors in inputs)
    upscale = 2 if layer.shuffle else 1
    shape = ConvShape(batch, height, width, in_channels, layer.out_channels, kernel_size, stride)
    tiling = select_tiling(shape, get_gpu_properties(template.device))
    output = allocate_channels_last(
        template, batch, layer.out_channels // upscale**2, height * upscale, width * upscale
    )
    launch_kernel(
        convolution_kernel,
        tiling.get_grid(shape),
        *(inputs[0], inputs[-1], packed.weight, packed.bias, add, output),
        HEIGHT=height,
        WIDTH=width,
        FIRST_CHANNELS=in_channels[0],
        SECOND_CHANNELS=sum(in_channels[1:]),
        OUT_CHANNELS=layer.out_channels,
        KERNEL_SIZE=kernel_size,
        STRIDE=stride,
        UPSCALE=upscale,
        UPSAMPLE_ADDEND=layer.adds_coarser,
        INPUT_ACTIVATION=convert_to_triton(before),
        OUTPUT_ACTIVATION=convert_to_triton(after),
        WEIGHT_ROW_STRIDE=packed.weight.stride(0),
        WEIGHT_CHANNEL_STRIDE=packed.weight.stride(1),
        BLOCK_ROWS=tiling.rows,
        BLOCK_PIXELS=tiling.pixels,
        BLOCK_CHANNELS=tiling.channels,
        BLOCK_DEPTH=tiling.depth,
        ACCUMULATORS_PER_ROW=kernel_size if tiling.split_accumulators else 1,
        num_warps=tiling.warps,
        num_stages=tiling.stages,
    )
    return output


@triton.jit
def convolution_kernel(
    first_inputs, second_inputs, weight, bias, addend, output,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
    FIRST_CHANNELS: tl.constexpr, SECOND_CHANNELS: tl.constexpr, OUT_CHANNELS: tl.constexpr,
    KERNEL_SIZE: tl.constexpr, STRIDE: tl.constexpr, UPSCALE: tl.constexpr, UPSAMPLE_ADDEND: tl.constexpr,
    INPUT_ACTIVATION: tl.constexpr, OUTPUT_ACTIVATION: tl.constexpr,
    WEIGHT_ROW_STRIDE: tl.constexpr, WEIGHT_CHANNEL_STRIDE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
    ACCUMULATORS_PER_ROW: tl.constexpr, USE_PDL: tl.constexpr,
):  # fmt: skip
    """Compute one matrix product per kernel row, whose columns and channels are contiguous in a channels-last input.

    HEIGHT, WIDTH and OUT_CHANNELS describe the output before the pixel shuffle by UPSCALE. A program computes
    BLOCK_ROWS consecutive rows, so that each input row is loaded once for all the kernel rows that overlap it.
    """
    position = tl.program_id(0) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]
    batch_index = tl.program_id(2)
    out_channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    x, y = position % WIDTH, position // WIDTH * BLOCK_ROWS
    left, top = x * STRIDE - (KERNEL_SIZE - 1) // 2, y * STRIDE - (KERNEL_SIZE - 1) // 2
    first_input, second_input = select_pointer(first_inputs, batch_index), select_pointer(second_inputs, batch_index)
    FIRST_BLOCK_COUNT: tl.constexpr = (KERNEL_SIZE * FIRST_CHANNELS + BLOCK_DEPTH - 1) // BLOCK_DEPTH
    SECOND_BLOCK_COUNT: tl.constexpr = (KERNEL_SIZE * SECOND_CHANNELS + BLOCK_DEPTH - 1) // BLOCK_DEPTH
    accumulators = (tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32),) * (BLOCK_ROWS * ACCUMULATORS_PER_ROW)
    biases = tl.load(bias + out_channel).to(tl.float32)
    wait_for_inputs(USE_PDL)

    # One loop covers both inputs, so that the software pipeline does not drain between them.
    for block in range(FIRST_BLOCK_COUNT + SECOND_BLOCK_COUNT):
        source, channels, depth_start, weight_offset = first_input, FIRST_CHANNELS, block * BLOCK_DEPTH, 0
        kernel_column = (depth_start + tl.arange(0, BLOCK_DEPTH)) // FIRST_CHANNELS
        if SECOND_CHANNELS:
            is_second = block >= FIRST_BLOCK_COUNT
            source = tl.where(is_second, second_input, first_input)
            channels = tl.where(is_second, SECOND_CHANNELS, FIRST_CHANNELS)
            depth_start = depth_start - tl.where(is_second, FIRST_BLOCK_COUNT * BLOCK_DEPTH, 0)
            weight_offset = tl.where(is_second, KERNEL_SIZE * FIRST_CHANNELS, 0)
            second_column = (depth_start + tl.arange(0, BLOCK_DEPTH)) // SECOND_CHANNELS
            kernel_column = tl.where(is_second, second_column, kernel_column)
        depth, kernel_column = depth_start + tl.arange(0, BLOCK_DEPTH), kernel_column[None, :]
        is_valid = (kernel_column < KERNEL_SIZE) & (left + kernel_column >= 0) & (left + kernel_column < WIDTH * STRIDE)

        row_weights = ()
        for weight_row in tl.static_range(KERNEL_SIZE):
            weight_pointers = weight + weight_row * WEIGHT_ROW_STRIDE + out_channel * WEIGHT_CHANNEL_STRIDE
            row_weights += (tl.load(weight_pointers + (weight_offset + depth)[:, None]),)

        for input_row in tl.static_range((BLOCK_ROWS - 1) * STRIDE + KERNEL_SIZE):
            input_y = top + input_row
            input_offset = (input_y * (WIDTH * STRIDE) + left) * channels + depth[None, :]
            values = tl.load(source + input_offset, is_valid & (input_y >= 0) & (input_y < HEIGHT * STRIDE), 0.0)
            if INPUT_ACTIVATION is not None:
                values = INPUT_ACTIVATION(values)
            # For output row `row`, this input row is under kernel row `input_row - row * STRIDE`. That expression is
            # repeated because a variable would not be a compile-time constant. Tuples are immutable, hence the copy.
            updated = ()
            for row in tl.static_range(BLOCK_ROWS):
                for split in tl.static_range(ACCUMULATORS_PER_ROW):
                    accumulator = accumulators[row * ACCUMULATORS_PER_ROW + split]
                    if (
                        input_row >= row * STRIDE
                        and input_row < row * STRIDE + KERNEL_SIZE
                        and (input_row - row * STRIDE) % ACCUMULATORS_PER_ROW == split
                    ):
                        accumulator = tl.dot(values, row_weights[input_row - row * STRIDE], accumulator)
                    updated += (accumulator,)
            accumulators = updated

    SEGMENT_LENGTH: tl.constexpr = OUT_CHANNELS // UPSCALE  # output channels that are contiguous after the shuffle
    for row in tl.static_range(BLOCK_ROWS):
        store_mask = (y + row < HEIGHT) & (out_channel < OUT_CHANNELS)
        batch_row = batch_index * HEIGHT + y + row
        shuffled_row = batch_row * UPSCALE + out_channel // SEGMENT_LENGTH
        output_offset = (shuffled_row * WIDTH + x) * SEGMENT_LENGTH + out_channel % SEGMENT_LENGTH
        result = biases
        for split in tl.static_range(ACCUMULATORS_PER_ROW):
            result = result + accumulators[row * ACCUMULATORS_PER_ROW + split]
        if addend is not None:
            coarser_offset = (batch_row // 2 * (WIDTH // 2) + x // 2) * OUT_CHANNELS + out_channel
            addend_offset = coarser_offset if UPSAMPLE_ADDEND else output_offset
            result += tl.load(addend + addend_offset, store_mask).to(tl.float32)
        if OUTPUT_ACTIVATION is not None:
            result = OUTPUT_ACTIVATION(result)
        tl.store(output + output_offset, result, store_mask)
