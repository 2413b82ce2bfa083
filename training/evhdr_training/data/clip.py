"""Consecutive windows of a batch of sequences, and the sources that produce them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from evhdr_training.simulator.scene_simulator import SceneSimulator
from evhdr_training.simulator.sensor_simulator import upload_array


class Clip(NamedTuple):
    """Network inputs and their targets, in float32."""

    voxels: Tensor  # (windows, sequences, BINS, height, width)
    targets: Tensor  # (windows, sequences, height, width): natural-log radiance at the end of each window
    valid_mask: Tensor  # like `targets`: 0 where there is no frame, or the frame is black or saturated; otherwise 1

    def select_windows(self, windows: slice) -> "Clip":
        """Return a view of `windows`."""
        return Clip(*(tensor[windows] for tensor in self))


def concatenate_clips(clips: Sequence[Clip], axis: int = 0) -> Clip:
    """Concatenate along the windows (`axis` 0) or the sequences (`axis` 1)."""
    return Clip(*(torch.cat(tensors, axis) for tensors in zip(*clips, strict=True)))


class ClipSource(Protocol):
    """A batch of sequences that is read in order."""

    thresholds: Tensor  # (sequences,): the contrast threshold
    is_recorded: bool  # the targets come from a frame camera, whose response is unknown

    def read_windows(self, window_count: int) -> Clip: ...


class SimulatedSource:
    """A `ClipSource` that delivers the output of `simulator` on `device`."""

    is_recorded = False

    def __init__(self, simulator: SceneSimulator, device: torch.device) -> None:
        self._simulator, self._device = simulator, device
        self.thresholds = upload_array(simulator.sensor_parameters.threshold, device)

    def read_windows(self, window_count: int) -> Clip:
        voxels, targets = (tensor.to(self._device) for tensor in self._simulator.simulate_windows(window_count))
        return Clip(voxels, targets, torch.ones_like(targets))
