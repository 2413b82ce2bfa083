"""Stage 3: independent attention over height, width and time/channel of the stacked features."""

from collections.abc import Sequence

from torch import Tensor, nn

from evhdr_ros.network.layers import Conv, Layer


class Fusion(Layer):
    """Merges feature maps with `in_channels` in total into one. Without `attention` it is a 1x1 convolution."""

    def __init__(self, in_channels: int, hidden_channels: int, out_channels: int, attention: bool) -> None:
        super().__init__()
        self.attention = attention
        if attention:
            self.gates = [_create_gate(in_channels, hidden_channels) for _ in range(3)]
            self.height, self.width, self.channel = self.gates  # registers them under their stored names
        self.merge = Conv(in_channels, out_channels, 1)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        return self.operators.apply_attention(self, features)


def _create_gate(channels: int, hidden_channels: int) -> nn.Sequential:
    return nn.Sequential(Conv(channels, hidden_channels, 1), nn.ReLU(), Conv(hidden_channels, channels, 1, gain=0.1))
