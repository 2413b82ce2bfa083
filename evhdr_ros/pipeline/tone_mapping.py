"""Log radiance to a display image: causal, free of flicker, and uniform for a uniform scene."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.config.settings import PipelineSettings
from evhdr_ros.events import SECOND
from evhdr_ros.jit import kernel

MIN_SAMPLE_COUNT = 1 << 13  # pixels from which the percentiles are estimated
TABLE_SIZE = 1 << 12  # entries of the lookup table for 8 bits; 16 times as many for 16 bits
BLOCK_SIZE = 4096  # pixels


class ToneCurve(NamedTuple):
    """Scales a log image to x in 0..1 between `black` and `white`, then maps to ((e^x - 1) / (e - 1))^(1 / gamma)."""

    black: float
    white: float
    gamma: float = 1.0

    def map_image(self, log_image: NDArray[np.float32], output: NDArray | None = None) -> NDArray:
        """Return the display image, in `output` if given: contiguous uint8 or uint16, of the shape of `log_image`."""
        image = np.empty(log_image.shape, np.uint8) if output is None else output
        table = _build_lookup_table(self.gamma, image.dtype)
        scale = np.float32((len(table) - 1) / (self.white - self.black))
        _apply_lookup_table(log_image.reshape(-1), np.float32(self.black), scale, table, image.reshape(-1))
        return image


class ToneMapper:
    """Tracks the display range of a sequence of log images."""

    def __init__(self) -> None:
        self.reset_state()

    def reset_state(self) -> None:
        """Forget the previous images."""
        self._low = self._high = self._elapsed_seconds = 0.0

    def update_curve(self, log_image: NDArray[np.float32], duration_ns: int, settings: PipelineSettings) -> ToneCurve:
        """Return the curve for `log_image`, which is in contrast thresholds and follows the last by `duration_ns`."""
        low, high = _estimate_percentiles(log_image, settings.tone_clip)
        seconds = duration_ns / SECOND
        self._elapsed_seconds += seconds
        # The range changes fast at the start of a stream, so the time constant starts short.
        time_constant = min(settings.tone_smoothing, self._elapsed_seconds / 4)
        weight = -math.expm1(-seconds / time_constant) if time_constant else 1
        self._low += (low - self._low) * weight
        self._high += (high - self._high) * weight
        min_range = settings.tone_min_stops * math.log(2) / settings.contrast_threshold
        center = (self._low + self._high) / 2
        half_range = max(self._high - self._low, min_range) / 2
        return ToneCurve(center - half_range, center + half_range, settings.tone_gamma)


def _estimate_percentiles(log_image: NDArray[np.float32], percent: float) -> tuple[float, float]:
    """Return the percentiles `percent` and 100 - `percent` of a regular subsample."""
    stride = max(1, math.isqrt(log_image.size // MIN_SAMPLE_COUNT))
    if min(log_image.shape) > stride:
        log_image = log_image[stride // 2 :: stride, stride // 2 :: stride]
    samples = log_image.flatten()
    clipped_count = int(len(samples) * percent / 100)
    samples.partition(clipped_count)  # NumPy vectorizes this for one index, but not for two
    low = samples.item(clipped_count)
    samples.partition(-1 - clipped_count)
    return low, samples.item(-1 - clipped_count)


@lru_cache(maxsize=4)
def _build_lookup_table(gamma: float, dtype: np.dtype) -> NDArray:
    x = np.linspace(0, 1, TABLE_SIZE if dtype == np.uint8 else 16 * TABLE_SIZE)
    return np.rint((np.expm1(x) / math.expm1(1)) ** (1 / gamma) * np.iinfo(dtype).max).astype(dtype)


@kernel
def _apply_lookup_table(
    log_image: NDArray[np.float32], black: np.float32, scale: np.float32, table: NDArray, image: NDArray
) -> None:
    zero, last_index = np.float32(0), np.float32(len(table) - 1)
    indices = np.empty(BLOCK_SIZE, np.uint16)  # a separate loop vectorizes the arithmetic; the lookup cannot be
    for start in range(0, len(log_image), BLOCK_SIZE):
        inputs, outputs = log_image[start : start + BLOCK_SIZE], image[start : start + BLOCK_SIZE]
        for pixel in range(len(inputs)):
            position = (inputs[pixel] - black) * scale
            indices[pixel] = np.int32(min(position, last_index) if position > zero else zero)
        for pixel in range(len(inputs)):
            outputs[pixel] = table[indices[pixel]]
