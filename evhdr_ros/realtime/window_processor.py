"""The work of the reconstruction thread: windows in, published frames out."""

import logging
import time
from collections.abc import Callable

from numpy.typing import NDArray

from evhdr_ros.backends import Backend
from evhdr_ros.config.settings import LiveSettings
from evhdr_ros.events.voxel_grid import SensorRegion
from evhdr_ros.pipeline.frame import Frame
from evhdr_ros.pipeline.reconstructor import FrameOptions, Reconstructor, StepResult
from evhdr_ros.realtime.queue_items import Flush, PartialWindow, SensorInfo, WindowItem
from evhdr_ros.realtime.statistics import Counters, ErrorReporter, Statistics, TimingRecorder

CATCH_UP_RATE = 0.2  # seconds per second by which the backlog from preparing a network must shrink

PublishCallback = Callable[[Frame, SensorInfo, SensorRegion], None]

log = logging.getLogger(__name__)


class WindowProcessor:
    """Owns the `Reconstructor` of the current sensor size. Only the getters may be called from another thread."""

    def __init__(
        self,
        settings: LiveSettings,
        backend: Backend,
        publish_frame: PublishCallback,
        pixel_mask: NDArray | None,
        error_reporter: ErrorReporter,
    ) -> None:
        self._settings = settings
        self._backend = backend
        self._publish_frame = publish_frame
        self._pixel_mask = pixel_mask
        self._error_reporter = error_reporter
        self._reconstructor: Reconstructor | None = None
        self._sensor = SensorInfo(settings.width, settings.height)
        self._backend_description = backend.name
        self._is_preparing = False
        self._hot_pixel_count = self._frame_count = self._fault_count = self._publish_failure_count = 0
        self._latency, self._step, self._overhead = TimingRecorder(), TimingRecorder(), TimingRecorder()
        if settings.width:
            self._create_reconstructor()
        self._catch_up_deadline = 0.0

    def get_statistics(self) -> Statistics:
        """Return this stage's statistics. The other fields have their defaults."""
        counters = Counters(
            frames=self._frame_count, network_faults=self._fault_count, publish_failures=self._publish_failure_count
        )
        return Statistics(
            counters,
            self._backend_description,
            self._hot_pixel_count,
            is_preparing=self._is_preparing,
            latency=self._latency.get_timings(),
            step=self._step.get_timings(),
            overhead=self._overhead.get_timings(),
        )

    def get_allowed_backlog_seconds(self) -> float:
        """Return the part of the backlog that preparing the network caused, and that need not be merged yet."""
        if self._is_preparing:
            return float("inf")
        return max(self._catch_up_deadline - time.monotonic(), 0) * CATCH_UP_RATE

    def select_sensor(self, sensor: SensorInfo) -> Reconstructor:
        """Return the reconstructor for `sensor`, preparing it if the size has changed."""
        if sensor.size != self._sensor.size:
            self.close()
        self._sensor = sensor
        return self._reconstructor or self._create_reconstructor()

    def process_item(self, item: WindowItem, options: FrameOptions) -> None:
        """Publish the frames that `item` completes."""
        if isinstance(item, Flush):
            if self._reconstructor:
                self._publish_result(self._reconstructor, self._reconstructor.flush_frames(options), item.arrival_time)
            return
        reconstructor = self.select_sensor(item.sensor)
        if isinstance(item, PartialWindow):
            reconstructor.accumulate_partial_window(item.window)
        else:
            self._publish_result(reconstructor, reconstructor.process_window(item.window, options), item.arrival_time)

    def close(self) -> None:
        """Release the inference session."""
        reconstructor, self._reconstructor = self._reconstructor, None
        if reconstructor:
            reconstructor.close()

    def _create_reconstructor(self) -> Reconstructor:
        start_time, self._is_preparing = time.monotonic(), True
        try:
            reconstructor = Reconstructor(self._sensor.size, self._settings, self._backend, pixel_mask=self._pixel_mask)
            now = time.monotonic()
            self._catch_up_deadline = now + (now - start_time) / CATCH_UP_RATE
        finally:
            self._is_preparing = False
        self._reconstructor, self._backend_description = reconstructor, reconstructor.backend_description
        log.info("%dx%d sensor, running %s", *self._sensor.size, self._backend_description)
        return reconstructor

    def _publish_result(self, reconstructor: Reconstructor, result: StepResult, arrival_time: float) -> None:
        inference_seconds = result.stage_seconds["inference"]
        self._step.add_sample(inference_seconds)
        for frame in result.frames:
            try:
                self._publish_frame(frame, self._sensor, reconstructor.region)
            except Exception as error:  # the next frame may succeed
                self._publish_failure_count += 1
                self._error_reporter.report_error("cannot publish a frame", error)
                continue
            latency_seconds = time.monotonic() - arrival_time
            self._latency.add_sample(latency_seconds)
            self._overhead.add_sample(latency_seconds - inference_seconds)
            self._frame_count += 1
        reconstructor.run_deferred_filters()
        self._backend_description, self._hot_pixel_count = reconstructor.backend_description, result.hot_pixel_count
        if result.state_was_reset:
            self._fault_count += 1
            self._error_reporter.report_error("reset the network", "its output was not finite")
