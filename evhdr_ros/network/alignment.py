"""Stage 2: pyramidal deformable alignment of the neighboring grids' features to the central grid's."""

from collections.abc import Sequence

from torch import Tensor, nn

from evhdr_ros.network.architecture import PYRAMID_STRIDES, TAPS
from evhdr_ros.network.deformable import PREDICTION_CHANNELS
from evhdr_ros.network.elementwise import apply_relu
from evhdr_ros.network.extractor import Pyramid
from evhdr_ros.network.layers import Conv, Layer


class AlignmentLevel(Layer):
    """Predicts sampling offsets at one level of the pyramid, and applies a deformable convolution with them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.compare = Conv(2 * channels, channels, adds_coarser=True)
        self.predict = Conv(channels, PREDICTION_CHANNELS, gain=0.01)
        self.mix = Conv(TAPS * channels, channels, 1)

    def forward(
        self, neighbors: Sequence[Tensor], center: Tensor, coarser_motion: Tensor | None, coarser_aligned: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return this level's motion features and aligned features, each with all `neighbors` in one batch."""
        neighbor_batch = self.operators.create_batch(neighbors)
        center_batch = self.operators.create_batch([center] * len(neighbors))
        motion = self.compare(neighbor_batch, center_batch, add=coarser_motion)
        prediction = self.predict(motion, before=apply_relu)
        return motion, self.operators.apply_deformable_conv(neighbor_batch, prediction, self.mix, coarser_aligned)


class Alignment(Layer):
    """Runs the levels from the coarsest to the finest."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList(AlignmentLevel(channels) for _ in PYRAMID_STRIDES)

    def forward(self, neighbors: Sequence[Pyramid], center: Pyramid) -> Sequence[Tensor]:
        """Return the features of each of `neighbors` at 1/4 resolution, aligned to `center`."""
        motion = aligned = None
        for level in reversed(range(len(PYRAMID_STRIDES))):
            neighbor_features = [pyramid[level] for pyramid in neighbors]
            motion, aligned = self.levels[level](neighbor_features, center[level], motion, aligned)
        assert aligned is not None
        return aligned.chunk(len(neighbors))
