"""Integrates the events of an interval into each pixel's change of log radiance."""

import math

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.batch import MILLISECOND
from evhdr_ros.events.tiles import Image
from evhdr_ros.events.voxel_grid import BLOCKED_FLAG
from evhdr_ros.jit import index, kernel

FLICKER_REVERSALS = 6  # polarity reversals in one interval from which a pixel flickers
FLICKER_TIME_CONSTANT_NS = 100 * MILLISECOND  # of the high-pass filter through which flicker is shown
MAX_RESOLVING_WINDOW_NS = 5 * MILLISECOND  # a longer window resolves only the pixels that have no ON-OFF pair in it


class EventIntegrator:
    """Sums the windows of one interval, for an image of `shape`. Values are in contrast thresholds.

    A real pixel's ON and OFF thresholds differ, so under flicker its sum drifts by many thresholds a second. A
    flickering pixel therefore contributes only the part of its sum that exceeds its count of ON-OFF pairs.
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self.signed_sums: Image = np.zeros(shape, np.float32)  # ON minus OFF events
        self.event_counts: Image = np.zeros(shape, np.float32)  # ON plus OFF events
        self._reversal_counts = np.zeros(shape, np.float32)
        self._last_signs = np.zeros(shape, np.float32)
        self._high_pass = np.zeros(shape, np.float32)
        self._resolved_flicker = np.zeros(shape, np.float32)  # `_high_pass` where the last window resolves it
        self._flickered = np.zeros(shape, np.bool_)  # in the previous interval
        self._is_empty = True
        self._is_tracking = False  # the five arrays above may hold non-zero values

    def add_window(self, signed_counts: Image, event_counts: Image) -> None:
        """Add one window. The arrays are kept, and never modified."""
        if self._is_empty:
            self.signed_sums, self.event_counts = signed_counts, event_counts
        else:
            self.signed_sums = self.signed_sums + signed_counts
            self.event_counts = self.event_counts + event_counts
        self._is_empty = False

    def track_flicker(self, signed_counts: Image, event_counts: Image, duration_ns: int) -> None:
        """Count the polarity reversals of the window that was added last."""
        decay = np.float32(math.exp(-duration_ns / FLICKER_TIME_CONSTANT_NS))
        arrays = (
            signed_counts,
            event_counts,
            self._reversal_counts,
            self._last_signs,
            self._high_pass,
            self._resolved_flicker,
        )
        _track_reversals(*(array.ravel() for array in arrays), decay, duration_ns <= MAX_RESOLVING_WINDOW_NS)
        self._is_tracking = True

    def compute_change(self, imbalance: float, include_flicker: bool) -> Image:
        """Return the interval's change so far, noise included.

        `imbalance` is the sensor's (ON - OFF) / (ON + OFF) in an unchanging scene. With `include_flicker`,
        flickering pixels oscillate as far as the last window resolves it.
        """
        change = np.empty_like(self.signed_sums)
        arrays = (
            self.signed_sums,
            self.event_counts,
            self._reversal_counts,
            self._flickered,
            self._resolved_flicker,
            change,
        )
        _compute_change(*(array.ravel() for array in arrays), np.float32(imbalance), np.float32(include_flicker))
        return change

    def start_interval(self, keep_flicker: bool) -> None:
        """Start the next interval. With `keep_flicker`, the pixels that flickered in this one still count as such."""
        self._is_empty = True
        if self._is_tracking:
            np.greater_equal(self._reversal_counts, FLICKER_REVERSALS if keep_flicker else np.inf, out=self._flickered)
            self._reversal_counts.fill(0)
            if not keep_flicker:
                self._last_signs.fill(0)
                self._high_pass.fill(0)
            self._is_tracking = keep_flicker


@kernel
def bin_event_counts(event_counts: NDArray[np.uint8], binning: int) -> Image:
    """Return the mean of `Voxelizer.event_counts` over squares of side `binning`. Blocked pixels count as zero."""
    binned = np.empty((event_counts.shape[0] // binning, event_counts.shape[1] // binning), np.float32)
    weight, zero = np.float32(1 / binning**2), np.float32(0)
    for y in range(len(binned)):
        output = binned[y]
        if binning == 1:  # this loop is vectorized
            counts = event_counts[y]
            for x in range(len(output)):
                output[x] = np.float32(counts[x]) if counts[x] < BLOCKED_FLAG else zero
            continue
        output[:] = 0
        for offset in range(binning**2):
            counts = event_counts[y * binning + offset // binning, offset % binning :]
            for x in range(len(output)):
                count = counts[index(x * binning)]
                output[x] += weight * np.float32(count) if count < BLOCKED_FLAG else zero
    return binned


@kernel
def _track_reversals(
    signed_counts: Image,
    event_counts: Image,
    reversals: Image,
    last_signs: Image,
    high_pass: Image,
    resolved_flicker: Image,
    decay: np.float32,
    is_short_window: bool,
) -> None:
    zero, one = np.float32(0), np.float32(1)
    for pixel in range(len(reversals)):
        signed_count = signed_counts[pixel]
        pair_count = max(event_counts[pixel] - abs(signed_count), zero) / np.float32(2)
        has_reversed = signed_count * last_signs[pixel] < zero
        # The order of events within a window is unknown, so its pairs count as at most one cycle.
        reversals[pixel] += max(np.float32(2) * min(pair_count, one), min(abs(signed_count), one) * has_reversed)
        last_signs[pixel] = signed_count if signed_count != zero else last_signs[pixel]
        filtered = decay * high_pass[pixel] + signed_count
        high_pass[pixel] = filtered if abs(filtered) > np.float32(1e-6) else zero  # subnormal numbers are slow
        resolved_flicker[pixel] = filtered if is_short_window | (pair_count < np.float32(0.5)) else zero


@kernel
def _compute_change(
    signed_sums: Image,
    event_counts: Image,
    reversal_counts: Image,
    flickered: NDArray[np.bool_],
    resolved_flicker: Image,
    change: Image,
    imbalance: np.float32,
    flicker_gain: np.float32,
) -> None:
    previous_flags = flickered.view(np.uint8)
    for pixel in range(len(change)):
        signed_sum = signed_sums[pixel]
        pair_count = max(event_counts[pixel] - abs(signed_sum), np.float32(0)) / np.float32(2)
        flickers = (reversal_counts[pixel] >= np.float32(FLICKER_REVERSALS)) | (previous_flags[pixel] != 0)
        excess = signed_sum - min(max(signed_sum, -pair_count), pair_count)
        steady_change = signed_sum - imbalance * event_counts[pixel]
        oscillation = flicker_gain * resolved_flicker[pixel]
        flickering_change = oscillation if abs(oscillation) > abs(excess) else excess  # both hold the latest events
        change[pixel] = flickering_change if flickers else steady_change
