"""Corrects for what the network cannot process in a voxel grid: flicker, and counts beyond its input range."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.tiles import Image
from evhdr_ros.events.voxel_grid import SensorRegion
from evhdr_ros.events.windowing import Window
from evhdr_ros.jit import kernel

MAX_VOXEL = 16.0  # the network clamps each bin to this; its own module would import PyTorch
MIN_EVENTS_PER_PIXEL = 2.0  # one cycle of flicker causes at least an ON and an OFF event
MIN_OFFSET = 0.125  # events per pixel and bin
OFFSET_STEP = 1 / 64  # multiples of this are subtracted and added again without rounding
BLOCK_COUNT = 4  # along each side; the median of the blocks ignores a single lamp
BLOCK_SAMPLE_COUNT = 16  # along each side of a block


def subtract_flicker(grid: Any, window: Window, region: SensorRegion) -> float:
    """Subtract the uniform part of each bin if the light flickers, and return the sum that each pixel lost.

    Flicker adds the same count to a bin of every pixel, which the network would mistake for structure.
    `grid` is the (height, width, BINS) array or tensor that a `Voxelizer` has filled with `window`.
    """
    events_per_pixel = window.event_count / (region.width * region.height)
    sample_count = BLOCK_COUNT * BLOCK_SAMPLE_COUNT
    row_stride, column_stride = (side // sample_count for side in region.shape)
    if events_per_pixel < MIN_EVENTS_PER_PIXEL or not row_stride or not column_stride:
        return 0.0
    samples = grid[::row_stride, ::column_stride][:sample_count, :sample_count]
    blocks = samples.reshape(BLOCK_COUNT, BLOCK_SAMPLE_COUNT, BLOCK_COUNT, BLOCK_SAMPLE_COUNT, -1).mean((1, 3))
    offsets = np.rint(np.median(blocks.tolist(), axis=(0, 1)) / OFFSET_STEP) * OFFSET_STEP
    is_lasting_change = abs(offsets.sum()) > events_per_pixel / 2
    if is_lasting_change or np.abs(offsets).max() < MIN_OFFSET:
        return 0.0
    offset_row = 0 * grid[0]  # of the grid's type and device
    for bin_index, offset in enumerate(offsets.tolist()):
        offset_row[:, bin_index] = offset
    grid -= offset_row
    return float(offsets.sum())


def compute_clipped_counts(grid: Any, signed_sums: Image) -> Image | None:
    """Return the part of each pixel's `signed_sums` that clamping the bins of `grid` removes, or None if none."""
    rows, columns = np.divmod(_find_large_sums(signed_sums), signed_sums.shape[1])
    if not len(rows):
        return None
    bins = grid[rows, columns]
    excess = (bins - bins.clip(-MAX_VOXEL, MAX_VOXEL)).sum(1).tolist()
    if not any(excess):
        return None
    clipped_counts = np.zeros_like(signed_sums)
    clipped_counts[rows, columns] = excess
    return clipped_counts


@kernel
def _find_large_sums(signed_sums: Image) -> NDArray[np.int64]:
    """Return the flat indices of the magnitudes above MAX_VOXEL."""
    height, width = signed_sums.shape
    indices, index_count, limit = np.empty(signed_sums.size, np.int64), 0, np.float32(MAX_VOXEL)
    for y in range(height):
        row, large_count = signed_sums[y], np.int32(0)
        for x in range(width):  # vectorized, unlike the search below, which few rows need
            large_count = np.int32(large_count + (abs(row[x]) > limit))
        for x in range(width if large_count else 0):
            indices[index_count] = y * width + x
            index_count += abs(row[x]) > limit
    return indices[:index_count]
