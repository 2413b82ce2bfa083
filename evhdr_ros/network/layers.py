"""Building blocks that the stages share."""

from torch import Tensor, nn

from evhdr_ros.network.elementwise import apply_relu
from evhdr_ros.network.operators import Activation, Operators


class Layer(nn.Module):
    """A module that computes through a replaceable set of `Operators`."""

    operators: Operators = Operators()

    def set_operators(self, operators: Operators) -> None:
        """Set the operators of this layer and of all its descendants."""
        for module in self.modules():
            if isinstance(module, Layer):
                module.operators = operators


class Conv(nn.Conv2d, Layer):
    """A Kaiming-initialized convolution, with the adjacent operations that a backend can fuse into one kernel.

    Args:
        gain: Scales the initial weights. A small value starts a branch near zero.
        shuffle: Apply a pixel shuffle, so that the output has `out_channels` at twice the resolution.
        adds_coarser: The `add` argument of `forward` has half the resolution, and is upsampled.
    """

    bias: nn.Parameter

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        gain: float = 1.0,
        shuffle: bool = False,
        adds_coarser: bool = False,
    ) -> None:
        conv_channels = 4 * out_channels if shuffle else out_channels
        super().__init__(in_channels, conv_channels, kernel_size, stride, padding=(kernel_size - 1) // 2)
        self.shuffle, self.adds_coarser = shuffle, adds_coarser
        if not self.weight.is_meta:
            nn.init.kaiming_normal_(self.weight, nonlinearity="relu")
            self.weight.data *= gain
            nn.init.zeros_(self.bias)

    def reset_parameters(self) -> None:
        if not self.weight.is_meta:  # initializing a meta tensor imports SymPy, which takes about half a second
            super().reset_parameters()

    def forward(
        self, *inputs: Tensor, before: Activation = None, add: Tensor | None = None, after: Activation = None
    ) -> Tensor:
        """Return `after(add + convolution(before(inputs)))`, with `inputs` concatenated along the channels."""
        return self.operators.convolve(self, inputs, before, add, after)


class ResidualBlock(Layer):
    """Two 3x3 convolutions with a ReLU between them, and a skip connection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = Conv(channels, channels)
        self.second = Conv(channels, channels, gain=0.1)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x, after=apply_relu), add=x)
