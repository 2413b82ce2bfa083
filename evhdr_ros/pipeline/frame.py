"""One reconstructed frame. Each of its images is computed on first access."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.jit import kernel, multiply_add
from evhdr_ros.pipeline.tone_mapping import ToneCurve

MAX_STOPS = np.float32(80 / math.log(2))  # keeps float32 radiance finite and above zero
EXP2_COEFFICIENTS = tuple(np.float32(math.log(2) ** power / math.factorial(power)) for power in range(6, -1, -1))
NEUTRAL_GRAY = 128
GRAY_LEVELS_PER_EVENT = 48


@dataclass(frozen=True, eq=False)
class Frame:
    """The scene at one time. Every image has the shape (height, width)."""

    t: int  # nanoseconds
    log_image: NDArray[np.float32]  # log radiance in contrast thresholds; read-only
    contrast_threshold: float
    tone_curve: ToneCurve
    events_image: NDArray[np.uint8] | None = None  # gray where no event occurred; only with `draw_events`

    @cached_property
    def radiance(self) -> NDArray[np.float32]:
        """Relative linear radiance: finite, positive, and near 1 on average."""
        return self.write_radiance(np.empty_like(self.log_image))

    @cached_property
    def image(self) -> NDArray[np.uint8]:
        """The tone-mapped image in 8 bits."""
        return self.write_image(np.empty_like(self.log_image, np.uint8))

    @cached_property
    def image16(self) -> NDArray[np.uint16]:
        """The tone-mapped image in 16 bits."""
        return self.write_image(np.empty_like(self.log_image, np.uint16))

    def write_radiance(self, output: NDArray[np.float32]) -> NDArray[np.float32]:
        """Write `radiance` into the contiguous `output`, such as the pixels of a message, and return it."""
        stops_per_threshold = np.float32(self.contrast_threshold / math.log(2))
        _compute_radiance(self.log_image.reshape(-1), stops_per_threshold, output.reshape(-1))
        return output

    def write_image(self, output: NDArray) -> NDArray:
        """Write the tone-mapped image into the contiguous uint8 or uint16 `output`, and return it."""
        return self.tone_curve.map_image(self.log_image, output)


def render_events_image(signed_counts: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Return a gray image that is brighter where `signed_counts` is positive, and darker where it is negative."""
    return np.clip(NEUTRAL_GRAY + 0.5 + GRAY_LEVELS_PER_EVENT * signed_counts, 0, 255).astype(np.uint8)


@kernel
def _compute_radiance(
    log_image: NDArray[np.float32], stops_per_threshold: np.float32, radiance: NDArray[np.float32]
) -> None:
    """Compute 2^x in one vectorized pass. NumPy needs three, and on Arm its exponential is not vectorized."""
    for pixel in range(len(log_image)):
        stops = min(max(log_image[pixel] * stops_per_threshold, -MAX_STOPS), MAX_STOPS)
        exponent = np.rint(stops)
        mantissa = np.float32(0)
        for coefficient in EXP2_COEFFICIENTS:
            mantissa = multiply_add(mantissa, stops - exponent, coefficient)
        radiance[pixel] = mantissa * np.int32(np.int32(exponent) + 127 << 23).view(np.float32)
