"""The session of the PyTorch, Triton and TensorRT backends. Its state is PyTorch tensors, and its step a CUDA graph."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evhdr_ros.backends.base import InferenceSession
from evhdr_ros.backends.cuda.graphs import CudaEvent, allocate_pinned, capture_graphs
from evhdr_ros.backends.cuda.voxelizer import DeviceVoxelizer
from evhdr_ros.events.host_voxelizer import HostVoxelizer
from evhdr_ros.events.voxel_grid import SensorRegion, Voxelizer
from evhdr_ros.network.step import get_input_shapes

MAX_PINNED_OUTPUTS = 16  # that callers may hold; pinned memory is neither swapped out nor returned to the system

StepFunction = Callable[..., Sequence[Tensor]]  # (voxels, update_mask, *state) to the next state


class DeviceSession(InferenceSession):
    """Runs `step_function` on the device of `zero_state`, which may also be the CPU.

    Args:
        zero_state: From `StreamingStep.create_zero_state`. The session takes ownership of the tensors.
        history_length: That of the step's `RingLayout`.
        graph_count: A CUDA graph has fixed addresses, so its output state must be copied back to its input. With
            several graphs in rotation, each reads the previous one's output, and only the last one copies.
    """

    def __init__(
        self,
        step_function: StepFunction,
        zero_state: Sequence[Tensor],
        history_length: int,
        description: str,
        graph_count: int = 1,
    ) -> None:
        self._step_function, self._description = step_function, description
        self._device = device = zero_state[0].device
        voxels_shape, update_mask_shape = get_input_shapes(*zero_state[0].shape[2:])
        self._voxels_input = torch.zeros(voxels_shape, device=device)
        self._update_mask_input = torch.zeros(update_mask_shape, device=device)
        self.voxels = self._voxels_input[0] if device.type == "cuda" else self._voxels_input[0].numpy()
        self._host_update_mask = allocate_pinned(device, update_mask_shape)
        self._host_output_sum = allocate_pinned(device, ())  # finite if the output is
        self._output_ready = CudaEvent(device)
        self._pinned_outputs: WeakValueDictionary[int, NDArray[np.float32]] = WeakValueDictionary()
        self._device_voxelizers: list[DeviceVoxelizer] = []

        self._input_states = [zero_state] * graph_count  # of each graph
        self._graph_index = 0
        self._graphs = capture_graphs(device, *(partial(self._compute_step, index) for index in range(graph_count)))
        for tensor in zero_state:  # the capture ran the step
            tensor.zero_()
        self._prime_ring(history_length)
        self._initial_state = [tensor.clone() for tensor in self.state]

    @property
    def description(self) -> str:
        return self._description

    @property
    def state(self) -> Sequence[Tensor]:
        """The next step's input state."""
        return self._input_states[self._graph_index]

    def replay_graph(self) -> None:
        """Enqueue one step without the transfers from and to the host."""
        self._graphs[self._graph_index]()
        self._graph_index = (self._graph_index + 1) % len(self._graphs)

    def create_voxelizer(self, region: SensorRegion) -> Voxelizer:
        if not isinstance(self.voxels, Tensor):
            return HostVoxelizer(region)
        voxelizer = DeviceVoxelizer(region, self.voxels)
        self._device_voxelizers.append(voxelizer)
        return voxelizer

    def write_voxels(self, voxels: NDArray[np.float32]) -> None:
        self._voxels_input.copy_(torch.as_tensor(voxels))

    def enqueue_step(self, update_mask: NDArray[np.float32], height: int, width: int) -> None:
        self._host_update_mask.numpy()[0, 0] = update_mask
        self._update_mask_input.copy_(self._host_update_mask, non_blocking=True)
        self.replay_graph()
        log_image = self.state[0][0, 0, :height, :width]
        self._host_output = allocate_pinned(self._device, log_image.shape).copy_(log_image, non_blocking=True)
        self._host_output_sum.copy_(log_image.sum(), non_blocking=True)
        self._output_ready.record()

    def wait_for_output(self) -> NDArray[np.float32] | None:
        self._output_ready.synchronize()
        log_image = self._host_output.numpy()
        if not math.isfinite(self._host_output_sum):
            return None
        if len(self._pinned_outputs) >= MAX_PINNED_OUTPUTS:
            return log_image.copy()
        self._pinned_outputs[id(log_image)] = log_image
        return log_image

    def write_log_image(self, log_image: NDArray[np.float32]) -> None:
        self.state[0][0, 0].copy_(torch.tensor(log_image))

    def reset_state(self) -> None:
        self._load_state(self._initial_state)

    def continue_from(self, previous: "DeviceSession") -> None:
        """Copy the state and the voxel grid of `previous`, take ownership of its voxelizers, and close it."""
        self._load_state(previous.state)
        self._voxels_input.copy_(previous._voxels_input)
        self._device_voxelizers += previous._device_voxelizers
        previous._device_voxelizers = []
        previous.close()

    def close(self) -> None:
        if not hasattr(self, "_graphs"):
            return
        if self._device.type == "cuda":
            with suppress(RuntimeError):  # an earlier CUDA error, which has been reported, is raised again here
                torch.cuda.current_stream(self._device).synchronize()  # enqueued graphs use the buffers
        for voxelizer in self._device_voxelizers:
            voxelizer.close()
        description = self._description
        vars(self).clear()  # tensors and graphs have no `close`: they are freed with their last reference
        self._description = description

    def _load_state(self, state: Sequence[Tensor]) -> None:
        self._graph_index = 0
        self._copy_to_first_input(state)

    def _copy_to_first_input(self, state: Sequence[Tensor]) -> None:
        # The order matters: the source of a ring slot can be a later slot of the target.
        for target, source in zip(self._input_states[0], state, strict=True):
            target.copy_(source)

    @torch.no_grad()
    def _compute_step(self, graph_index: int) -> None:
        next_state = self._step_function(self._voxels_input, self._update_mask_input, *self._input_states[graph_index])
        if graph_index + 1 < len(self._input_states):
            self._input_states[graph_index + 1] = next_state
        else:
            self._copy_to_first_input(next_state)
