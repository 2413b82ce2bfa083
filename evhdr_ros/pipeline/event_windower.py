"""The first stage of the pipeline: event batches in, validated windows out."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evhdr_ros.config.settings import PipelineSettings
from evhdr_ros.events import Events, check_sensor_size
from evhdr_ros.events.timestamp_filter import TimestampFilter, ValidatedEvents
from evhdr_ros.events.windowing import Window, WindowSplitter


class WindowingStatistics(NamedTuple):
    """Totals since the `EventWindower` was created."""

    outside_event_count: int  # dropped because their coordinates lie outside the sensor
    outlier_event_count: int  # dropped because no later event confirmed their timestamp
    restart_count: int


class EventWindower:
    """Validates the events of a `width` x `height` sensor, and splits them into windows.

    With `externally_triggered`, frames fall on the times given to `add_frame_times` instead of at `settings.fps`.
    Windows before `first_frame_start_ns` have no frames.
    All times are nanoseconds of sensor time. Every returned iterator is lazy, and must be exhausted before the next.
    Raises `StreamError` for an unsupported sensor size.
    """

    def __init__(
        self,
        width: int,
        height: int,
        settings: PipelineSettings,
        externally_triggered: bool,
        first_frame_start_ns: int | None = None,
    ) -> None:
        check_sensor_size(width, height)
        self._timestamp_filter = TimestampFilter(width, height)
        self._splitter = WindowSplitter(
            settings.fps, settings.events_per_frame, settings.max_gap, externally_triggered, first_frame_start_ns
        )
        self._restart_count = 0

    @property
    def window_start_ns(self) -> int | None:
        """The start of the next window, or None before the first event of a segment."""
        return self._splitter.window_start_ns

    @property
    def pending_frame_time_count(self) -> int:
        """The number of added frame times that have no window yet."""
        return self._splitter.pending_frame_time_count

    def push_events(self, events: Events) -> Iterator[Window]:
        """Return the windows that `events` complete."""
        return self._split_events(self._timestamp_filter.push_events(events))

    def advance_clock(self, sensor_time_ns: int) -> Iterator[Window]:
        """Return the windows that are complete because the sensor reached `sensor_time_ns` without an event."""
        return self._split_events(self._timestamp_filter.advance_clock(sensor_time_ns))

    def add_frame_times(self, times_ns: Iterable[int]) -> Iterator[Window]:
        """Request a frame at each of the ascending `times_ns` at once, and return the windows that this completes."""
        self._splitter.add_frame_times(times_ns)
        return self._splitter.split_windows()

    def clear_frame_times(self) -> None:
        """Discard the frame times that have no window yet."""
        self._splitter.clear_frame_times()

    def set_frame_rate(self, fps: float, events_per_frame: int) -> None:
        """Apply these two settings from the next window on."""
        self._splitter.set_frame_rate(fps, events_per_frame)

    def get_partial_window(self) -> Window | None:
        """Return the events of the next window so far, if its end is known and enough are new since the last call."""
        return self._splitter.get_partial_window()

    def flush_windows(self) -> Iterator[Window]:
        """Return the windows of every event so far, the incomplete one included. The stream may continue."""
        yield from self._split_events(self._timestamp_filter.flush_events())
        yield from self._splitter.split_windows(flush=True)

    def finish_stream(self) -> Iterator[Window]:
        """Flush, and return an empty window for each frame time after the last event."""
        yield from self.flush_windows()
        yield from self._splitter.drain_frame_times()

    def restart_segment(self) -> Iterator[Window]:
        """Flush, and count a restart. The next window has `starts_segment` set."""
        yield from self.flush_windows()
        self.start_segment()
        self._restart_count += 1

    def start_segment(self) -> None:
        """Discard pending events and the current time. The next window has `starts_segment` set."""
        self._timestamp_filter.reset_time()
        self._splitter.start_segment()

    def get_statistics(self) -> WindowingStatistics:
        """Return the counts of dropped events and of restarts."""
        return WindowingStatistics(
            self._timestamp_filter.outside_event_count, self._timestamp_filter.outlier_event_count, self._restart_count
        )

    def _split_events(self, validated_batches: Iterable[ValidatedEvents]) -> Iterator[Window]:
        for events, complete_until_ns, ends_segment in validated_batches:
            yield from self._splitter.push_events(events, complete_until_ns)
            if ends_segment:
                yield from self._splitter.split_windows(flush=True)
                self._splitter.start_segment()
                self._restart_count += 1
