# mypy: disable-error-code="no-untyped-def, assignment, misc"
"""`deformable.deform_conv` as Triton kernels on channels-last tensors, forward and backward."""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor, nn

from evhdr_ros.backends.triton.bilinear import get_bilinear_corner
from evhdr_ros.network.architecture import TAPS
from evhdr_ros.network.operators import Operators

PIXELS = 64  # per program


@triton.jit
def _locate_tap(offsets, masks, pixel, tap, is_valid, height, width):
    """Return the tap's sampling coordinates and its modulation weight."""
    u = pixel % width + tap % 3 - 1 + tl.load(offsets + pixel * 18 + tap, is_valid, 0).to(tl.float32)
    v = pixel // width % height + tap // 3 - 1 + tl.load(offsets + pixel * 18 + 9 + tap, is_valid, 0).to(tl.float32)
    return u, v, tl.load(masks + pixel * 9 + tap, is_valid, 0).to(tl.float32)


@triton.jit
def _locate_corner(u, v, corner: tl.constexpr, pixel, is_valid, height, width):
    """Return one bilinear corner's index in the batch, its validity and its two weights."""
    index, is_inside, weight_x, weight_y = get_bilinear_corner(u, v, corner, height, width)
    return (
        (pixel - pixel % (height * width) + index).to(tl.int64)[:, None],
        (is_valid & is_inside)[:, None],
        weight_x,
        weight_y,
    )


@triton.jit
def _gather_samples(
    x, offsets, masks, pixel, tap, is_valid, height, width, CHANNELS: tl.constexpr, PIXELS: tl.constexpr
):
    u, v, mask = _locate_tap(offsets, masks, pixel, tap, is_valid, height, width)
    total = tl.zeros((PIXELS, CHANNELS), tl.float32)
    for corner in tl.static_range(4):
        index, is_inside, weight_x, weight_y = _locate_corner(u, v, corner, pixel, is_valid, height, width)
        values = tl.load(x + index * CHANNELS + tl.arange(0, CHANNELS)[None, :], is_inside, 0).to(tl.float32)
        total += values * (weight_x * weight_y * mask)[:, None]
    return total


@triton.jit
def forward_kernel(x, offsets, masks, output, pixel_count, height, width, CHANNELS: tl.constexpr, PIXELS: tl.constexpr):
    pixel, tap = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS), tl.program_id(1)
    samples = _gather_samples(x, offsets, masks, pixel, tap, pixel < pixel_count, height, width, CHANNELS, PIXELS)
    tl.store(
        output + (pixel.to(tl.int64) * 9 + tap)[:, None] * CHANNELS + tl.arange(0, CHANNELS)[None, :],
        samples,
        (pixel < pixel_count)[:, None],
    )


@triton.jit
def backward_kernel(
    x,
    offsets,
    masks,
    d_output,
    d_x,
    d_offsets,
    d_masks,
    pixel_count,
    height,
    width,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
):
    pixel, tap = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS), tl.program_id(1)
    is_valid, channel = pixel < pixel_count, tl.arange(0, CHANNELS)[None, :]
    u, v, mask = _locate_tap(offsets, masks, pixel, tap, is_valid, height, width)
    gradient = tl.load(
        d_output + (pixel.to(tl.int64) * 9 + tap)[:, None] * CHANNELS + channel, is_valid[:, None], 0
    ).to(tl.float32)
    d_u, d_v, d_mask = tl.zeros((PIXELS,), tl.float32), tl.zeros((PIXELS,), tl.float32), tl.zeros((PIXELS,), tl.float32)
    for corner in tl.static_range(4):
        index, is_inside, weight_x, weight_y = _locate_corner(u, v, corner, pixel, is_valid, height, width)
        tl.atomic_add(
            d_x + index * CHANNELS + channel, gradient * (weight_x * weight_y * mask)[:, None], is_inside, sem="relaxed"
        )
        inner_product = tl.sum(tl.load(x + index * CHANNELS + channel, is_inside, 0).to(tl.float32) * gradient, 1)
        d_u += inner_product * weight_y * (corner % 2 * 2 - 1)
        d_v += inner_product * weight_x * (corner // 2 * 2 - 1)
        d_mask += inner_product * weight_x * weight_y
    tl.store(d_offsets + pixel * 18 + tap, d_u * mask, is_valid)
    tl.store(d_offsets + pixel * 18 + 9 + tap, d_v * mask, is_valid)
    tl.store(d_masks + pixel * 9 + tap, d_mask, is_valid)


def _launch_kernel(kernel: Any, *tensors: Tensor) -> None:
    batch, height, width, channels = tensors[0].shape
    pixel_count = batch * height * width
    kernel[triton.cdiv(pixel_count, PIXELS), TAPS](
        *(tensor.contiguous() for tensor in tensors), pixel_count, height, width, channels, PIXELS
    )


# torch.compile treats custom operators as opaque. Tensors are (batch, height, width, channels).
@torch.library.custom_op("evhdr::sample", mutates_args=())
def _sample_forward(x: Tensor, offsets: Tensor, masks: Tensor) -> Tensor:
    output = _allocate_samples(x)
    _launch_kernel(forward_kernel, x, offsets, masks, output)
    return output


@torch.library.custom_op("evhdr::sample_backward", mutates_args=())
def _sample_backward(x: Tensor, offsets: Tensor, masks: Tensor, gradient: Tensor) -> list[Tensor]:
    gradients = _allocate_gradients(x, offsets, masks)
    _launch_kernel(backward_kernel, x, offsets, masks, gradient, *gradients)
    return gradients


def _allocate_samples(x: Tensor, *_: Tensor) -> Tensor:
    return x.new_empty(*x.shape[:3], TAPS * x.shape[3])


def _allocate_gradients(*tensors: Tensor) -> list[Tensor]:
    return [tensor.new_zeros(tensor.shape, dtype=torch.float32) for tensor in tensors[:3]]


_sample_forward.register_fake(_allocate_samples)
_sample_backward.register_fake(_allocate_gradients)
_sample_forward.register_autograd(
    lambda ctx, gradient: tuple(_sample_backward(*ctx.saved_tensors, gradient)),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


class TritonSampling(Operators):
    """Operators whose deformable convolution uses the Triton kernels. The channel count must be a power of two."""

    @staticmethod
    def deform_conv(x: Tensor, offsets: Tensor, masks: Tensor, mix: nn.Conv2d) -> Tensor:
        samples = _sample_forward(*(tensor.permute(0, 2, 3, 1) for tensor in (x, offsets, masks)))
        weight = mix.weight.reshape(mix.out_channels, -1, TAPS).transpose(1, 2).flatten(1)
        return F.linear(samples, weight, mix.bias).permute(0, 3, 1, 2)
