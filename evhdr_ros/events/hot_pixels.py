"""Detects hot pixels, which fire regardless of the scene."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.batch import SECOND
from evhdr_ros.events.voxel_grid import COUNT_MASK
from evhdr_ros.jit import kernel

DETECTION_INTERVAL_NS = SECOND // 2
MIN_EVENT_RATE = 20  # events per second
NEIGHBOR_RATIO = 6  # a neighbor with more than 1/6 of a pixel's count is comparable to it
NEIGHBOR_OFFSET_INDICES = (0, 1, 2, 3, 5, 6, 7, 8)  # row-major in the 3x3 neighborhood, without its center
MAX_COUNT = 0xFFFF


class HotPixelDetector:
    """Classifies every pixel of a `height` x `width` region once per `DETECTION_INTERVAL_NS` of sensor time.

    A pixel is hot if it fires at `MIN_EVENT_RATE` or more, and has no comparable neighbor, or only one that fires at
    less than half of `MIN_EVENT_RATE`, as noise does. So a light source of two or more pixels is never hot.
    `mask` is a boolean (height, width) image of the hot pixels in the last complete interval.
    """

    def __init__(self, height: int, width: int) -> None:
        self.mask = np.zeros((height, width), np.bool_)
        self.hot_pixel_count = 0
        self._total_counts = np.zeros((height + 2, width + 2), np.uint16)  # with a border of zeros
        self._elapsed_ns = 0

    def add_counts(self, event_counts: NDArray[np.uint8], duration_ns: int) -> bool:
        """Accumulate one window's `Voxelizer.event_counts`, and return whether `mask` was recomputed."""
        _accumulate_counts(self._total_counts, event_counts)
        self._elapsed_ns += duration_ns
        if self._elapsed_ns < DETECTION_INTERVAL_NS:
            return False
        min_count = min(-(-MIN_EVENT_RATE * self._elapsed_ns // SECOND), MAX_COUNT)
        _classify_pixels(self._total_counts, np.uint16(min_count), self.mask)
        self.hot_pixel_count = int(np.count_nonzero(self.mask))
        self._total_counts.fill(0)
        self._elapsed_ns = 0
        return True


@kernel
def _accumulate_counts(total_counts: NDArray[np.uint16], event_counts: NDArray[np.uint8]) -> None:
    for y in range(len(event_counts)):
        row_totals, row_counts = total_counts[y + 1, 1:], event_counts[y]
        for x in range(len(row_counts)):
            row_totals[x] = min(row_totals[x], np.uint16(MAX_COUNT - COUNT_MASK)) + (row_counts[x] & COUNT_MASK)


@kernel
def _classify_pixels(total_counts: NDArray[np.uint16], min_count: np.uint16, mask: NDArray[np.bool_]) -> None:
    width = mask.shape[1]
    comparable_counts, thresholds = np.empty(width, np.uint16), np.empty(width, np.uint16)
    for y in range(len(mask)):
        row_totals = total_counts[y + 1, 1:]
        for x in range(width):
            comparable_counts[x], thresholds[x] = 0, row_totals[x] // np.uint16(NEIGHBOR_RATIO)
        for offset_index in NEIGHBOR_OFFSET_INDICES:
            neighbor_totals = total_counts[y + offset_index // 3, offset_index % 3 :]
            for x in range(width):
                comparable_counts[x] += neighbor_totals[x] > thresholds[x]
        has_pair = False
        for x in range(width):
            mask[y, x] = (row_totals[x] >= min_count) & (comparable_counts[x] <= 1)
            has_pair |= (row_totals[x] >= min_count) & (comparable_counts[x] == 1)
        for x in range(width if has_pair else 0):  # pairs are rare, so this scalar loop seldom runs
            if mask[y, x] and comparable_counts[x]:
                mask[y, x] = _find_max_neighbor_count(total_counts, y, x) < min_count // 2


@kernel
def _find_max_neighbor_count(total_counts: NDArray[np.uint16], y: int, x: int) -> int:
    max_count = 0
    for offset_index in NEIGHBOR_OFFSET_INDICES:
        max_count = max(max_count, total_counts[y + offset_index // 3, x + offset_index % 3])
    return max_count
