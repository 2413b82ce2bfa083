"""Removes noise events from an integral of events."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.batch import TILE
from evhdr_ros.events.tiles import Image, TileMask
from evhdr_ros.jit import index, inlined, kernel


@kernel
def denoise_change(change: Image, active_tiles: TileMask, moving_tiles: TileMask) -> Image:
    """Return `change`, which is in contrast thresholds, filtered over 3x3 pixels.

    Outside `active_tiles` it is zero. No pixel exceeds both zero and all of its neighbors. Outside `moving_tiles`,
    where single events carry no detail, a difference of up to one threshold from the median is noise too.
    """
    height, width = change.shape
    padded = np.zeros((height + 2, width + 2), np.float32)
    for y in range(height + 2):
        source, target = change[min(max(y - 1, 0), height - 1)], padded[y, 1:]
        for x in range(width):
            target[x] = source[x]
    output = np.zeros_like(change)
    is_active, is_moving = np.empty(width, np.uint8), np.empty(width, np.uint8)
    for row in range(len(active_tiles)):
        if not active_tiles[row].any():
            continue
        for x in range(width):
            is_active[x], is_moving[x] = active_tiles[row, x // TILE], moving_tiles[row, x // TILE]
        for y in range(row * TILE, min((row + 1) * TILE, height)):
            _filter_row(padded[y], padded[y + 1], padded[y + 2], is_active, is_moving, output[y])
    return output


@kernel
def _filter_row(
    above: Image, row: Image, below: Image, is_active: NDArray[np.uint8], is_moving: NDArray[np.uint8], output: Image
) -> None:
    zero, one = np.float32(0), np.float32(1)
    for column in range(len(output)):
        x0, x1, x2 = index(column), index(column + 1), index(column + 2)
        left = _sort_three(above[x0], row[x0], below[x0])
        center = _sort_three(above[x1], row[x1], below[x1])
        right = _sort_three(above[x2], row[x2], below[x2])
        lowest = min(min(left[0], right[0]), min(min(above[x1], below[x1]), zero))
        highest = max(max(left[2], right[2]), max(max(above[x1], below[x1]), zero))
        supported = min(max(row[x1], lowest), highest)

        median = _sort_three(
            max(max(left[0], center[0]), right[0]),
            _sort_three(left[1], center[1], right[1])[1],
            min(min(left[2], center[2]), right[2]),
        )[1]
        # The median of integer counts rounds a gradual change, so the mean near it replaces it unless it is zero.
        low, high = median - one, median + one
        total = _sum_clamped(left, low, high) + _sum_clamped(center, low, high) + _sum_clamped(right, low, high)
        level = total * np.float32(1 / 9) if abs(median) > np.float32(0.5) else zero
        smoothed = level + supported - min(max(supported, low), high)
        filtered = supported if is_moving[x0] else smoothed
        output[x0] = filtered if is_active[x0] else zero


@inlined
def _sort_three(first: np.float32, second: np.float32, third: np.float32) -> tuple[np.float32, ...]:
    low, high = min(first, second), max(first, second)
    return min(low, third), max(low, min(high, third)), max(high, third)


@inlined
def _sum_clamped(values: tuple[np.float32, ...], low: np.float32, high: np.float32) -> np.float32:
    return min(max(values[0], low), high) + min(max(values[1], low), high) + min(max(values[2], low), high)
