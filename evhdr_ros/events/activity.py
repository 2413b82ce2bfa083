"""Detects the tiles whose events exceed the sensor's noise.

Noise is sparse and uniform, whereas change is clustered. A box of tiles is active when it has more events than noise
could plausibly produce, either in this window or, for slow change, over about the last second.
"""

import math

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.batch import SECOND, TILE
from evhdr_ros.events.tiles import TileMask, TileValues, dilate_tiles, get_tile_shape
from evhdr_ros.events.voxel_grid import BLOCKED_FLAG, SensorRegion
from evhdr_ros.jit import index, kernel

SIGNIFICANCE = 14.0  # noise passes the test in fewer than exp(-SIGNIFICANCE) of the boxes
BOX_SIDES = (2, 4, 8, 16)  # in tiles, besides the single tile
MAX_PIXEL_COUNT = 3  # one pixel alone never activates a tile
MAX_PAIR_COUNT = 16  # for the smaller count of two adjacent pixels, such as those of an LED
NOISE_NONUNIFORMITY = 2.0  # noise may be this many times its mean in parts of the sensor
MIN_NOISE_RATE = 0.1  # events per pixel per second
HISTORY_SECONDS = 1.0  # time constant of the evidence for slow change
PIXEL_BUDGET = 4  # events that one pixel may add to that evidence in each BUDGET_INTERVAL_NS
BUDGET_INTERVAL_NS = SECOND // 2
MARGIN = 2  # tiles around the significant ones that are active too
FULL_FRAME_FRACTION = 0.5  # when more of the tiles are active, all are

UNDECIDED = 2  # a test result that is neither false nor true


class ActivityDetector:
    """Tests the windows of `region`. Noise above `max_noise` events per pixel per second counts as change."""

    def __init__(self, region: SensorRegion, max_noise: float) -> None:
        self._tile_side = TILE * region.binning
        self._max_noise = max_noise
        self._used_budget = np.zeros((region.height, region.width), np.uint8)
        self._tile_areas = _sum_tile_counts(self._used_budget + 1, self._used_budget, self._tile_side)[0]
        self._history = np.zeros((2, *get_tile_shape(region.shape)), np.float32)  # observed and expected counts
        self.reset_state()

    def reset_state(self) -> None:
        """Discard the evidence for slow change."""
        self._history.fill(0)
        self._budget_age_ns = BUDGET_INTERVAL_NS

    def detect_active_tiles(self, event_counts: NDArray[np.uint8], duration_ns: int) -> TileMask:
        """Return the active tiles of a window, given its `Voxelizer.event_counts`."""
        if self._budget_age_ns >= BUDGET_INTERVAL_NS:
            self._used_budget.fill(0)
            self._budget_age_ns = 0
        self._budget_age_ns += duration_ns
        counts, budgeted_counts = _sum_tile_counts(event_counts, self._used_budget, self._tile_side)
        seconds = duration_ns / SECOND
        active = _detect_activity(counts, budgeted_counts, self._tile_areas, self._history, seconds, self._max_noise)
        return active | _exceeds_full_frame_fraction(active)


