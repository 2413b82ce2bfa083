"""Stage 1: one voxel grid to features. It runs once per grid, and the ring buffer stores the result."""

from typing import NamedTuple

from torch import Tensor

from evhdr_ros.events import BINS
from evhdr_ros.network.elementwise import apply_relu
from evhdr_ros.network.layers import Conv, Layer, ResidualBlock

Pyramid = tuple[Tensor, ...]  # one feature map for each of PYRAMID_STRIDES


class Features(NamedTuple):
    total: Tensor  # each pixel's signed event count
    detail: Tensor  # skip features at 1/2 resolution; they bypass the alignment and the fusion
    pyramid: Pyramid


class Extractor(Layer):
    """Strided convolutions from `(batch, BINS, height, width)` to feature maps of `channels` channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.to2 = Conv(BINS + 3, channels, 4, 2)
        self.to4 = Conv(channels, channels, 4, 2)
        self.refine = ResidualBlock(channels)
        self.to8 = Conv(channels, channels, 4, 2)
        self.to16 = Conv(channels, channels, 4, 2)

    def forward(self, voxels: Tensor) -> Features:
        signed_counts, encoded_counts = self.operators.encode_counts(voxels, self.to2.weight.dtype)
        x2 = self.to2(encoded_counts, after=apply_relu)
        x4 = self.refine(self.to4(x2, after=apply_relu))
        x8 = self.to8(x4, after=apply_relu)
        x16 = self.to16(x8, after=apply_relu)
        return Features(signed_counts, x2, (x4, x8, x16))
