"""Measures motion in the signed event sums of an interval.

Motion brightens some connected areas and darkens others. Noise is not connected, a change of light has one polarity,
and flicker sums to zero, so none of those counts as motion.
"""

import math
from typing import NamedTuple

import numpy as np

from evhdr_ros.events.batch import TILE
from evhdr_ros.events.tiles import Image, TileMask, dilate_tiles
from evhdr_ros.jit import index, kernel

MIN_COHERENT_SUM = 8.0  # of each polarity, over the products of adjacent pixels
MIN_TILE_COHERENT_SUM = 4.0  # of both polarities, in a moving tile
SIGNIFICANCE = 4.0  # standard deviations of a coherent sum under noise
TILE_SIGNIFICANCE = 2.0
MIN_COHERENT_RATIO = 1.0  # to the opposed sum, outside the moving tiles
MIN_DISPLACEMENT_RATIO = 0.1  # outside the moving tiles to inside them; with less, the camera is static
MIN_GRADIENT = 0.25  # contrast thresholds per pixel; smoother shading is not texture
MIN_TILE_TEXTURE = 4.0  # the sum of a textured tile's gradients
MIN_BACKGROUND_FRACTION = 0.15  # of the tiles; with fewer that are textured and static, there is no background
MAX_STATIC_MOVING_FRACTION = 0.7  # of the texture; with more in motion, the camera moves
FULL_SAMPLING_PIXELS = 1 << 17  # a larger image is sampled in every second or fourth row

SUM_COUNT = 9
POSITIVE, NEGATIVE, OPPOSED, VARIANCE, CHANGE, TEXTURE, SIGNED, MAGNITUDE, UNSIGNED = range(SUM_COUNT)  # as `Totals`


class Totals(NamedTuple):
    """The sums of a set of tiles. The first five are over the signed sums of pairs of adjacent pixels.

    Noise makes `opposed` twice as large as `positive` and as `negative`. The excess of those is their coherent sum.
    """

    positive: float  # products of two positive values
    negative: float
    opposed: float  # products of values with different signs, as magnitudes
    variance: float  # their squares, which estimate the variance of a coherent sum under noise
    change: float  # the smaller magnitude of each pair, negated if opposed; noise adds nothing on average
    texture: float  # gradients of the background
    signed: float  # ON minus OFF events
    magnitude: float  # the same, as the absolute value of each pixel
    unsigned: float  # ON plus OFF events

    def has_both_polarities(self, min_ratio: float = 0) -> bool:
        """Return whether each polarity's coherent sum is significant, and at least `min_ratio` times `opposed`."""
        noise_bound = max(SIGNIFICANCE * math.sqrt(self.variance), min_ratio * self.opposed)
        return min(self.positive, self.negative) - self.opposed / 2 >= MIN_COHERENT_SUM + noise_bound


class Motion(NamedTuple):
    """The motion in one interval."""

    is_significant: bool  # both polarities form more connected areas than noise could
    is_mixed: bool  # the active tiles have net events of both polarities, unlike a change of light or flicker
    has_static_background: bool  # much of the image's texture caused no events, so the camera did not move
    moving_tiles: TileMask
    displacement: float  # approximate pixels moved; it saturates at the scale of the texture
    signed_count: float  # ON minus OFF events per pixel
    event_count: float  # ON plus OFF events per pixel


