"""Stage 4: a recurrent residual network with a ConvLSTM. It corrects the running integral of the events."""

from torch import Tensor, nn

from evhdr_ros.network.architecture import Architecture
from evhdr_ros.network.elementwise import apply_relu, apply_tanh
from evhdr_ros.network.layers import Conv, Layer, ResidualBlock
from evhdr_ros.network.operators import RecurrentState


class RecurrentDecoder(Layer):
    """A UNet from 1/4 to 1/32 resolution and back to full resolution. The number in a name is that level's stride."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width2, width4 = architecture.features, architecture.width4
        width8, width16 = architecture.width8, architecture.width16
        lstm_channels = architecture.memory if architecture.lstm else 0
        self.lstm = architecture.lstm

        # Downsampling path. `recall` reads the previous image and the previous frame's residual features.
        self.recall = Conv(2 * 4**2 + width2, width4, gain=0.3)
        self.enter = ResidualBlock(width4)
        self.to8 = Conv(width4, width8, 4, 2)
        if architecture.lstm:
            self.gates = Conv(width8 + lstm_channels, 4 * lstm_channels, gain=0.5)
            self.skip8 = Conv(lstm_channels, width8, 1)
        self.to16 = Conv(width8 + lstm_channels, width16, 2, 2)
        self.at16 = ResidualBlock(width16)
        self.to32 = Conv(width16, width16, 2, 2)
        self.at32 = nn.Sequential(ResidualBlock(width16), ResidualBlock(width16))

        # Upsampling path. `keep` computes the residual features for the next frame.
        self.from32 = Conv(width16, width16, 1, gain=0.3, shuffle=True)
        self.back16 = ResidualBlock(width16)
        self.from16 = Conv(width16, width8, 1, gain=0.3, shuffle=True)
        self.back8 = ResidualBlock(width8)
        self.from8 = Conv(width8, width4, 1, gain=0.3, shuffle=True)
        self.back4 = ResidualBlock(width4)
        self.keep = Conv(width4, width2, 1, gain=0.3)
        self.from4 = Conv(width4, width2, 1, gain=0.5, shuffle=True)
        self.fine = Conv(2 * 2**2, width2, gain=0.3)
        self.back2 = Conv(width2, width2)
        self.head = Conv(width2, 4, gain=0.05, shuffle=True)  # estimate, gate, gain and one unused channel

    def forward(
        self, fused: Tensor, skip_features: Tensor, signed_counts: Tensor, state: RecurrentState
    ) -> RecurrentState:
        """Return the state after one frame, from the `Fusion` output and the central grid's `Features`."""
        # The layers get a zero-mean image, because feeding the mean back makes it diverge.
        image_mean = self.operators.compute_image_mean(state.image)
        pair4, pair2 = self.operators.create_image_pair(state.image, image_mean, signed_counts, fused.dtype)
        x4 = self.enter(self.recall(pair4, state.kept, add=fused))
        x8 = self.to8(x4, after=apply_relu)
        hidden, cell = state.hidden, state.cell
        if self.lstm:
            hidden, cell = self.operators.update_lstm_cell(self.gates(x8, hidden), cell)
            x16 = self.to16(x8, hidden)
            x8 = self.skip8(hidden, add=x8)
        else:
            x16 = self.to16(x8)
        x16 = self.at16(x16)
        x32 = self.at32(self.to32(x16))

        x16 = self.back16(self.from32(x32, add=x16))
        x8 = self.back8(self.from16(x16, add=x8))
        x4 = self.back4(self.from8(x8, add=x4))
        residual_features = self.keep(x4, after=apply_tanh)
        x2 = self.fine(pair2, add=self.from4(x4, add=skip_features), after=apply_relu)
        head = self.head(self.back2(x2, after=apply_relu))
        image = self.operators.correct_image(state.image, image_mean, signed_counts, head)
        return RecurrentState(image, residual_features, hidden, cell)
