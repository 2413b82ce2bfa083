"""The operators that the stages are composed of, in plain PyTorch. Backends with their own kernels override them."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evhdr_ros.events import TILE
from evhdr_ros.network import elementwise
from evhdr_ros.network.deformable import deform_conv, split_prediction

Activation = Callable[[Tensor], Tensor] | None  # a function of `elementwise`


class RecurrentState(NamedTuple):
    """What one frame passes to the next. Each tensor is `(batch, channels, height, width)`."""

    image: Tensor  # log radiance in contrast thresholds; always float32
    kept: Tensor  # residual features at 1/4 resolution
    hidden: Tensor  # the ConvLSTM's output, at 1/8 resolution
    cell: Tensor  # the ConvLSTM's cell state, at 1/8 resolution; always float32


class ConvParameters(Protocol):
    """What the operators read of a `layers.Conv`."""

    weight: Tensor
    bias: nn.Parameter
    stride: tuple[int, ...]
    padding: str | tuple[int, ...]
    shuffle: bool
    adds_coarser: bool


class FusionParameters(Protocol):
    """What the operators read of a `fusion.Fusion`."""

    attention: bool
    gates: list[nn.Sequential]

    @property
    def merge(self) -> nn.Conv2d: ...


ConvT = TypeVar("ConvT", bound=ConvParameters)
FusionT = TypeVar("FusionT", bound=FusionParameters)


class Operators(Generic[ConvT, FusionT]):
    """The reference implementation. Tensors are `(batch, channels, height, width)`."""

    deform_conv = staticmethod(deform_conv)

    def convolve(
        self, layer: ConvT, inputs: Sequence[Tensor], before: Activation, add: Tensor | None, after: Activation
    ) -> Tensor:
        """Return `after(add + layer(before(inputs)))`, with `inputs` concatenated along the channels."""
        x = torch.cat(list(inputs), 1) if len(inputs) > 1 else inputs[0]
        x = F.conv2d(before(x) if before else x, layer.weight, layer.bias, layer.stride, layer.padding)
        x = F.pixel_shuffle(x, 2) if layer.shuffle else x
        if add is not None:
            x = x + upsample_nearest(add) if layer.adds_coarser else add + x
        return after(x) if after else x

    def encode_counts(self, voxels: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return each pixel's signed event count, and the extractor's input of BINS + 3 channels, both in `dtype`."""
        voxels = elementwise.clamp_voxel(voxels.to(dtype))
        signed_counts, absolute_counts = voxels.sum(1, keepdim=True), voxels.abs().sum(1, keepdim=True)
        channels = torch.cat([voxels, signed_counts, absolute_counts, absolute_counts.clamp(max=1)], 1)
        return signed_counts, elementwise.compress_count(channels)

    def create_batch(self, tensors: Sequence[Tensor]) -> Any:
        """Combine `tensors` into one input for `convolve` or `apply_deformable_conv`. Subclasses choose its type."""
        return torch.cat(list(tensors))

    def apply_deformable_conv(self, x: Tensor, prediction: Tensor, projection: ConvT, coarser: Tensor | None) -> Tensor:
        """Apply `deform_conv` with the offsets and masks in `prediction`, and add `coarser`, upsampled by 2."""
        aligned = self.deform_conv(x, *split_prediction(prediction), cast(nn.Conv2d, projection))
        return aligned if coarser is None else aligned + upsample_nearest(coarser)

    def apply_attention(self, fusion: FusionT, features: Sequence[Tensor]) -> Tensor:
        """Concatenate `features`, gate them by row, column and channel, and merge them with a 1x1 convolution."""
        stack = torch.cat(list(features), 1)
        if not fusion.attention:
            return fusion.merge(stack)
        float32_stack = stack.float()  # the sum of a row overflows float16
        row_means, column_means = float32_stack.mean(3, keepdim=True), float32_stack.mean(2, keepdim=True)
        means = row_means, column_means, row_means.mean(2, keepdim=True)
        gates = (torch.sigmoid(gate(mean.to(stack.dtype))) for gate, mean in zip(fusion.gates, means, strict=True))
        return fusion.merge(stack * elementwise.combine_gates(*gates))

    def compute_image_mean(self, image: Tensor) -> Tensor:
        """Return the mean of `image`, in the representation that `create_image_pair` and `correct_image` take."""
        return image.mean((2, 3), keepdim=True)

    def create_image_pair(
        self, image: Tensor, image_mean: Tensor, signed_counts: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Return the zero-mean image without and with `signed_counts`, pixel-unshuffled by 4 and by 2."""
        image = image - image_mean
        pair = (torch.cat([image, image + signed_counts], 1) / elementwise.IMAGE_SCALE).to(dtype)
        return F.pixel_unshuffle(pair, 4), F.pixel_unshuffle(pair, 2)

    def update_lstm_cell(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next hidden state, in the dtype of `gates`, and the next cell state, in float32."""
        input_gate, forget_gate, output_gate, candidate = gates.chunk(4, 1)
        hidden, cell = elementwise.update_lstm_cell(input_gate, forget_gate.float(), output_gate, candidate, cell)
        return hidden.to(gates.dtype), cell

    def correct_image(self, image: Tensor, image_mean: Tensor, signed_counts: Tensor, head: Tensor) -> Tensor:
        """Return the next image. The first three channels of `head` are the estimate, the gate and the gain."""
        head = head.float()
        return elementwise.correct_image(image, image_mean, signed_counts, head[:, 0:1], head[:, 1:2], head[:, 2:3])

    def blend_state(self, previous: RecurrentState, proposed: RecurrentState, update_mask: Tensor) -> RecurrentState:
        """Return `proposed` where `update_mask`, which has one value per TILE, is 1, and `previous` where it is 0."""
        image_mean = self.compute_image_mean(previous.image)
        decayed = previous._replace(image=elementwise.decay_image_mean(previous.image, image_mean, update_mask.amax()))
        weights = (
            F.interpolate(update_mask, scale_factor=float(TILE), mode="bilinear"),
            F.interpolate(update_mask, scale_factor=TILE / 4, mode="nearest"),
            update_mask,
            update_mask,
        )
        operands = zip(decayed, proposed, weights, strict=True)
        return RecurrentState(*(elementwise.lerp(old, new, weight.to(old.dtype)) for old, new, weight in operands))


def upsample_nearest(x: Tensor) -> Tensor:
    """Double the height and width of `x` by nearest-neighbor interpolation."""
    return F.interpolate(x, scale_factor=2.0, mode="nearest")
