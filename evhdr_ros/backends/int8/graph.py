"""The float32 operation graph that `tracing` records and `packing` converts to a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from evhdr_ros.backends.int8.plan import ActivationCode, Extent, Opcode


@dataclass(eq=False)
class TensorSpec:
    """A tensor's value in the traced step, and its storage format in the plan. It hashes by identity."""

    value: Tensor  # (1, channels, rows, columns)
    stride: int  # image pixels per tensor pixel, along each axis
    extent: Extent = Extent.FEATURE_MAP
    is_float32: bool = False  # otherwise it is quantized to uint8
    is_unpadded: bool = False  # otherwise its channels are padded to a multiple of LANE_COUNT
    group_count: int = 1  # channel groups, which are padded separately and share their scales
    is_persistent: bool = False
    format_source: "TensorSpec | None" = None  # a tensor whose element type, padding and quantization it takes

    def resolve_format_source(self) -> "TensorSpec":
        """Return the last tensor in the chain of `format_source` references, which may be this one."""
        return self.format_source.resolve_format_source() if self.format_source else self


@dataclass
class ConvolutionTerm:
    """A convolution of one tensor, with `weight` of shape (output channels, input channels, size, size)."""

    input: TensorSpec
    weight: Tensor
    stride: int = 1
    padding: int = 0


@dataclass
class Operation:
    """Sums `bias` and `terms`, then computes `output` from those sums and `operands`, as `opcode` specifies."""

    opcode: Opcode
    output: TensorSpec
    operands: Sequence[TensorSpec] = ()
    activation: ActivationCode = ActivationCode.IDENTITY
    terms: Sequence[ConvolutionTerm] = ()
    bias: Tensor = field(default_factory=lambda: torch.zeros(0))
    pixel_shuffle: bool = False  # by a factor of 2, on the sums