def measure_motion(signed_sums: Image, event_counts: Image, active_tiles: TileMask, background: Image) -> Motion:
    """Measure the events of an interval against the `background` that precedes them, in contrast thresholds.

    `signed_sums` and `event_counts` are ON minus OFF and ON plus OFF events. All images are (height, width).
    """
    row_stride = min(1 << (background.size // FULL_SAMPLING_PIXELS).bit_length(), 4)
    sums = _sum_tile_statistics(signed_sums, event_counts, background, row_stride)
    coherent_sums = sums[POSITIVE] + sums[NEGATIVE] - sums[OPPOSED]
    is_coherent = coherent_sums >= MIN_TILE_COHERENT_SUM / row_stride + TILE_SIGNIFICANCE * np.sqrt(sums[VARIANCE])
    moving_tiles = dilate_tiles(active_tiles & is_coherent, 1)
    active, moving, remaining = (
        Totals(*_sum_selected_tiles(sums, tiles)) for tiles in (active_tiles, moving_tiles, ~moving_tiles)
    )
    whole_image = Totals(*np.add(moving, remaining).tolist())

    # A texture in slow motion causes no more events than noise does, but they are connected.
    is_widespread = remaining.has_both_polarities(MIN_COHERENT_RATIO) and (
        remaining.change * moving.texture >= MIN_DISPLACEMENT_RATIO * moving.change * remaining.texture
    )
    if is_widespread:
        moving_tiles, moving = np.ones_like(moving_tiles), whole_image
    static_textured_count = np.count_nonzero((sums[TEXTURE] * row_stride >= MIN_TILE_TEXTURE) & ~moving_tiles)
    return Motion(
        is_significant=is_widespread or active.has_both_polarities(),
        is_mixed=_has_mixed_activity(active, whole_image, float(active_tiles.mean())),
        has_static_background=bool(static_textured_count > MIN_BACKGROUND_FRACTION * moving_tiles.size)
        and moving.texture < MAX_STATIC_MOVING_FRACTION * whole_image.texture,
        moving_tiles=moving_tiles,
        displacement=moving.change / moving.texture if moving.texture else math.inf,
        signed_count=whole_image.signed * row_stride / background.size,
        event_count=whole_image.unsigned * row_stride / background.size,
    )


def _has_mixed_activity(active: Totals, whole_image: Totals, active_fraction: float) -> bool:
    """Return whether the active tiles have more net events of both polarities than noise, light or flicker cause."""
    inactive_density = (whole_image.magnitude - active.magnitude) / (1 - active_fraction) if active_fraction < 1 else 0
    noise = inactive_density * active_fraction
    balanced = active.magnitude - abs(active.signed)
    return balanced > max(noise + SIGNIFICANCE * math.sqrt(max(noise, 1)), active.magnitude / 2, active.unsigned / 8)


@kernel
def _sum_selected_tiles(sums: Image, tiles: TileMask) -> list[float]:
    flags = tiles.reshape(-1).view(np.uint8)
    return [float(np.sum(sums[statistic].reshape(-1) * flags)) for statistic in range(SUM_COUNT)]


@kernel
def _sum_tile_statistics(signed_sums: Image, event_counts: Image, background: Image, row_stride: int) -> Image:
    """Return (SUM_COUNT, tile rows, tile columns). Each pixel is paired with its right and its lower neighbor."""
    height, width = background.shape
    tile_sums = np.zeros((SUM_COUNT, -(-height // TILE), -(-width // TILE)), np.float32)
    column_sums = np.zeros((SUM_COUNT, tile_sums.shape[2] * TILE), np.float32)
    offsets = np.zeros(column_sums.shape[1], np.float32)
    for row in range(tile_sums.shape[1]):
        rows = range(row * TILE, min((row + 1) * TILE, height), row_stride)
        column_sums[:] = 0
        for y in rows:
            _add_counts(signed_sums[y], event_counts[y], column_sums)
        _sum_tile_columns(column_sums[SIGNED:], tile_sums[SIGNED:], row)
        for column in range(tile_sums.shape[2]):
            # An incomplete cycle of flicker offsets a whole tile, by at most its count of ON-OFF pairs.
            pair_count = max(tile_sums[UNSIGNED, row, column] - tile_sums[MAGNITUDE, row, column], 0) / 2
            pixel_count = len(rows) * min(TILE, width - column * TILE)
            offset = min(max(tile_sums[SIGNED, row, column], -pair_count), pair_count) / pixel_count
            offsets[column * TILE : (column + 1) * TILE] = offset
        for y in rows:
            next_y = min(y + 1, height - 1)
            _add_pair_sums(signed_sums[y, :-1], signed_sums[y, 1:], offsets, column_sums)
            if next_y > y:
                _add_pair_sums(signed_sums[y], signed_sums[next_y], offsets, column_sums)
            _add_gradients(background[y], background[next_y], column_sums[TEXTURE])
        _sum_tile_columns(column_sums[:SIGNED], tile_sums[:SIGNED], row)
    return tile_sums


@kernel
def _add_counts(signed_sums: Image, event_counts: Image, column_sums: Image) -> None:
    signed, magnitude, unsigned = column_sums[SIGNED], column_sums[MAGNITUDE], column_sums[UNSIGNED]
    for x in range(len(signed_sums)):
        signed[x] += signed_sums[x]
        magnitude[x] += abs(signed_sums[x])
        unsigned[x] += event_counts[x]


@kernel
def _add_pair_sums(first: Image, second: Image, offsets: Image, column_sums: Image) -> None:
    positive, negative, opposed = column_sums[POSITIVE], column_sums[NEGATIVE], column_sums[OPPOSED]
    variance, change, zero = column_sums[VARIANCE], column_sums[CHANGE], np.float32(0)
    for x in range(len(first)):
        low, high = min(first[x], second[x]) - offsets[x], max(first[x], second[x]) - offsets[x]
        product = low * high
        positive[x] += product if low > zero else zero
        negative[x] += product if high < zero else zero
        opposed[x] -= min(product, zero)
    for x in range(len(first)):  # a second loop, because one with more arrays is not vectorized
        low, high = min(first[x], second[x]) - offsets[x], max(first[x], second[x]) - offsets[x]
        opposed_product = min(low * high, zero)
        variance[x] += opposed_product * opposed_product
        change[x] += max(low, -high)  # the smaller magnitude, negative if the signs differ


@kernel
def _add_gradients(row: Image, next_row: Image, sums: Image) -> None:
    shifted_row = row[1:]
    for x in range(len(shifted_row)):
        gradient = max(abs(shifted_row[x] - row[x]), abs(next_row[x] - row[x]))
        sums[x] += gradient if gradient > np.float32(MIN_GRADIENT) else np.float32(0)


@kernel
def _sum_tile_columns(column_sums: Image, tile_sums: Image, row: int) -> None:
    for statistic in range(len(tile_sums)):
        for column in range(tile_sums.shape[2]):
            total = np.float32(0)
            for offset in range(TILE):
                total += column_sums[statistic, index(column * TILE + offset)]
            tile_sums[statistic, row, column] = total
