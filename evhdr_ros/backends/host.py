"""The base class of the CPU sessions that do not need PyTorch."""

import os
from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.backends.base import InferenceSession
from evhdr_ros.events.host_voxelizer import HostVoxelizer
from evhdr_ros.events.voxel_grid import SensorRegion

MAX_DEFAULT_THREADS = 8  # the layers are too small to gain from more


def get_thread_count(requested_count: int) -> int:
    """Return `requested_count`, or for 0 the number of usable cores, up to MAX_DEFAULT_THREADS."""
    return requested_count or min(len(os.sched_getaffinity(0)), MAX_DEFAULT_THREADS)


class HostSession(InferenceSession):
    """A session whose buffers are NumPy arrays, and whose step is complete when `enqueue_step` returns."""

    voxels: NDArray[np.float32]

    def create_voxelizer(self, region: SensorRegion) -> HostVoxelizer:
        return HostVoxelizer(region)

    def write_voxels(self, voxels: NDArray[np.float32]) -> None:
        self.voxels[:] = voxels

    def enqueue_step(self, update_mask: NDArray[np.float32], height: int, width: int) -> None:
        self._output = self._compute_step(update_mask)[:height, :width].copy()

    def wait_for_output(self) -> NDArray[np.float32] | None:
        return self._output if np.isfinite(self._output).all() else None

    def close(self) -> None:
        vars(self).clear()  # the runtimes have no `close`: their threads and buffers end with their last reference

    @abstractmethod
    def _compute_step(self, update_mask: NDArray[np.float32]) -> NDArray[np.float32]:
        """Run one step, and return its padded log image, which the next step may overwrite."""
