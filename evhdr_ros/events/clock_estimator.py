"""Converts between sensor time and host time. All times are nanoseconds.

A packet's host time is its sensor time, plus an offset that drifts, plus a delay that is never negative. The estimate
is therefore a line below all recent offsets: jitter cannot raise it, and its slope follows the drift.
"""

from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from evhdr_ros.events.batch import MILLISECOND, SECOND

BUCKET_NS = 250 * MILLISECOND  # of sensor time; the fit uses the minimum offset of each bucket
BUCKET_COUNT = 240
OUTLIER_THRESHOLD_NS = 250 * MILLISECOND  # a larger residual is an outlier
MAX_OUTLIER_COUNT = 4096
DISCONTINUITY_THRESHOLD_NS = SECOND  # two consecutive residuals above this, or outliers for this long, restart the fit
# An offset over 1 ms below the fit is accepted only after 4 consecutive samples, because it biases the fit for 60 s.
EARLY_THRESHOLD_NS = MILLISECOND
EARLY_CONFIRMATION_COUNT = 4
MIN_ESTABLISHED_BUCKETS = 3  # with fewer, an early sample is accepted at once
MAX_DRIFT = 500e-6
FULL_DRIFT_SPAN_NS = 20 * SECOND  # a shorter history limits the slope to a proportional fraction of MAX_DRIFT
MIN_REPLAY_SLOPE = 0.05  # a steeper slope is playback at another speed, and is not limited
MIN_REPLAY_BUCKETS = 4
STOPPED_CLOCK_SLOPE = -0.99


class OffsetSample(NamedTuple):
    sensor_time_ns: int
    offset_ns: int  # host time minus sensor time


