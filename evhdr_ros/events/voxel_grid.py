"""Converts windows to voxel grids, with cropping, binning and a pixel mask."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.batch import BINS, Coordinates, Events, Polarities, Times
from evhdr_ros.events.windowing import Window
from evhdr_ros.jit import kernel

BLOCKED_FLAG, COUNT_MASK = 0x80, 0x7F  # the two parts of an element of `event_counts`
OUTSIDE_PIXEL_COUNT = 256  # blocked pixels for events outside the region; many, to avoid contention on a GPU
BLOCK_SIZE = 1024  # events that fit the L1 cache
QUANTIZATION_STEP = np.float32(2**-18)  # its multiples add exactly in float32, so the order of additions is irrelevant

# One column for each event: its pixel index, the index of its earlier cell, and the bits of the later cell's float32
# weight. Both weights add up to the event's. The later one has the event's sign, even where it is zero.
Contributions = NDArray[np.int32]
# The window's start and duration, an event's weight in QUANTIZATION_STEPs, the region, and the grid's width.
WindowLayout = NDArray[np.int64]


@dataclass(frozen=True)
class SensorRegion:
    """The part of the sensor that is used, in sensor pixels. Its sides are multiples of `binning`."""

    x: int
    y: int
    width: int
    height: int
    binning: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width of the binned image."""
        return self.height // self.binning, self.width // self.binning


class Voxelizer(ABC):
    """An event at fraction u of its window adds +1 or -1, divided linearly between the two bins around (BINS - 1) u.

    A binned pixel takes the mean of its square, which keeps the scale of the radiance. `compute_contributions` says
    what each event adds, and a subclass adds it in the memory that holds the grid. A grid is a contiguous float32
    array or tensor of (height, width, BINS), at least as large as `region.shape`.
    """

    def __init__(self, region: SensorRegion) -> None:
        self.region = region
        self._pixel_count = region.height * region.width
        self._weight_steps = round(1 / QUANTIZATION_STEP / region.binning**2)
        self._event_weight = QUANTIZATION_STEP * np.float32(self._weight_steps)  # of an event
        self._grid: Any = None  # the last one
        self._partial_window: Window | None = None

    @property
    @abstractmethod
    def event_counts(self) -> NDArray[np.uint8]:
        """For each sensor pixel of the region, the last window's event count in COUNT_MASK, and BLOCKED_FLAG."""

    @abstractmethod
    def set_blocked_pixels(self, pixels: NDArray[np.bool_]) -> None:
        """From now on, drop the events of these sensor pixels of the region, and no others."""

    @abstractmethod
    def get_signed_counts(self, grid: Any) -> NDArray[np.float32]:
        """Return a new array with the sum of each pixel's bins, without the padding."""

    def fill_grid(self, grid: Any, window: Window) -> None:
        """Set `grid`, which holds zeros or this voxelizer's last result, to the events of `window`."""
        self.accumulate_window(grid, window)
        self._partial_window = None
        self._finish_grid(grid)

    def accumulate_window(self, grid: Any, window: Window) -> None:
        """Add the events that `window` has so far. If the next call extends that window, it adds only the new ones."""
        region, (height, width) = self.region, self.region.shape
        row_count, column_count, bin_count = grid.shape
        is_too_small = row_count * column_count * BINS < OUTSIDE_PIXEL_COUNT + BINS
        if row_count < height or column_count < width or bin_count != BINS or is_too_small:
            raise ValueError(f"a grid of shape {grid.shape} cannot hold {width}x{height} pixels")
        partial_window, self._partial_window = self._partial_window, None
        added_batch_count = 0
        if partial_window and grid is self._grid and window.extends_window(partial_window):
            added_batch_count = len(partial_window.batches)
        if not added_batch_count:
            self._clear_grid(grid)
            self._grid = grid
        geometry = region.x, region.y, region.width, region.height, region.binning, column_count
        layout = window.start, max(window.end - window.start, 1), self._weight_steps, *geometry
        self._add_batches(grid, window.batches[added_batch_count:], np.array(layout, np.int64))
        self._partial_window = window

    @abstractmethod
    def _clear_grid(self, grid: Any) -> None:
        """Set `grid` and the event counts to zero."""

    @abstractmethod
    def _add_batches(self, grid: Any, batches: Sequence[Events], layout: WindowLayout) -> None:
        """Count the events of `batches`, and add their contributions."""

    @abstractmethod
    def _finish_grid(self, grid: Any) -> None:
        """Fill the padding by reflection. Zeros would leave a bright band along the border."""


