"""The interface that every backend implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.errors import EvhdrError
from evhdr_ros.events import TILE
from evhdr_ros.network import DEFAULT_WEIGHTS, RingLayout, read_architecture

if TYPE_CHECKING:
    from torch import Tensor

    from evhdr_ros.events.voxel_grid import SensorRegion, Voxelizer

VoxelGrid: TypeAlias = "NDArray[np.float32] | Tensor"  # float32 (height, width, BINS); a tensor only on a GPU


class BackendError(EvhdrError):
    """A backend is not installed, is not supported on this machine, or has failed."""


@dataclass(frozen=True)
class BackendOptions:
    """The settings that determine what a backend computes, and how."""

    weights: Path = DEFAULT_WEIGHTS
    lookahead: bool = True
    precision: str = "auto"
    threads: int = 0  # on a CPU; 0 selects the backend's default
    compile: bool = False  # use torch.compile, on CUDA
    build_in_background: bool = False  # run PyTorch while kernels or an engine are built, instead of blocking
    allow_fallback: bool = False  # run PyTorch if that build fails


class InferenceSession(ABC):
    """The streaming step at one size. It owns the ring buffer and the recurrent state, and keeps them on its device.

    It is not thread-safe. As a context manager, it closes on exit.
    """

    voxels: VoxelGrid  # the next step's input; `enqueue_step` may replace the object, so do not store it

    @property
    @abstractmethod
    def description(self) -> str:
        """The library, device and precision that currently run the step, for logs and diagnostics."""

    @property
    def grid_size(self) -> tuple[int, int]:
        """The padded height and width."""
        return self.voxels.shape[0], self.voxels.shape[1]

    @abstractmethod
    def create_voxelizer(self, region: "SensorRegion") -> "Voxelizer":
        """Return a voxelizer for `region` that can fill `voxels`. It is valid until the session is closed."""

    @abstractmethod
    def write_voxels(self, voxels: NDArray[np.float32]) -> None:
        """Copy a complete grid, of the shape of `self.voxels`, into the session."""

    @abstractmethod
    def enqueue_step(self, update_mask: NDArray[np.float32], height: int, width: int) -> None:
        """Start a `StreamingStep` on `voxels`, which it does not modify. On a GPU, it returns before the step ends.

        Args:
            update_mask: One value per TILE of the grid: 1 where the image may change, and 0 where it is held.
            height, width: The size that the output is cropped to, which removes the padding.
        """

    @abstractmethod
    def wait_for_output(self) -> NDArray[np.float32] | None:
        """Return the step's log image in contrast thresholds, or None if it is not finite. The caller owns it."""

    def run_step(self, update_mask: NDArray[np.float32]) -> NDArray[np.float32]:
        """Run one step and return its log image with the padding. Raises `BackendError` if it is not finite."""
        self.enqueue_step(update_mask, *self.grid_size)
        if (log_image := self.wait_for_output()) is None:
            raise BackendError(f"the network's output is not finite ({self.description})")
        return log_image

    def create_update_mask(self, value: float) -> NDArray[np.float32]:
        """Return an update mask that has `value` in every tile."""
        return np.full([side // TILE for side in self.grid_size], value, np.float32)

    @abstractmethod
    def write_log_image(self, log_image: NDArray[np.float32]) -> None:
        """Replace the image in the recurrent state with a copy of `log_image`, of shape `grid_size`."""

    @abstractmethod
    def reset_state(self) -> None:
        """Restore the initial state: an image of zeros, and a ring buffer of empty windows."""

    @abstractmethod
    def close(self) -> None:
        """Release the session's threads, processes and buffers. Afterwards only `description` and `close` are valid."""

    def __enter__(self) -> "InferenceSession":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prime_ring(self, history_length: int) -> None:
        """Turn a zero state into the initial state, by filling the ring with empty windows. This also warms up."""
        self.write_voxels(np.zeros(self.voxels.shape, np.float32))
        for _ in range(max(history_length, 1)):
            self.run_step(self.create_update_mask(0))


class Backend(ABC):
    """A factory of sessions. Its constructor does all slow work that does not depend on the sensor size.

    The constructor raises `BackendError` if the backend is unusable, and `CheckpointError` for invalid weights.
    """

    name: str
    precisions: tuple[str, ...]  # the first is the default
    on_gpu = False  # if so, the host's cores are idle during a step

    def __init__(self, options: BackendOptions) -> None:
        if options.precision not in ("auto", *self.precisions):
            remedy = f"use precision auto or {' or '.join(self.precisions)}"
            if options.precision == "int8":
                remedy = f"use backend numba for int8, or {remedy}"
            raise BackendError(f"the {self.name} backend does not support {options.precision} here; {remedy}")
        self.options = options
        self.precision = self.precisions[0] if options.precision == "auto" else options.precision
        self.architecture = read_architecture(options.weights)
        self.ring = RingLayout(self.architecture.neighbours, options.lookahead)

    @abstractmethod
    def create_session(self, height: int, width: int) -> InferenceSession:
        """Return a warmed-up session in its initial state. `height` and `width` are multiples of `network.STRIDE`."""

    def get_warm_up_backend(self) -> "Backend":
        """Return the backend for warming up the pipeline at a dummy size, for which nothing should be built."""
        return self
