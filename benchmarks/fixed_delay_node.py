"""Runs the node with a fixed delay in place of the network, to time everything else at any sensor size.

benchmarks/node.py starts it. Voxelization runs on the host, and the images are random numbers.
"""

import sys
import time
from itertools import cycle
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.backends import Backend, BackendOptions
from evhdr_ros.backends.host import HostSession
from evhdr_ros.events import BINS
from evhdr_ros.node.__main__ import main as run_node

STEP_SECONDS = 0.0006  # as on a data-center GPU
IMAGE_COUNT = 8  # used in round-robin order, so that none is in the CPU's cache


class FixedDelaySession(HostSession):
    def __init__(self, height: int, width: int) -> None:
        self.voxels = np.zeros((height, width, BINS), np.float32)
        self._log_images = cycle(np.random.default_rng(0).standard_normal((IMAGE_COUNT, height, width), np.float32))

    @property
    def description(self) -> str:
        return "fixed delay"

    def write_log_image(self, log_image: NDArray[np.float32]) -> None:
        """Do nothing: there is no recurrent state."""

    def reset_state(self) -> None:
        """Do nothing: there is no recurrent state."""

    def _compute_step(self, update: NDArray[np.float32]) -> NDArray[np.float32]:
        time.sleep(STEP_SECONDS)
        return next(self._log_images)


class FixedDelayBackend(Backend):
    name = "fixed delay"
    precisions = ("float32",)

    def create_session(self, height: int, width: int) -> FixedDelaySession:
        return FixedDelaySession(height, width)


def main() -> int:
    backend = FixedDelayBackend(BackendOptions())
    with mock.patch("evhdr_ros.node.reconstruction_node.open_configured_backend", return_value=backend):
        return run_node()


if __name__ == "__main__":
    sys.exit(main())
