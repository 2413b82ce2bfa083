"""The network's operators as Triton kernels, for a batch size of 1 in channels-last float16."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from evhdr_ros.backends.triton import attention, convolution, deformable, pointwise
from evhdr_ros.backends.triton.launcher import Batch, allocate_channels_last, launch_kernel
from evhdr_ros.events import BINS
from evhdr_ros.network import Architecture
from evhdr_ros.network.fusion import Fusion
from evhdr_ros.network.layers import Conv
from evhdr_ros.network.operators import Activation, Operators, RecurrentState


def supports_architecture(architecture: Architecture) -> bool:
    """Convolutions take any multiple of 16 channels. The other kernels hold a pixel's channels in one block."""
    block_sizes = {architecture.features, architecture.width4, architecture.memory}
    return block_sizes <= {16, 32, 64, 128} and architecture.width8 % 16 == architecture.width16 % 16 == 0


class TritonOperators(Operators[Conv, Fusion]):
    """Weights are packed on first use, so they must not change afterwards. The image mean is `pointwise`'s partials."""

    def __init__(self) -> None:
        self._get_conv_weights = cache(convolution.pack_weights)
        self._get_deformable_weights = cache(deformable.pack_weights)

    def convolve(
        self, layer: Conv, inputs: Sequence[Any], before: Activation, add: Tensor | None, after: Activation
    ) -> Tensor:
        batches = [x.split(1) if isinstance(x, Tensor) else x for x in inputs]
        packed = self._get_conv_weights(layer, tuple(batch[0].shape[1] for batch in batches))
        return convolution.run_convolution(layer, packed, batches, before, add, after)

    def encode_counts(self, voxels: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        template, size = voxels.new_empty(0, dtype=dtype), voxels.shape[2:]
        signed_counts = allocate_channels_last(template, 1, 1, *size)
        encoded_counts = allocate_channels_last(template, 1, BINS + 3, *size)
        launch_kernel(pointwise.encode_counts_kernel, _get_grid(signed_counts), voxels, signed_counts, encoded_counts)
        return signed_counts, encoded_counts

    def create_batch(self, tensors: Sequence[Tensor]) -> Batch:
        return tuple(tensors)

    def apply_deformable_conv(self, x: Any, prediction: Tensor, projection: Conv, coarser: Tensor | None) -> Tensor:
        weight = self._get_deformable_weights(projection)
        return deformable.run_deformable_conv(x, prediction, weight, projection.bias, coarser)

    def apply_attention(self, fusion: Fusion, features: Sequence[Tensor]) -> Tensor:
        return attention.run_attention(fusion, tuple(features))

    def compute_image_mean(self, image: Tensor, update_mask: Tensor | None = None) -> Tensor:
        pixel_count = image.numel()
        partials = image.new_empty(triton.cdiv(pixel_count, pointwise.REDUCTION_BLOCK_PIXELS.value), 2)
        grid = (len(partials),)
        launch_kernel(pointwise.partial_reduction_kernel, grid, image, update_mask, partials, pixel_count, num_warps=8)
        return partials

    def create_image_pair(
        self, image: Tensor, image_mean: Tensor, signed_counts: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        height, width = image.shape[2:]
        pair4, pair2 = (
            allocate_channels_last(signed_counts, 1, 2 * factor**2, height // factor, width // factor)
            for factor in (4, 2)
        )
        tensors = image, image_mean, signed_counts, pair4, pair2
        launch_kernel(pointwise.image_pair_kernel, _get_grid(image), *tensors, width, len(image_mean))
        return pair4, pair2

    def update_lstm_cell(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        hidden, next_cell = allocate_channels_last(gates, *cell.shape), allocate_channels_last(cell, *cell.shape)
        grid = _get_grid(cell, stride=8)
        launch_kernel(pointwise.lstm_cell_kernel, grid, gates, cell, hidden, next_cell, cell.shape[1])
        return hidden, next_cell

    def correct_image(self, image: Tensor, image_mean: Tensor, signed_counts: Tensor, head: Tensor) -> Tensor:
        output = torch.empty_like(image)
        tensors = image, image_mean, signed_counts, head, output
        launch_kernel(pointwise.correct_image_kernel, _get_grid(image), *tensors, len(image_mean))
        return output

    def blend_state(self, previous: RecurrentState, proposed: RecurrentState, update_mask: Tensor) -> RecurrentState:
        output = RecurrentState(*map(torch.empty_like, previous))
        partials = self.compute_image_mean(previous.image, update_mask)
        grid = *_get_grid(output.image), 3
        states = map(tuple, (previous, proposed, output))
        constants = *update_mask.shape[2:], output.kept.shape[1], output.cell.shape[1], len(partials)
        launch_kernel(pointwise.blend_state_kernel, grid, *states, partials, update_mask, *constants)
        return output


def _get_grid(tensor: Tensor, stride: int = 1) -> tuple[int]:
    """Return a pointwise kernel's launch grid, for a `tensor` at 1/`stride` of the image's resolution."""
    return (tensor.shape[2] * tensor.shape[3] * stride**2 // pointwise.BLOCK_PIXELS.value,)
