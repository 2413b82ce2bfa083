"""One streaming step, with the ring buffer and the recurrent state as plain tensors. Every backend runs this."""

import torch
from torch import Tensor, nn

from evhdr_ros.events import BINS, TILE
from evhdr_ros.network.architecture import PYRAMID_STRIDES
from evhdr_ros.network.model import Network
from evhdr_ros.network.operators import RecurrentState
from evhdr_ros.network.ring import RingLayout

RECURRENT_TENSOR_COUNT = len(RecurrentState._fields)
LEVEL_COUNT = len(PYRAMID_STRIDES)


def get_input_shapes(height: int, width: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the shapes of `voxels` and `update_mask` for a padded `height` and `width`."""
    return (1, height, width, BINS), (1, 1, height // TILE, width // TILE)


class StreamingStep(nn.Module):
    """Maps `(voxels, update_mask, *state)` to the next `state`, whose first tensor is the log image.

    `voxels` is the newest grid, and the image belongs to the grid of `ring.output_delay` steps earlier. `update_mask`
    is 1 where the image may change and 0 where it is held, so a step with zeros only advances the ring buffer.

    The state is the `RecurrentState`, then the pyramids of the stored grids, then the signed counts and the skip
    features of the grids that have not been central yet. Grids are ordered oldest first.
    """

    def __init__(self, network: Network, lookahead: bool = True) -> None:
        super().__init__()
        self.network = network
        self.ring = RingLayout(network.architecture.neighbours, lookahead)

    def forward(self, voxels: Tensor, update_mask: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        previous = RecurrentState(*state[:RECURRENT_TENSOR_COUNT])
        newest = self.network.extract(voxels.permute(0, 3, 1, 2))
        pyramids_end = RECURRENT_TENSOR_COUNT + LEVEL_COUNT * self.ring.history_length
        levels = [*state[RECURRENT_TENSOR_COUNT:pyramids_end], *newest.pyramid]
        signed_counts, skip_features, *pending = *state[pyramids_end:], newest.total, newest.detail

        pyramids = [tuple(levels[start : start + LEVEL_COUNT]) for start in range(0, len(levels), LEVEL_COUNT)]
        fused = self.network.fuse_pyramids([pyramids[index] for index in self.ring.input_indices])
        proposed = self.network.reconstruct(fused, skip_features, signed_counts, previous)
        blended = self.network.operators.blend_state(previous, proposed, update_mask)
        return (*blended, *levels[LEVEL_COUNT:], *pending)

    def create_zero_state(self, height: int, width: int) -> tuple[Tensor, ...]:
        """Return a state of zeros. It becomes the initial state after `ring.history_length` steps with zero inputs."""
        recurrent_state = self.network.create_initial_state(1, height, width)
        feature_channels = self.network.architecture.features
        layouts = [(feature_channels, stride) for stride in PYRAMID_STRIDES] * self.ring.history_length
        layouts += [(1, 1), (feature_channels, 2)] * self.ring.output_delay
        shapes = [(1, channels, height // stride, width // stride) for channels, stride in layouts]
        ring_tensors = [recurrent_state.kept.new_zeros(shape) for shape in shapes]
        return (*recurrent_state, *(tensor.contiguous(memory_format=torch.channels_last) for tensor in ring_tensors))
