"""The filters that read a window's per-pixel event counts: hot-pixel detection and activity detection."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.config.settings import PipelineSettings
from evhdr_ros.events.activity import ActivityDetector
from evhdr_ros.events.hot_pixels import HotPixelDetector
from evhdr_ros.events.tiles import TileMask, get_tile_shape
from evhdr_ros.events.voxel_grid import SensorRegion, set_blocked_flags


class FilterResult(NamedTuple):
    active_tiles: TileMask  # those whose events exceed the noise; all without `hold`
    blocked_pixels: NDArray[np.bool_] | None  # the region's pixels to drop from now on; None if unchanged


class EventFilters:
    """Filters for `region`. Its `masked_pixels` are always blocked."""

    def __init__(self, region: SensorRegion, settings: PipelineSettings, masked_pixels: NDArray[np.bool_]) -> None:
        self._hot_pixels = HotPixelDetector(region.height, region.width) if settings.hot_pixels else None
        self._activity = ActivityDetector(region, settings.max_noise) if settings.hold else None
        self._masked_pixels = self._blocked_pixels = masked_pixels
        self._all_tiles = np.ones(get_tile_shape(region.shape), np.bool_)

    @property
    def hot_pixel_count(self) -> int:
        return self._hot_pixels.hot_pixel_count if self._hot_pixels else 0

    def process_counts(self, event_counts: NDArray[np.uint8], duration_ns: int) -> FilterResult:
        """Filter one window, given its `Voxelizer.event_counts`."""
        blocked_pixels = None
        if self._hot_pixels and self._hot_pixels.add_counts(event_counts, duration_ns):
            candidate = self._masked_pixels | self._hot_pixels.mask
            if not np.array_equal(candidate, self._blocked_pixels):
                blocked_pixels = self._blocked_pixels = candidate
        if self._activity is None:
            return FilterResult(self._all_tiles, blocked_pixels)
        if blocked_pixels is not None:
            event_counts = set_blocked_flags(event_counts, blocked_pixels)
        return FilterResult(self._activity.detect_active_tiles(event_counts, duration_ns), blocked_pixels)

    def reset_state(self) -> None:
        """Discard the evidence of activity. Hot pixels stay blocked."""
        if self._activity:
            self._activity.reset_state()
