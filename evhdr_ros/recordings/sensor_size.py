"""Infers a sensor's size from its events' coordinates, ignoring outliers."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events import Events

Size = tuple[int, int]  # width and height

KNOWN_SIZES = ((128, 128), (240, 180), (304, 240), (320, 320), (346, 260), (640, 480), (1280, 720))
MIN_COVERAGE = 0.95  # the fraction of a known sensor's width and height that the events must reach
INVALID_COORDINATE = 0xFFFF  # what a negative or oversized coordinate is converted to
MIN_EVENTS_FOR_OUTLIERS, EVENTS_PER_OUTLIER, MAX_OUTLIERS = 100, 2000, 16
MIN_OUTLIER_GAP = 8  # pixels between an outlier and the other events


class CoordinateExtent:
    """The largest x and y values of the events added so far."""

    def __init__(self) -> None:
        self._event_count = 0
        self._largest = [np.zeros(MAX_OUTLIERS + 1, np.int64) for _ in "xy"]  # in descending order

    def add_events(self, events: Events) -> None:
        self._event_count += len(events)
        for axis, values in enumerate((events.x, events.y)):
            candidates = values[values > int(self._largest[axis][-1])]
            merged = np.concatenate([self._largest[axis], candidates[candidates != INVALID_COORDINATE]])
            largest = np.partition(merged, -MAX_OUTLIERS - 1)[-MAX_OUTLIERS - 1 :]
            self._largest[axis] = np.sort(largest)[::-1]

    def is_maximum(self, x: int, y: int) -> bool:
        """Return whether `x` and `y` are the largest coordinates."""
        return (x, y) == (self._largest[0][0], self._largest[1][0])

    def infer_size(self) -> Size:
        """Return the smallest of `KNOWN_SIZES` that the events fill, or else their extent without isolated outliers."""
        outlier_limit = min(1 + self._event_count // EVENTS_PER_OUTLIER, MAX_OUTLIERS)
        if self._event_count < MIN_EVENTS_FOR_OUTLIERS:
            outlier_limit = 0
        xs, ys = (values[: outlier_limit + 1] for values in self._largest)
        for width, height in KNOWN_SIZES:
            if _fills_side(xs, width) and _fills_side(ys, height):
                return width, height
        return _find_side(xs), _find_side(ys)


def _fills_side(largest: NDArray[np.int64], side: int) -> bool:
    inside = largest[largest < side]
    return bool(len(inside) and _find_side(inside) >= MIN_COVERAGE * side)


def _find_side(largest: NDArray[np.int64]) -> int:
    """Return the side that holds the descending coordinates `largest`, except those beyond a gap."""
    gaps = largest[:-1] - largest[1:]
    gap_indices = np.flatnonzero(gaps > np.maximum(MIN_OUTLIER_GAP, (1 - MIN_COVERAGE) * largest[1:]))
    return int(largest[gap_indices[-1] + 1 if len(gap_indices) else 0]) + 1
