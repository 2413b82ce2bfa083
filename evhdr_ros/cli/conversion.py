"""Converts a recording to frames. Reading, reconstruction and writing each run in their own thread."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import typer

from evhdr_ros.cli.console import show_progress
from evhdr_ros.cli.prefetch import prefetch_items
from evhdr_ros.config.settings import ApplicationSettings
from evhdr_ros.events import SECOND, Events
from evhdr_ros.pipeline import Pipeline
from evhdr_ros.process import collect_interrupts
from evhdr_ros.recordings import Recording, RecordingError
from evhdr_ros.recordings.sidecar_files import read_frame_times, read_mask
from evhdr_ros.recordings.writers import Writer

MAX_CLOCK_OFFSET_NS = 60 * SECOND  # if every frame time is further from the events, it is in another clock or unit
WARM_UP_NS = 10 * SECOND  # events before `--start` that the reconstruction processes
MAX_OFFSET_NS = 1 << 61  # replaces an infinite `--end`, and keeps the sum in int64

log = logging.getLogger(__name__)


class Conversion:
    """One run of `evhdr reconstruct` over `recording`.

    `time_range` holds `--start` and `--end`, in seconds after the first event.
    """

    def __init__(self, recording: Recording, settings: ApplicationSettings, time_range: tuple[float, float]) -> None:
        self._wall_start_time = time.monotonic()
        self._recording = recording
        self._settings = settings
        self._sensor_size = recording.size
        batches = recording.events()
        first_batch = next(batches)
        self._batches = chain([first_batch], batches)
        self._first_event_ns = self._last_event_ns = self._max_event_ns = int(first_batch.t[0])
        self._start_ns, self._end_ns = (
            self._first_event_ns + round(min(seconds * SECOND, MAX_OFFSET_NS)) for seconds in time_range
        )
        self._is_trimmed = time_range != (0, math.inf)
        self._processed_duration_ns = 0

    def write_frames(
        self, writer: Writer, mask_path: Path | None, frame_times_path: Path | None, frame_source: str | None
    ) -> None:
        """Write every frame to `writer`, close it, and print a summary. `frame_source` is the value of `--at`.

        Raises:
            RecordingError: If an input is invalid, or the selected range has no frames.
            OutputError: If writing fails.
            typer.Exit: After SIGINT or SIGTERM, with the output finalized.
        """
        frame_times = self._select_frame_times(frame_times_path, frame_source)
        pipeline = Pipeline(
            *self._sensor_size,
            self._settings,
            frame_times=frame_times,
            start_time=self._start_ns if self._start_ns > self._first_event_ns else None,
            mask=read_mask(mask_path) if mask_path else None,
            draw_events=writer.options.side_by_side,
        )
        log.info("%dx%d sensor, running %s", *self._sensor_size, pipeline.backend_description)
        received_signals = collect_interrupts()  # a KeyboardInterrupt could leave a frame half written
        with (
            writer,
            show_progress("reconstructing") as report_progress,
            closing(prefetch_items(self._read_batches(received_signals))) as batches,
            closing(prefetch_items(pipeline.run(batches))) as frames,
        ):
            for frame in frames:
                if received_signals:
                    break
                # The first frame comes once the events have reached its time, or have ended.
                if frame_times and not writer.frame_count and frame_times[0] > self._max_event_ns + MAX_CLOCK_OFFSET_NS:
                    raise self._create_clock_error(frame_times_path, "start long after the last", self._max_event_ns)
                writer.write_frame(frame)
                report_progress(self._recording.progress, f"{writer.frame_count} frames")
        if received_signals:
            outcome = f"holds the first {writer.frame_count} frames" if writer.frame_count else "was not written"
            log.warning("interrupted; %s %s", writer.path, outcome)
            raise typer.Exit(128 + received_signals[0])
        if not writer.frame_count:
            raise RecordingError(self._recording.path, "no events lie between --start and --end")
        _log_dropped_data(pipeline)
        self._print_summary(writer)

    def _select_frame_times(self, frame_times_path: Path | None, frame_source: str | None) -> list[int] | None:
        """Return ascending nanoseconds within the time range, or None if the settings determine the frame times."""
        if frame_times_path:
            description, times = "times", read_frame_times(frame_times_path)
        elif frame_source == "frames":
            description, times = "frames", sorted(frame.t for frame in self._recording.frames())
        elif frame_source:
            triggers = self._recording.triggers()
            is_selected = triggers.rising == (frame_source == "rising")
            description, times = f"{frame_source} triggers", sorted(triggers.t[is_selected].tolist())
        else:
            return None
        if self._is_trimmed:
            description += " between --start and --end"
            times = [time_ns for time_ns in times if self._start_ns <= time_ns <= self._end_ns]
        if not times:
            raise RecordingError(frame_times_path or self._recording.path, f"it has no {description}")
        if times[-1] < self._first_event_ns - MAX_CLOCK_OFFSET_NS:
            raise self._create_clock_error(frame_times_path, "end long before the first", self._first_event_ns)
        return times

    def _create_clock_error(self, frame_times_path: Path | None, relation: str, event_ns: int) -> RecordingError:
        cause = f"the frame times {relation} event, at {event_ns / SECOND:.6f} s"
        return RecordingError(
            frame_times_path or self._recording.path, f"{cause}; use the recording's clock, in seconds"
        )

    def _read_batches(self, received_signals: list[int]) -> Iterator[Events]:
        for events in self._batches:
            if received_signals:
                return
            if self._is_trimmed:
                if events.t.min() >= self._end_ns and len(events) > 1:  # a single late event may be an outlier
                    return
                events = events[(events.t >= self._start_ns - WARM_UP_NS) & (events.t < self._end_ns)]
            if len(events):
                self._record_batch_end(int(events.t[-1]))
                yield events

    def _record_batch_end(self, time_ns: int) -> None:
        interval_ns = time_ns - max(self._last_event_ns, self._start_ns)
        self._processed_duration_ns += min(max(interval_ns, 0), MAX_CLOCK_OFFSET_NS)
        self._last_event_ns = time_ns
        self._max_event_ns = max(self._max_event_ns, time_ns)

    def _print_summary(self, writer: Writer) -> None:
        elapsed_seconds = time.monotonic() - self._wall_start_time
        frame_rate = writer.frame_count / elapsed_seconds
        real_time_factor = self._processed_duration_ns / SECOND / elapsed_seconds
        speed = f"{frame_rate:.1f} frames/s, {real_time_factor:.2f}x real time"
        print(f"{writer.path}: {writer.frame_count} frames in {elapsed_seconds:.1f} s, {speed}")


def _log_dropped_data(pipeline: Pipeline) -> None:
    statistics = pipeline.get_statistics()
    for count, message in (
        (statistics.windowing.outside_event_count, "dropped %d events with coordinates outside the sensor"),
        (statistics.windowing.outlier_event_count, "dropped %d events with outlier timestamps"),
        (statistics.windowing.restart_count, "the reconstruction restarted %d times, where the timestamps decreased"),
        (statistics.state_reset_count, "the recurrent state was reset %d times, because it was not finite"),
    ):
        if count:
            log.warning(message, count)