@kernel
def _sum_tile_counts(event_counts: NDArray[np.uint8], used_budget: NDArray[np.uint8], side: int) -> NDArray[np.float32]:
    """Return two sums for each tile: with each pixel limited to MAX_PIXEL_COUNT, and to its unused budget."""
    height, width = event_counts.shape
    tile_sums = np.zeros((2, -(-height // side), -(-width // side)), np.float32)
    limited_sums, budgeted_sums = np.zeros(width, np.uint16), np.zeros(width, np.uint16)
    for row in range(tile_sums.shape[1]):
        limited_sums[:], budgeted_sums[:] = 0, 0
        for y in range(row * side, min((row + 1) * side, height)):
            counts, used = event_counts[y], used_budget[y]
            for x in range(width):
                count = counts[x] if counts[x] < BLOCKED_FLAG else np.uint8(0)
                budgeted_count = min(count, np.uint8(PIXEL_BUDGET - used[x]))
                limited_sums[x] += min(count, np.uint8(MAX_PIXEL_COUNT))
                budgeted_sums[x] += budgeted_count
                used[x] += budgeted_count
            _add_pair_counts(counts[1:], counts, limited_sums)
            if y:
                _add_pair_counts(counts, event_counts[y - 1], limited_sums)
        for column in range(tile_sums.shape[2]):
            limited_sum = budgeted_sum = 0
            for x in range(index(column * side), index(min((column + 1) * side, width))):
                limited_sum += limited_sums[x]
                budgeted_sum += budgeted_sums[x]
            tile_sums[0, row, column], tile_sums[1, row, column] = limited_sum, budgeted_sum
    return tile_sums


@kernel
def _add_pair_counts(counts: NDArray[np.uint8], neighbor_counts: NDArray[np.uint8], sums: NDArray[np.uint16]) -> None:
    """Add the part of each pair's smaller count that exceeds MAX_PIXEL_COUNT."""
    for x in range(len(counts)):
        count = min(min(counts[x], neighbor_counts[x]), np.uint8(MAX_PAIR_COUNT))
        is_counted = (count > MAX_PIXEL_COUNT) & (max(counts[x], neighbor_counts[x]) < BLOCKED_FLAG)
        sums[x] += np.uint8(count - MAX_PIXEL_COUNT) if is_counted else np.uint8(0)


@kernel
def _test_poisson_significance(observed: TileValues, expected: TileValues) -> TileMask:
    """Apply Chernoff's bound on a Poisson tail. Two bounds on its logarithm decide most boxes without it."""
    counts, means = observed.reshape(-1), expected.reshape(-1)
    results = np.empty(observed.size, np.uint8)
    limit = np.float32(SIGNIFICANCE)
    for box in range(len(counts)):
        excess = counts[box] - means[box]
        is_possible = (excess > np.float32(3)) & (excess * excess > np.float32(2) * limit * means[box])
        is_certain = excess * excess > limit * (counts[box] + means[box])
        results[box] = (1 if is_certain else UNDECIDED) if is_possible else 0
    for box in range(len(counts)):
        if results[box] == UNDECIDED:
            results[box] = counts[box] * math.log(counts[box] / means[box]) - (counts[box] - means[box]) > limit
    return results.reshape(observed.shape).view(np.bool_)


@kernel
def _sum_boxes(values: TileValues, excluded: TileMask, side: int, stride: int) -> TileValues:
    """Sum the tiles that are not `excluded`, in boxes of `side` tiles whose corners are `stride` apart."""
    height, width = values.shape
    box_sums = np.zeros((-(-height // stride), -(-width // stride)), np.float32)
    column_sums = np.zeros(width + side, np.float32)
    for row in range(len(box_sums)):
        column_sums[:] = 0
        for y in range(row * stride, min(row * stride + side, height)):
            row_values, row_excluded = values[y], excluded[y].view(np.uint8)
            for x in range(width):
                column_sums[x] += np.float32(0) if row_excluded[x] else row_values[x]
        for offset in range(side):
            for column in range(box_sums.shape[1]):
                box_sums[row, column] += column_sums[index(column * stride + offset)]
    return box_sums


@kernel
def _find_significant_tiles(observed: TileValues, expected: TileValues) -> TileMask:
    """Return the tiles in or within MARGIN of significant boxes. The search ends past FULL_FRAME_FRACTION.

    Larger boxes count only the tiles that smaller ones left, so a small object never activates a large area.
    """
    active = _test_poisson_significance(observed, expected)
    for side in BOX_SIDES:
        if _exceeds_full_frame_fraction(dilate_tiles(active, MARGIN)):
            break
        stride = side // 2
        significant = _test_poisson_significance(
            _sum_boxes(observed, active, side, stride), _sum_boxes(expected, active, side, stride)
        )
        for row in range(significant.shape[0]):
            for column in range(significant.shape[1]):
                if significant[row, column]:
                    active[row * stride : row * stride + side, column * stride : column * stride + side] = True
    return dilate_tiles(active, MARGIN)


@kernel
def _exceeds_full_frame_fraction(active: TileMask) -> bool:
    flags, active_count = active.reshape(-1).view(np.uint8), np.uint32(0)
    for tile in range(len(flags)):
        active_count = np.uint32(active_count + flags[tile])
    return bool(active_count > FULL_FRAME_FRACTION * len(flags))


@kernel
def _estimate_noise(counts: TileValues, areas: TileValues, seconds: float, max_noise: float) -> TileValues:
    """Return each tile's expected count, from the tiles that are not significant at `max_noise`."""
    significant = _test_poisson_significance(counts, areas * np.float32(max_noise * seconds)).reshape(-1).view(np.uint8)
    flat_counts, flat_areas = counts.reshape(-1), areas.reshape(-1)
    noise_count = noise_area = 0
    for tile in range(len(flat_counts)):
        noise_count += np.int32(flat_counts[tile]) * (significant[tile] ^ 1)
        noise_area += np.int32(flat_areas[tile]) * (significant[tile] ^ 1)
    count_per_pixel = NOISE_NONUNIFORMITY * noise_count / max(noise_area, 1)
    return areas * np.float32(min(max(count_per_pixel, MIN_NOISE_RATE * seconds), max_noise * seconds))


@kernel
def _detect_activity(
    counts: TileValues,
    budgeted_counts: TileValues,
    areas: TileValues,
    history: NDArray[np.float32],
    seconds: float,
    max_noise: float,
) -> TileMask:
    expected = _estimate_noise(counts, areas, seconds, max_noise)
    active = _find_significant_tiles(counts, expected)
    # Fast change leaves no history, so that the tiles are inactive from the first window after an abrupt stop.
    if _exceeds_full_frame_fraction(active):
        history[:] = 0
        return active
    past_counts, past_expected = history[0], history[1]
    decay, zero = np.float32(math.exp(-seconds / HISTORY_SECONDS)), np.float32(0)
    for y in range(counts.shape[0]):
        for x in range(counts.shape[1]):
            past_counts[y, x] = zero if active[y, x] else decay * past_counts[y, x] + budgeted_counts[y, x]
            past_expected[y, x] = zero if active[y, x] else decay * past_expected[y, x] + expected[y, x]
    return active | _find_significant_tiles(past_counts, past_expected)
