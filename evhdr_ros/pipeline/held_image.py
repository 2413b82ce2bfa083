"""The image at the end of the last interval, and the limits that a static camera puts on it.

A pixel of a static camera equals its background plus the integral of its events, up to an error that grows with their
count. The network may correct the image only within that error, and only where something moves.
"""

import numpy as np

from evhdr_ros.events import TILE
from evhdr_ros.events.tiles import Image, TileMask, get_tile_shape
from evhdr_ros.jit import inlined, kernel
from evhdr_ros.pipeline.step_planner import NetworkStep, StaticCameraEvidence

QUANTIZATION_ERROR = 1.0  # contrast thresholds by which an integral of events may miss the true change
ERROR_PER_EVENT = 0.1  # contrast thresholds that each event of a moving object adds to that error
MIN_MOVING_EVENTS = 2.0  # in 3x3 pixels
MAX_LOG_RADIANCE = 128.0  # contrast thresholds from zero


class HeldImage:
    """Log radiance in contrast thresholds, of `shape`. Its images are replaced, and never modified.

    `log_image` is the present estimate, and `background` the network's last unconstrained image. `is_network_output`
    is true while the network's recurrent state holds `log_image`.
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self.log_image: Image = np.zeros(shape, np.float32)
        self.background = self.log_image
        self.is_network_output = True
        # The integral since `background`, and its error beyond QUANTIZATION_ERROR; None while both are zero.
        self._integral_and_error: Image | None = None

    def apply_step(self, network_image: Image, step: NetworkStep) -> None:
        """Take the image that the network made for `step`."""
        if step.clipped_counts is not None:
            network_image = network_image + step.clipped_counts
        if step.static_evidence:
            self._constrain_image(network_image, step.static_evidence)
        else:
            self.log_image = self.background = network_image
            self.is_network_output = step.clipped_counts is None
            self._integral_and_error = None

    def add_change(self, change: Image) -> None:
        """Add the integral of an interval without motion."""
        no_tiles = np.zeros(get_tile_shape(change.shape), np.bool_)
        self._constrain_image(self.log_image, StaticCameraEvidence(change, np.zeros_like(change), no_tiles))

    def _constrain_image(self, network_image: Image, evidence: StaticCameraEvidence) -> None:
        if self._integral_and_error is None:
            self._integral_and_error = np.zeros((2, *network_image.shape), np.float32)
        integral, error = self._integral_and_error
        integral += evidence.change
        image = self.log_image + evidence.change
        _apply_constraints(
            image, network_image, evidence.event_counts, evidence.moving_tiles, self.background, integral, error
        )
        self.log_image = np.clip(image, -MAX_LOG_RADIANCE, MAX_LOG_RADIANCE, out=image)
        self.is_network_output = False


@kernel
def _apply_constraints(
    image: Image,
    network_image: Image,
    event_counts: Image,
    moving_tiles: TileMask,
    background: Image,
    integral: Image,
    error: Image,
) -> None:
    """Near the events of `moving_tiles`, clamp the network's image to the integral's error. Elsewhere, restore the
    background where the integral is within that error of zero, as it is after an object has passed."""
    height, width = image.shape
    for y in range(height):
        for column, is_moving in enumerate(moving_tiles[y // TILE]):
            for x in range(column * TILE, min((column + 1) * TILE, width)):
                if is_moving and _sum_neighborhood(event_counts, y, x) >= MIN_MOVING_EVENTS:
                    # A positive error also marks the pixel as one that the network has changed.
                    error[y, x] += ERROR_PER_EVENT * max(event_counts[y, x], 0.1)
                    expected = background[y, x] + integral[y, x]
                    tolerance = QUANTIZATION_ERROR + error[y, x]
                    image[y, x] = min(max(network_image[y, x], expected - tolerance), expected + tolerance)
                elif error[y, x] > 0 and _sum_neighborhood(integral, y, x) / 9 <= QUANTIZATION_ERROR + error[y, x]:
                    image[y, x] = background[y, x]
                    integral[y, x] = error[y, x] = 0


@inlined
def _sum_neighborhood(values: Image, y: int, x: int) -> float:
    """Sum the magnitudes of 3x3 pixels. The border is repeated."""
    height, width = values.shape
    total = 0.0
    for row in (max(y - 1, 0), y, min(y + 1, height - 1)):
        total += abs(values[row, max(x - 1, 0)]) + abs(values[row, x]) + abs(values[row, min(x + 1, width - 1)])
    return total
