"""The four stages as one network."""

from collections.abc import Sequence

import torch
from torch import Tensor

from evhdr_ros.network.alignment import Alignment
from evhdr_ros.network.architecture import Architecture
from evhdr_ros.network.decoder import RecurrentDecoder
from evhdr_ros.network.extractor import Extractor, Pyramid
from evhdr_ros.network.fusion import Fusion
from evhdr_ros.network.layers import Layer
from evhdr_ros.network.operators import RecurrentState


class Network(Layer):
    """Maps 2N+1 voxel grids to the log radiance, in contrast thresholds, at the end of the central window.

    Callers run `extract` once per grid, and `combine` and `reconstruct` once per frame, as `StreamingStep` does.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        channels = architecture.features
        self.extract = Extractor(channels)
        self.align = Alignment(channels) if architecture.alignment and architecture.neighbours else None
        if self.align is None:  # nothing reads the coarser levels, so they get no gradient
            self.extract.to8.requires_grad_(False)
            self.extract.to16.requires_grad_(False)
        self.fuse = Fusion(architecture.grids * channels, channels, architecture.width4, architecture.attention)
        self.reconstruct = RecurrentDecoder(architecture)

    def fuse_pyramids(self, pyramids: Sequence[Pyramid]) -> Tensor:
        """Align and fuse 2N+1 `pyramids`, oldest first, into one feature map at 1/4 resolution."""
        center_index = self.architecture.neighbours
        center, neighbors = pyramids[center_index], [*pyramids[:center_index], *pyramids[center_index + 1 :]]
        aligned = self.align(neighbors, center) if self.align else [pyramid[0] for pyramid in neighbors]
        return self.fuse([*aligned[:center_index], center[0], *aligned[center_index:]])

    def create_initial_state(
        self, batch: int, height: int, width: int, dtype: torch.dtype | None = None
    ) -> RecurrentState:
        """Return a channels-last state of zeros. `dtype` is that of the activations, by default the weights'."""
        weight, architecture = self.extract.to2.weight, self.architecture

        def create_zeros(channels: int, stride: int, tensor_dtype: torch.dtype | None) -> Tensor:
            zeros = weight.new_zeros((batch, channels, height // stride, width // stride), dtype=tensor_dtype)
            return zeros.contiguous(memory_format=torch.channels_last)

        return RecurrentState(
            create_zeros(1, 1, torch.float32),
            create_zeros(architecture.features, 4, dtype),
            create_zeros(architecture.memory, 8, dtype),
            create_zeros(architecture.memory, 8, torch.float32),
        )
