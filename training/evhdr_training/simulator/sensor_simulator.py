"""Owns the pixel state of a batch of sensors, and runs the kernel on the CPU or on CUDA."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evhdr_ros.events import BINS, Events
from evhdr_training.simulator.distributions import FloatArray
from evhdr_training.simulator.sensor import STATE_FIELDS, SensorParameters, simulate_sequence


class BatchShape(NamedTuple):
    """The number of sequences in a batch, and their size in pixels."""

    sequence_count: int
    height: int
    width: int


class SimulatedWindows(NamedTuple):
    """Consecutive windows of a batch of sequences."""

    voxels: Tensor  # (windows, sequences, BINS, height, width)
    targets: Tensor  # (windows, sequences, height, width): natural-log radiance at the end of each window


def upload_array(array: NDArray, device: torch.device) -> Tensor:
    """Return `array` as contiguous float32 on `device`, without waiting for work that is queued there."""
    tensor = torch.from_numpy(np.array(array, np.float32, order="C"))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def can_simulate_on(device: torch.device) -> bool:
    """Return whether a kernel exists for `device`. The CUDA kernel needs Triton, which some PyTorch builds lack."""
    return device.type == "cpu" or find_spec("triton") is not None


class SensorSimulator:
    """A batch of event sensors, each observing one layered scene."""

    def __init__(
        self,
        textures: Tensor,
        outlines: Tensor,
        layers: FloatArray,
        parameters: SensorParameters,
        shape: BatchShape,
        seed: int,
    ) -> None:
        """Run on the device of `textures`. `layers` is `(sequences, layers, 8)`, and `seed` is below 2**31."""
        self._device, self._shape, self._seed = textures.device, shape, seed
        self.parameters = SensorParameters(*(np.broadcast_to(field, shape.sequence_count) for field in parameters))
        self._scene = textures, outlines, upload_array(layers, self._device)
        self._parameter_table = upload_array(np.stack(self.parameters, -1), self._device)
        self._states = textures.new_zeros(shape.sequence_count, STATE_FIELDS, shape.height, shape.width)
        self._event_capacity = shape.height * shape.width
        self.window_index = 0

    def simulate_windows(
        self, poses: FloatArray, window_count: int, event_log: NDArray[np.float64] | None = None
    ) -> SimulatedWindows:
        """Advance by `window_count` windows.

        `poses` holds `Pose` records, `(sequences, 1 + window_count * substeps, layers, 8)`: at the start of the first
        window, then at the end of each substep. `event_log` is for `simulate_events`.
        """
        sequence_count, height, width = self._shape
        substep_count, layer_count = (poses.shape[1] - 1) // window_count, poses.shape[2]
        times = self.window_index + np.arange(poses.shape[1]) / substep_count
        readout_counts = times / self.parameters.readout_period[:, None] + self.parameters.readout_phase[:, None]
        has_readout = np.diff(np.floor(readout_counts)) > 0
        windows = SimulatedWindows(
            self._states.new_empty(window_count, sequence_count, BINS, height, width),
            self._states.new_empty(window_count, sequence_count, height, width),
        )
        inputs = (
            *self._scene,
            upload_array(poses, self._device),
            self._parameter_table,
            upload_array(has_readout, self._device),
        )
        sizes = (sequence_count, layer_count, height, width, substep_count, self.window_index, window_count, self._seed)
        self._run_kernel(inputs, (self._states, *windows), sizes, event_log)
        self.window_index += window_count
        return windows

    def simulate_events(self, poses: FloatArray, start_ns: int, duration_ns: int) -> tuple[Events, SimulatedWindows]:
        """Advance a single CPU sequence by one window, and also return its events in time order."""
        if self._device.type != "cpu" or self._shape.sequence_count != 1:
            raise ValueError(f"events need one sequence on the CPU, got {self._shape.sequence_count} on {self._device}")
        initial_states, initial_window_index = self._states.clone(), self.window_index
        event_log = np.zeros(1 + 3 * self._event_capacity)
        windows = self.simulate_windows(poses, 1, event_log)
        row_count = int(event_log[0])
        if row_count > self._event_capacity:  # the kernel is deterministic, so repeat it with a larger log
            self._states, self.window_index, self._event_capacity = initial_states, initial_window_index, 2 * row_count
            return self.simulate_events(poses, start_ns, duration_ns)
        rows = event_log[1 : 1 + 3 * row_count].reshape(-1, 3)
        rows = rows[np.argsort(rows[:, 1], kind="stable")]
        pixel_indices, fractions, signed_counts = np.repeat(rows, np.abs(rows[:, 2]).astype(np.int64), 0).T
        timestamps = start_ns + np.minimum(fractions * duration_ns, duration_ns - 1).astype(np.int64)
        y, x = np.divmod(pixel_indices.astype(np.int64), self._shape.width)
        return Events.of(timestamps, x, y, signed_counts > 0), windows

    def _run_kernel(
        self, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...], sizes: tuple[int, ...], event_log: NDArray | None
    ) -> None:
        if self._device.type == "cuda":
            from evhdr_training.simulator.cuda_kernel import launch_kernel

            launch_kernel((*inputs, *outputs), sizes)
            return
        input_arrays = tuple(tensor.view(-1).numpy() for tensor in inputs)
        output_arrays = tuple(tensor.view(-1).numpy() for tensor in outputs)

        def run_sequence(sequence_index: int) -> None:
            arrays = (*output_arrays, np.zeros(1) if event_log is None else event_log)
            simulate_sequence(input_arrays, arrays, sizes, sequence_index, self._shape.height * self._shape.width)

        with ThreadPoolExecutor(torch.get_num_threads()) as executor:
            list(executor.map(run_sequence, range(self._shape.sequence_count)))
