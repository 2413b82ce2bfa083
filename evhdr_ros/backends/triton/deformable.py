"""`Operators.apply_deformable_conv` as one kernel, so that the nine samples per pixel are never written to memory."""

import triton
import triton.language as tl
from torch import Tensor

from evhdr_ros.backends.triton.bilinear import get_bilinear_corner
from evhdr_ros.backends.triton.elementwise import limit_offset
from evhdr_ros.backends.triton.launcher import (
    Batch,
    allocate_channels_last,
    launch_kernel,
    select_pointer,
    wait_for_inputs,
)
from evhdr_ros.backends.triton.tiling import get_gpu_properties
from evhdr_ros.network.architecture import TAPS
from evhdr_ros.network.deformable import PREDICTION_CHANNELS
from evhdr_ros.network.layers import Conv


def pack_weights(projection: Conv) -> Tensor:
    """Return the weights of `projection` as (tap, output channel, input channel)."""
    return projection.weight.reshape(projection.out_channels, -1, TAPS).permute(2, 0, 1).contiguous()


def run_deformable_conv(x: Batch, prediction: Tensor, weight: Tensor, bias: Tensor, coarser: Tensor | None) -> Tensor:
    """Convolve `x` at the offsets in `prediction`, and add `coarser`, upsampled. `weight` is from `pack_weights`."""
    _, channels, height, width = x[0].shape
    output = allocate_channels_last(prediction, len(x), channels, height, width)
    multiprocessor_count = get_gpu_properties(output.device).multiprocessor_count
    block_pixels = 64 if len(x) * height * width >= 3 * 64 * multiprocessor_count else 32
    grid = triton.cdiv(height * width, block_pixels), len(x)
    constants = height, width, channels, PREDICTION_CHANNELS, block_pixels
    launch_kernel(deformable_conv_kernel, grid, x, prediction, weight, bias, coarser, output, *constants)
    return output


@triton.jit
def _unpack_float16(words, INDEX: tl.constexpr):
    """Return element INDEX, as float32, of the float16 values that are packed four to each int64 of `words`."""
    return (words[INDEX // 4] >> INDEX % 4 * 16).to(tl.int16).to(tl.float16, bitcast=True).to(tl.float32)


@triton.jit
def deformable_conv_kernel(
    inputs, prediction, weight, bias, coarser, output,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, CHANNELS: tl.constexpr, PREDICTION_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, USE_PDL: tl.constexpr,
):  # fmt: skip
    batch_index, channel = tl.program_id(1), tl.arange(0, CHANNELS)[None, :]
    # Lanes past the last pixel wrap around and recompute the first pixels, so that no mask is needed.
    position = (tl.program_id(0) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)) % (HEIGHT * WIDTH)
    source = select_pointer(inputs, batch_index)
    pixel = batch_index * HEIGHT * WIDTH + position
    x, y = position % WIDTH, position // WIDTH
    wait_for_inputs(USE_PDL)

    # The 18 offsets and 9 masks are loaded four at a time, because the number of cache accesses is the bottleneck.
    words = ()
    for word in tl.static_range(7):
        words += (tl.load(prediction.to(tl.pointer_type(tl.int64)) + pixel * (PREDICTION_CHANNELS // 4) + word),)

    # All gathers precede the first matrix product, so that their latencies overlap.
    samples = ()
    for tap in tl.static_range(9):
        u = x + (tap % 3 - 1) + limit_offset(_unpack_float16(words, tap))
        v = y + (tap // 3 - 1) + limit_offset(_unpack_float16(words, 9 + tap))
        modulation = tl.sigmoid(_unpack_float16(words, 18 + tap))
        sample = tl.zeros((BLOCK_PIXELS, CHANNELS), tl.float16)
        for corner in tl.static_range(4):
            index, is_inside, weight_x, weight_y = get_bilinear_corner(u, v, corner, HEIGHT, WIDTH)
            values = tl.load(source + index[:, None] * CHANNELS + channel, is_inside[:, None], 0.0)
            sample += values * (weight_x * (weight_y * modulation)).to(tl.float16)[:, None]
        samples += (sample,)

    result = tl.zeros((BLOCK_PIXELS, CHANNELS), tl.float32)
    for tap in tl.static_range(9):
        tap_weights = tl.load(weight + (tap * CHANNELS + channel) * CHANNELS + tl.arange(0, CHANNELS)[:, None])
        result = tl.dot(samples[tap], tap_weights, result)
    result += tl.load(bias + channel).to(tl.float32)
    if coarser is not None:
        coarser_pixel = (batch_index * HEIGHT + y) // 2 * (WIDTH // 2) + x // 2
        result += tl.load(coarser + coarser_pixel[:, None] * CHANNELS + channel).to(tl.float32)
    tl.store(output + pixel[:, None] * CHANNELS + channel, result)