def set_blocked_flags(event_counts: NDArray[np.uint8], blocked_pixels: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Return `event_counts` with BLOCKED_FLAG set exactly on `blocked_pixels`."""
    return np.bitwise_or(event_counts & COUNT_MASK, blocked_pixels.view(np.uint8) * np.uint8(BLOCKED_FLAG))


@lru_cache(maxsize=16)
def get_reflection_indices(size: int, padded_size: int) -> NDArray[np.int64]:
    """Return the row or column that each one of the padding repeats."""
    return np.pad(np.arange(size), (0, padded_size - size), "reflect")[size:].copy()


@kernel
def compute_contributions(
    ts: Times,
    xs: Coordinates,
    ys: Coordinates,
    ps: Polarities,
    layout: WindowLayout,
    output: Contributions,
    offset: int,
) -> None:
    """Write one column of `output` for each event, from column `offset` on."""
    start, duration, weight_steps = layout[:3]
    geometry = layout[3:].astype(np.uint32)
    ticks = np.empty(BLOCK_SIZE, np.int32)  # 32 bits vectorize better than 64
    tick_shift = max(int(np.log2(duration)) - 29, 0)
    bins_per_tick = np.float32((BINS - 1) * 2.0**tick_shift / duration)
    for block_start in range(0, len(ts), BLOCK_SIZE):
        block, column = slice(block_start, block_start + BLOCK_SIZE), offset + block_start
        times = ts[block]
        for event in range(len(times)):
            ticks[event] = np.uint64(times[event] - start) >> np.uint64(tick_shift)
        pixels, cells, later_weights = output[0, column:], output[1, column:], output[2, column:].view(np.float32)
        _compute_indices(xs[block], ys[block], geometry, pixels, cells)
        _compute_bin_weights(ticks, ps[block], bins_per_tick, np.float32(weight_steps), cells, later_weights)


@kernel
def _compute_indices(xs: NDArray, ys: NDArray, geometry: NDArray[np.uint32], pixels: NDArray, cells: NDArray) -> None:
    """Every result is cast to 32 bits, because Numba would widen it to 64."""
    left, top, width, height, binning, stride = geometry
    first_outside_pixel = np.uint32(width * height)
    reciprocal = np.uint32(-(-(1 << 18) // binning))  # divides exactly up to MAX_SENSOR_SIDE
    for event in range(len(xs)):
        x, y = np.uint32(xs[event] - left), np.uint32(ys[event] - top)
        is_inside = (x < width) & (y < height)
        outside_index = np.uint32((xs[event] ^ ys[event]) & (OUTSIDE_PIXEL_COUNT - 1))
        pixels[event] = np.uint32(y * width + x) if is_inside else np.uint32(first_outside_pixel + outside_index)
        if binning > 1:
            x, y = np.uint32(np.uint32(x * reciprocal) >> 18), np.uint32(np.uint32(y * reciprocal) >> 18)
        cells[event] = np.uint32(np.uint32(y * stride + x) * np.uint32(BINS)) if is_inside else outside_index


@kernel
def _compute_bin_weights(
    ticks: NDArray, ps: NDArray, bins_per_tick: np.float32, weight_steps: np.float32, cells: NDArray, weights: NDArray
) -> None:
    for event in range(len(ps)):
        position = min(np.float32(max(ticks[event], np.int32(0))) * bins_per_tick, np.float32(BINS - 1))
        earlier_bin = min(np.int32(position), np.int32(BINS - 2))
        signed_step = QUANTIZATION_STEP if ps[event] else -QUANTIZATION_STEP
        weights[event] = np.rint(weight_steps * (position - np.float32(earlier_bin))) * signed_step
        cells[event] += earlier_bin
