"""Frame times from a sync topic or from hardware triggers. All times are nanoseconds."""

import heapq
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from evhdr_ros.events import SECOND
from evhdr_ros.events.clock_estimator import ClockOffsetEstimator
from evhdr_ros.events.windowing import Window
from evhdr_ros.messages.decoder import DecodedMessage
from evhdr_ros.pipeline.event_windower import EventWindower
from evhdr_ros.realtime.queue_items import SyncTime
from evhdr_ros.realtime.statistics import ErrorReporter

MAX_PENDING_TIMES = 1024
MAX_LEAD_NS = 10 * SECOND  # a time further ahead of the events is from another clock


class FrameTime(NamedTuple):
    sensor_time_ns: int
    stamp_ns: int  # of the sync message; 0 for a trigger


class FrameSync:
    """Holds each frame time until the events reach it, so that one in the future cannot block earlier ones.

    `sync_mode` is the setting `sync`.
    """

    def __init__(self, sync_mode: str, estimator: ClockOffsetEstimator, error_reporter: ErrorReporter) -> None:
        self.missed_count = 0
        self._sync_mode = sync_mode
        self._estimator = estimator
        self._error_reporter = error_reporter
        self._unconverted_times: deque[SyncTime] = deque()  # received before the first event of a segment
        self._pending_times: list[FrameTime] = []  # a heap
        self._stamps_by_time: dict[int, int] = {}
        self._last_released_ns = 0
        self._sensor_time_ns = 0
        self._sensor_clock_frame_id: str | None = None

    def add_sync_time(self, sync_time: SyncTime) -> None:
        self._unconverted_times.append(sync_time)
        if len(self._unconverted_times) > MAX_PENDING_TIMES:
            self._drop_time(self._unconverted_times.popleft().stamp_ns, "no events have arrived")

    def observe_message(self, message: DecodedMessage) -> None:
        """Take the triggers of an event message, and the sensor time that it reaches."""
        if self._sync_mode == "rate":
            return
        last_event_time_ns = message.events.t.item(-1) if len(message.events) else self._sensor_time_ns
        self._sensor_time_ns = last_event_time_ns if message.clock is None else message.clock
        if message.encoding:
            # libcaer_driver stamps its images in sensor time, and gives them the frame_id of its events.
            self._sensor_clock_frame_id = message.frame_id if message.encoding.startswith("libcaer") else None
        if self._sync_mode in ("rising", "falling"):
            is_selected = message.triggers.rising == (self._sync_mode == "rising")
            for time_ns in message.triggers.t[is_selected].tolist():
                self._add_frame_time(FrameTime(time_ns, 0))

    def release_frame_times(self, windower: EventWindower) -> Iterator[Window]:
        """Pass the times that the events have reached to `windower`, and return the windows that this completes."""
        start_ns = windower.window_start_ns
        if start_ns is None or not (self._unconverted_times or self._pending_times):
            return iter(())
        while self._unconverted_times:
            stamp_ns, frame_id = self._unconverted_times.popleft()
            is_sensor_time = frame_id == self._sensor_clock_frame_id
            self._add_frame_time(
                FrameTime(stamp_ns if is_sensor_time else self._estimator.convert_to_sensor_time(stamp_ns), stamp_ns)
            )
        earliest_ns = max(start_ns, self._last_released_ns) if windower.pending_frame_time_count else start_ns
        times_ns = []
        while self._pending_times and self._pending_times[0].sensor_time_ns <= self._sensor_time_ns:
            time_ns, stamp_ns = heapq.heappop(self._pending_times)
            if time_ns <= earliest_ns:
                self._drop_time(stamp_ns or time_ns, f"{(earliest_ns - time_ns) / SECOND:.3f} s before the open window")
                continue
            earliest_ns = self._last_released_ns = time_ns
            times_ns.append(time_ns)
            if stamp_ns:
                self._stamps_by_time[time_ns] = stamp_ns
        return windower.add_frame_times(times_ns)

    def pop_stamp(self, sensor_time_ns: int) -> int | None:
        """Return the stamp of the sync message that requested the frame at `sensor_time_ns`, if one did."""
        return self._stamps_by_time.pop(sensor_time_ns, None)

    def clear_frame_times(self, windower: EventWindower) -> None:
        """Discard the times that refer to the previous segment."""
        windower.clear_frame_times()
        self._pending_times.clear()
        self._stamps_by_time.clear()

    def _add_frame_time(self, frame_time: FrameTime) -> None:
        time_ns = frame_time.stamp_ns or frame_time.sensor_time_ns
        lead_ns = frame_time.sensor_time_ns - self._sensor_time_ns
        if lead_ns > MAX_LEAD_NS:
            self._drop_time(time_ns, f"{lead_ns / SECOND:.1f} s ahead of the events, so it is from another clock")
        elif len(self._pending_times) >= MAX_PENDING_TIMES:
            self._drop_time(time_ns, f"{MAX_PENDING_TIMES} times already wait for events")
        else:
            heapq.heappush(self._pending_times, frame_time)

    def _drop_time(self, time_ns: int, cause: str) -> None:
        self.missed_count += 1
        self._error_reporter.report_error("dropped sync time", f"{time_ns / SECOND:.6f} s: {cause}")
