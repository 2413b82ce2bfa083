"""The voxelizer for a grid in the host's memory."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.batch import BINS, Coordinates, Events, Polarities, Times
from evhdr_ros.events.voxel_grid import (
    BLOCKED_FLAG,
    COUNT_MASK,
    OUTSIDE_PIXEL_COUNT,
    Contributions,
    SensorRegion,
    Voxelizer,
    WindowLayout,
    compute_contributions,
    get_reflection_indices,
    set_blocked_flags,
)
from evhdr_ros.jit import index, kernel, prefetch_element

BUFFER_SIZE = 8192  # events whose contributions fit the L2 cache
PREFETCH_DISTANCE = 32  # events
SPARSE_PIXELS_PER_EVENT = 8  # with fewer events, clearing only their cells is faster than clearing the grid

Grid = NDArray[np.float32]


class HostVoxelizer(Voxelizer):
    """Fills a NumPy array."""

    def __init__(self, region: SensorRegion) -> None:
        super().__init__(region)
        self._contributions = np.zeros((3, BUFFER_SIZE), np.int32)
        # A pixel's count and whether it is blocked share a byte, to save a cache miss.
        self._counts = np.zeros(self._pixel_count + OUTSIDE_PIXEL_COUNT, np.uint8)
        self._counts[self._pixel_count :] = BLOCKED_FLAG
        self._written_cells = np.zeros(region.shape[0] * region.shape[1] // SPARSE_PIXELS_PER_EVENT, np.int32)
        self._event_count = 0

    @property
    def event_counts(self) -> NDArray[np.uint8]:
        return self._counts[: self._pixel_count].reshape(self.region.height, self.region.width)

    def set_blocked_pixels(self, pixels: NDArray[np.bool_]) -> None:
        self.event_counts[:] = set_blocked_flags(self.event_counts, pixels)

    def get_signed_counts(self, grid: Grid) -> NDArray[np.float32]:
        return _sum_bins(grid, *self.region.shape)

    def _clear_grid(self, grid: Grid) -> None:
        if grid is self._grid and self._event_count <= len(self._written_cells):
            _clear_cells(grid, self._written_cells[: self._event_count])
        else:
            grid[: self.region.shape[0]].view(np.uint8).fill(0)
        self._event_count = 0
        self._counts &= BLOCKED_FLAG

    def _add_batches(self, grid: Grid, batches: Sequence[Events], layout: WindowLayout) -> None:
        for batch in batches:
            # One call for each batch, because every return reacquires the GIL.
            _voxelize_batch(
                *batch.columns,
                layout,
                self._contributions,
                self._event_weight,
                grid,
                self._counts,
                self._written_cells[self._event_count :],
            )
            self._event_count += len(batch.t)

    def _finish_grid(self, grid: Grid) -> None:
        _reflect_padding(grid, *map(get_reflection_indices, self.region.shape, grid.shape))


@kernel
def _voxelize_batch(
    ts: Times,
    xs: Coordinates,
    ys: Coordinates,
    ps: Polarities,
    layout: WindowLayout,
    contributions: Contributions,
    weight: np.float32,
    grid: Grid,
    counts: NDArray[np.uint8],
    written_cells: NDArray[np.int32],
) -> None:
    for offset in range(0, len(ts), BUFFER_SIZE):
        block, count = slice(offset, offset + BUFFER_SIZE), min(len(ts) - offset, BUFFER_SIZE)
        compute_contributions(ts[block], xs[block], ys[block], ps[block], layout, contributions, 0)
        _scatter_contributions(grid, counts, contributions, count, weight)
        if len(ts) <= len(written_cells):
            for event in range(count):
                written_cells[offset + event] = contributions[1, event]


@kernel
def _scatter_contributions(
    grid: Grid, counts: NDArray[np.uint8], contributions: Contributions, count: int, weight: np.float32
) -> None:
    flat, pixels, cells = grid.reshape(-1), contributions[0].view(np.uint32), contributions[1].view(np.uint32)
    later_weights = contributions[2].view(np.float32)
    for offset in range(count):
        prefetch_offset = index((offset + PREFETCH_DISTANCE) & (BUFFER_SIZE - 1))
        prefetch_element(flat, cells[prefetch_offset])
        prefetch_element(counts, pixels[prefetch_offset])
        pixel, cell, later_weight = pixels[offset], index(cells[offset]), later_weights[offset]
        pixel_count = counts[pixel]
        counts[pixel] = pixel_count + (pixel_count | BLOCKED_FLAG != BLOCKED_FLAG | COUNT_MASK)
        if pixel_count < BLOCKED_FLAG:
            flat[cell] += np.copysign(weight, later_weight) - later_weight
            flat[cell + index(1)] += later_weight


@kernel
def _sum_bins(grid: Grid, height: int, width: int) -> NDArray[np.float32]:
    sums = np.empty((height, width), np.float32)
    for y in range(height):
        cells, row_sums = grid[y].reshape(-1), sums[y]
        for x in range(width):
            total = np.float32(0)
            for bin_index in range(BINS):
                total += cells[index(x * BINS + bin_index)]
            row_sums[x] = total
    return sums


@kernel
def _clear_cells(grid: Grid, cells: NDArray[np.int32]) -> None:
    flat, indices = grid.reshape(-1), cells.view(np.uint32)
    for offset in range(len(indices)):
        prefetch_element(flat, indices[index(min(offset + PREFETCH_DISTANCE, len(indices) - 1))])
        flat[indices[offset]] = flat[index(indices[offset]) + index(1)] = 0


@kernel
def _reflect_padding(grid: Grid, rows: NDArray[np.int64], columns: NDArray[np.int64]) -> None:
    height, width = grid.shape[0] - len(rows), grid.shape[1] - len(columns)
    flat_rows = grid.reshape(len(grid), -1)
    for y in range(height):
        for x in range(len(columns)):
            for bin_index in range(BINS):
                flat_rows[y, index((width + x) * BINS + bin_index)] = flat_rows[y, index(columns[x] * BINS + bin_index)]
    for y in range(len(rows)):
        target, source = flat_rows[height + y], flat_rows[rows[y]]
        for offset in range(len(target)):
            target[offset] = source[offset]
