"""Runs the streaming network over a whole sequence."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from evhdr_ros.network import RingLayout
from evhdr_ros.network.model import Network
from evhdr_ros.network.operators import RecurrentState


class SequenceUnroller:
    """With `use_compiler`, `torch.compile` builds two graphs per batch shape: the encoder, and one recurrent step."""

    def __init__(self, network: Network, use_compiler: bool = False) -> None:
        self.network = network
        # For each of the network's inputs: its window with look-ahead, and without.
        layouts = (RingLayout(network.architecture.neighbours, lookahead) for lookahead in (True, False))
        self._input_indices = list(zip(*(layout.input_indices for layout in layouts), strict=True))
        self._encode: Callable = self._encode_windows
        self._step: Callable = self._step_decoder
        if use_compiler:
            self._encode = torch.compile(self._encode_windows, dynamic=False)
            self._step = torch.compile(self._step_decoder, dynamic=False)

    def run_sequence(self, voxels: Tensor, is_causal: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, RecurrentState]:
        """Return the log images of all but the first N and last N windows, and the state after them.

        Args:
            voxels: `(windows, sequences, BINS, height, width)`.
            is_causal: `(sequences,)`; true for a sequence without look-ahead.
            state: The fields of `RecurrentState`.

        The images are `(windows - 2N, sequences, height, width)`, in contrast thresholds.
        """
        # The first step's inputs must match the later steps' in strides and `requires_grad`, or it is compiled twice.
        # The image has one channel, which makes its 4D strides ambiguous, so it is passed as 3D.
        image, *memory = state[0][:, 0], *state[1:]
        if torch.is_grad_enabled():
            image, *memory = (tensor.detach().requires_grad_().clone() for tensor in (image, *memory))
        images = []
        encodings = [tensor.split(len(is_causal)) for tensor in self._encode(voxels, is_causal)]
        for fused, detail, total in zip(*encodings, strict=True):
            image, *memory = self._step(fused, detail, total, image, *memory)
            images.append(image)
        return torch.stack(images), RecurrentState(image[:, None], *memory)

    def _encode_windows(self, voxels: Tensor, is_causal: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Compute everything that does not depend on the recurrent state, with all windows in one batch."""
        radius, sequence_count = self.network.architecture.neighbours, len(is_causal)
        frame_count = len(voxels) - 2 * radius
        grids = voxels.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        total, detail, pyramid = self.network.extract(grids)
        spans = [
            slice(index * sequence_count, (index + frame_count) * sequence_count) for index in range(2 * radius + 1)
        ]
        center_span, causal_mask = spans[radius], is_causal.repeat(frame_count)[:, None, None, None]
        pyramids = [
            tuple(
                level[spans[index]]
                if index == causal_index
                else torch.where(causal_mask, level[spans[causal_index]], level[spans[index]])
                for level in pyramid
            )
            for index, causal_index in self._input_indices
        ]
        return self.network.fuse_pyramids(pyramids), detail[center_span], total[center_span]

    def _step_decoder(
        self, fused: Tensor, detail: Tensor, total: Tensor, image: Tensor, *memory: Tensor
    ) -> tuple[Tensor, ...]:
        state = self.network.reconstruct(fused, detail, total, RecurrentState(image[:, None], *memory))
        next_memory = [tensor.contiguous(memory_format=torch.channels_last) for tensor in state[1:]]
        return state[0][:, 0].contiguous(), *next_memory
