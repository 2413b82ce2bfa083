"""Short simulated clips, on which reduced precision is calibrated and then compared with float32 PyTorch."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.backends.base import BackendError, BackendOptions, InferenceSession

CLIPS_PATH = Path(__file__).with_name("probe.npz")  # written by `evhdr-train probe`
COUNTS_PER_UNIT = 7  # the clips are stored as int8: a voxel value of 1 is stored as this
TOLERANCE = 0.15  # stops RMS
STOPS_PER_THRESHOLD = 0.25 / math.log(2)  # at a contrast threshold of 0.25


class ValidationResult(NamedTuple):
    """The RMS error against float32 in stops, without its mean, over the first and the second half of the steps."""

    first_half_error: float
    second_half_error: float

    @property
    def passed(self) -> bool:
        return self.first_half_error <= TOLERANCE and self.second_half_error <= TOLERANCE

    def raise_if_failed(self, subject: str) -> None:
        """Raise a `BackendError` that names `subject`, unless both errors are within TOLERANCE."""
        if not self.passed:
            raise BackendError(f"{subject}: RMS error against float32 is {max(self):.2f} stops, above {TOLERANCE}")


def load_clips(purpose: str) -> NDArray[np.float32]:
    """Return voxel grids as (clips, windows, height, width, BINS). `purpose` is "calibration" or "check"."""
    with np.load(CLIPS_PATH) as file:
        return file[purpose].astype(np.float32) / COUNTS_PER_UNIT


def generate_oscillating_grids(height: int, width: int) -> Iterator[NDArray[np.float32]]:
    """Yield the validation clip forward and in reverse without end, mirrored or cropped to `height` and `width`."""
    clip = load_clips("check")[0]
    padding = (0, max(height - clip.shape[1], 0)), (0, max(width - clip.shape[2], 0)), (0, 0)
    for grid in cycle(_append_time_reversal(clip)):
        yield np.pad(grid, padding, "symmetric")[:height, :width]


def compare_with_reference(
    session: InferenceSession, options: BackendOptions, step_count: int = 100
) -> ValidationResult:
    """Run `session`, which was created with `options`, and float32 PyTorch on the validation clip; then reset it."""
    with _create_reference_session(session, options) as reference:
        actual_images, expected_images = (
            _generate_log_images(runner, islice(generate_oscillating_grids(*session.grid_size), step_count))
            for runner in (session, reference)
        )
        variances = [np.var(actual - expected) for actual, expected in zip(actual_images, expected_images, strict=True)]
    return ValidationResult(*(math.sqrt(half.mean()) * STOPS_PER_THRESHOLD for half in np.array_split(variances, 2)))


def rank_sessions(
    sessions: Sequence[InferenceSession], options: BackendOptions, clips: NDArray[np.float32]
) -> list[int]:
    """Return the indices of `sessions` by ascending error against float32 on `clips`, which have their grid size."""

    def run_clips(session: InferenceSession) -> NDArray[np.float32]:
        return np.array([list(_generate_log_images(session, _append_time_reversal(clip))) for clip in clips])

    with _create_reference_session(sessions[0], options) as reference:
        expected_images = run_clips(reference)
    errors = [(run_clips(session) - expected_images).std((2, 3)).mean() for session in sessions]
    return np.argsort(errors).tolist()


def _append_time_reversal(clip: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """Reversing time reverses the order of the windows and of the bins, and negates the polarities."""
    return [*clip, *-clip[::-1, ..., ::-1]]


def _create_reference_session(session: InferenceSession, options: BackendOptions) -> InferenceSession:
    from evhdr_ros.backends.pytorch import TorchBackend

    return TorchBackend(replace(options, precision="float32", compile=False)).create_session(*session.grid_size)


def _generate_log_images(
    session: InferenceSession, grids: Iterable[NDArray[np.float32]]
) -> Iterator[NDArray[np.float32]]:
    """Yield the output for each of `grids`, and reset `session` after the last."""
    update_mask = session.create_update_mask(1)
    for grid in grids:
        session.write_voxels(grid)
        yield session.run_step(update_mask)
    session.reset_state()