class ClockOffsetEstimator:
    """Fits host time to sensor time over the last minute. Before the first sample, the two are equal."""

    def __init__(self) -> None:
        self._bucket_minima: deque[OffsetSample] = deque(maxlen=BUCKET_COUNT)
        self._outliers: deque[OffsetSample] = deque(maxlen=MAX_OUTLIER_COUNT)
        self._anchor = OffsetSample(0, 0)  # a point on the fitted line
        self._slope = 0.0
        self._early_sample_count = 0
        self._last_stamp_ns: int | None = None

    def add_sample(self, sensor_time_ns: int, host_time_ns: int) -> None:
        """Add a sample: the sensor had reached `sensor_time_ns` by `host_time_ns`."""
        sample = OffsetSample(sensor_time_ns, host_time_ns - sensor_time_ns)
        residual_ns = host_time_ns - self.convert_to_host_time(sensor_time_ns)
        self._early_sample_count = self._early_sample_count + 1 if residual_ns < -EARLY_THRESHOLD_NS else 0
        is_unconfirmed = 0 < self._early_sample_count < EARLY_CONFIRMATION_COUNT
        if self._bucket_minima and (
            abs(residual_ns) > OUTLIER_THRESHOLD_NS
            or sensor_time_ns < self._bucket_minima[-1].sensor_time_ns - DISCONTINUITY_THRESHOLD_NS
        ):
            self._add_outlier(sample)
        elif not is_unconfirmed or len(self._bucket_minima) < MIN_ESTABLISHED_BUCKETS:
            self._outliers.clear()
            self._add_sample(sample)

    def start_segment(self, sensor_time_ns: int, host_time_ns: int) -> None:
        """After a restart: discard a fit that does not match this sample, and allow stamps to decrease."""
        self._last_stamp_ns = None
        if self._outliers or (self._bucket_minima and sensor_time_ns < self._bucket_minima[-1].sensor_time_ns):
            self._restart_fit([OffsetSample(sensor_time_ns, host_time_ns - sensor_time_ns)])

    def reset_fit(self) -> None:
        """Discard all samples. The next one alone determines the offset."""
        self._restart_fit([])

    def convert_to_host_time(self, sensor_time_ns: int) -> int:
        """Return the host time at which the sensor's clock read `sensor_time_ns`, plus the minimum delay."""
        drift_ns = round(self._slope * (sensor_time_ns - self._anchor.sensor_time_ns))
        return sensor_time_ns + self._anchor.offset_ns + drift_ns

    def convert_to_sensor_time(self, host_time_ns: int) -> int:
        """Return the inverse of `convert_to_host_time`."""
        elapsed_ns = host_time_ns - self._anchor.sensor_time_ns - self._anchor.offset_ns
        return self._anchor.sensor_time_ns + round(elapsed_ns / (1 + self._slope))

    def create_stamp(self, sensor_time_ns: int) -> int:
        """Return the host time of the next frame. Stamps increase, unless the host's clock was set back by over 1 s."""
        stamp_ns = self.convert_to_host_time(sensor_time_ns)
        if self._last_stamp_ns is not None and self._last_stamp_ns - DISCONTINUITY_THRESHOLD_NS < stamp_ns:
            stamp_ns = max(stamp_ns, self._last_stamp_ns + 1)
        self._last_stamp_ns = stamp_ns
        return stamp_ns

    def _add_outlier(self, sample: OffsetSample) -> None:
        if self._outliers and abs(sample.offset_ns - self._outliers[-1].offset_ns) > DISCONTINUITY_THRESHOLD_NS:
            self._outliers.clear()  # they are inconsistent with each other too
        self._outliers.append(sample)
        residual_ns = abs(self._get_residual(self._outliers[0]))
        duration_ns = abs(sample.sensor_time_ns - self._outliers[0].sensor_time_ns)
        if len(self._outliers) > 1 and max(residual_ns, duration_ns) > DISCONTINUITY_THRESHOLD_NS:
            self._restart_fit(list(self._outliers))

    def _restart_fit(self, samples: Iterable[OffsetSample]) -> None:
        self._bucket_minima.clear()
        self._outliers.clear()
        for sample in samples:
            self._add_sample(sample)

    def _add_sample(self, sample: OffsetSample) -> None:
        latest = self._bucket_minima[-1] if self._bucket_minima else None
        if latest is None or sample.sensor_time_ns // BUCKET_NS > latest.sensor_time_ns // BUCKET_NS:
            self._bucket_minima.append(sample)
        elif sample.sensor_time_ns > latest.sensor_time_ns and self._get_residual(sample) < self._get_residual(latest):
            self._bucket_minima[-1] = sample
        else:
            return
        self._fit_line()

    def _get_residual(self, sample: OffsetSample) -> float:
        drift_ns = self._slope * (sample.sensor_time_ns - self._anchor.sensor_time_ns)
        return sample.offset_ns - self._anchor.offset_ns - drift_ns

    def _fit_line(self) -> None:
        """Use the slope of the lower convex hull at the middle of the history."""
        hull = _compute_lower_hull(self._bucket_minima)
        span_ns = hull[-1].sensor_time_ns - hull[0].sensor_time_ns
        middle_ns = hull[0].sensor_time_ns + span_ns // 2
        slope = next(((y1 - y0) / (x1 - x0) for (x0, y0), (x1, y1) in pairwise(hull) if x1 >= middle_ns), 0.0)
        is_replay = abs(slope) >= MIN_REPLAY_SLOPE and len(self._bucket_minima) >= MIN_REPLAY_BUCKETS
        if not is_replay or slope < STOPPED_CLOCK_SLOPE:
            max_slope = MAX_DRIFT * min(span_ns / FULL_DRIFT_SPAN_NS, 1)
            slope = min(max(slope, -max_slope), max_slope)
        self._slope = slope
        self._anchor = min(hull, key=self._get_residual)


def _compute_lower_hull(samples: Iterable[OffsetSample]) -> list[OffsetSample]:
    hull: list[OffsetSample] = []
    for sample in samples:
        x, y = sample
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (x - x0) < (y - y0) * (x1 - x0):
                break
            hull.pop()
        hull.append(sample)
    return hull
