"""The second stage of the pipeline: windows to frames, through the filters, the network and the tone mapper."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evhdr_ros.backends import Backend
from evhdr_ros.config.settings import PipelineSettings
from evhdr_ros.events import TILE
from evhdr_ros.events.grid_corrections import compute_clipped_counts, subtract_flicker
from evhdr_ros.events.integrator import bin_event_counts
from evhdr_ros.events.tiles import Image
from evhdr_ros.events.windowing import Window
from evhdr_ros.network import get_padded_size
from evhdr_ros.pipeline.event_filters import EventFilters
from evhdr_ros.pipeline.frame import Frame, render_events_image
from evhdr_ros.pipeline.held_image import HeldImage
from evhdr_ros.pipeline.sensor_region import create_mask_image, get_sensor_region
from evhdr_ros.pipeline.step_planner import Integration, NetworkStep, StepPlanner
from evhdr_ros.pipeline.tone_mapping import ToneMapper

STAGES = ("voxelization", "inference", "filters", "tone_mapping")


class FrameOptions(NamedTuple):
    """What may change from one frame to the next."""

    settings: PipelineSettings  # only the live settings are read
    draw_events: bool = False  # fill `Frame.events_image`


class StepResult(NamedTuple):
    frames: list[Frame]
    stage_seconds: dict[str, float]  # time spent in each of STAGES since the previous result
    state_was_reset: bool  # the network's output was not finite
    hot_pixel_count: int


@dataclass
class PendingWindow:
    """A window whose frames have not been made yet."""

    window: Window
    stamps: list[int]
    events_image: NDArray[np.uint8] | None
    plan: NetworkStep | Integration | None = None  # None until the filters have run
    is_in_ring: bool = False  # its grid is the newest in the network's ring buffer


class Reconstructor:
    """Turns the windows of a sensor of `sensor_size` (width, height) into frames. Use it from one thread.

    `pixel_mask` holds the pixels to drop, as a boolean image or as rows of x and y. Raises `SettingError` if it or
    `settings.roi` does not fit the sensor. As a context manager, it closes its inference session on exit.
    """

    def __init__(
        self,
        sensor_size: tuple[int, int],
        settings: PipelineSettings,
        backend: Backend,
        *,
        pixel_mask: ArrayLike | None = None,
    ) -> None:
        self.region = region = get_sensor_region(*sensor_size, settings)
        masked_pixels = create_mask_image(pixel_mask, *sensor_size)
        masked_pixels = masked_pixels[region.y : region.y + region.height, region.x : region.x + region.width].copy()
        height, width = get_padded_size(*region.shape)
        self._padding = (0, height - region.shape[0]), (0, width - region.shape[1])
        self._session = backend.create_session(height, width)
        self._voxelizer = self._session.create_voxelizer(region)
        self._voxelizer.set_blocked_pixels(masked_pixels)
        self._update_mask = np.ones((height // TILE, width // TILE), np.float32)
        self._filters = EventFilters(region, settings, masked_pixels)
        self._planner = StepPlanner(region.shape, settings.hold)
        self._tone_mapper = ToneMapper()
        self._pending_windows: deque[PendingWindow] = deque()
        # For each grid in the ring that is not central yet, oldest first: whether a step is planned for it.
        self._planned_steps = deque([False] * backend.ring.output_delay)
        self._frames: list[Frame] = []
        self._stage_seconds = dict.fromkeys(STAGES, 0.0)
        self._state_was_reset = False
        self._options = FrameOptions(settings)
        self._reset_state()

    @property
    def backend_description(self) -> str:
        """What runs the network at present, for logs and diagnostics."""
        return self._session.description

    def process_window(self, window: Window, options: FrameOptions) -> StepResult:
        """Return the frames that `window` completes. With look-ahead, a network step waits for the next window."""
        self._options = options
        self.run_deferred_filters()
        if window.starts_segment:
            self._drain_ring()
            self._reset_state()
        stamps = [] if window.stamp is None else [window.stamp]
        if window.end > window.start or window.batches:
            self._add_window(window, stamps)
        elif self._pending_windows:
            self._pending_windows[-1].stamps += stamps
        else:
            events_image = render_events_image(np.zeros_like(self._log_image)) if options.draw_events else None
            self._create_frames(stamps, events_image)
        return self._create_result()

    def accumulate_partial_window(self, window: Window) -> None:
        """Voxelize the events that the next window has so far, so that less remains when it is complete."""
        self.run_deferred_filters()
        with self._time_stage("voxelization"):
            self._voxelizer.accumulate_window(self._session.voxels, window)

    def flush_frames(self, options: FrameOptions) -> StepResult:
        """Return the frames that wait for the look-ahead. The image is kept, and the stream may continue."""
        self._options = options
        self.run_deferred_filters()
        self._drain_ring()
        return self._create_result()

    def run_deferred_filters(self) -> None:
        """Filter the last window, if earlier frames did not wait for that. Calling it while idle saves latency."""
        if self._pending_windows and self._pending_windows[-1].plan is None:
            self._plan_window(self._pending_windows[-1])

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> "Reconstructor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reset_state(self) -> None:
        self._session.reset_state()
        self._filters.reset_state()
        self._planner.reset_state()
        self._tone_mapper.reset_state()
        self._held_image = HeldImage(self.region.shape)
        self._log_image = self._held_image.log_image  # of the last frame
        self._tone_curve = self._tone_mapper.update_curve(self._log_image, 0, self._options.settings)

    def _add_window(self, window: Window, stamps: list[int]) -> None:
        self._complete_integrated_windows()
        pending = PendingWindow(window, stamps, events_image=None)
        self._pending_windows.append(pending)
        self._fill_grid(window)
        if self._options.draw_events and stamps:
            pending.events_image = render_events_image(self._get_signed_counts())
        if any(self._planned_steps):  # this window is their look-ahead, whatever its own plan
            self._advance_ring(has_planned_step=False)
            pending.is_in_ring = True
            if self._planner.has_empty_interval:  # then its plan can neither need another grid, nor delay a frame
                return
        self._plan_window(pending)
        self._complete_integrated_windows()

    def _fill_grid(self, window: Window) -> None:
        with self._time_stage("voxelization"):
            self._voxelizer.fill_grid(self._session.voxels, window)
            self._flicker_offset = subtract_flicker(self._session.voxels, window, self.region)

    def _get_signed_counts(self) -> Image:
        signed_counts = self._voxelizer.get_signed_counts(self._session.voxels)
        return signed_counts + np.float32(self._flicker_offset) if self._flicker_offset else signed_counts

    def _plan_window(self, pending: PendingWindow) -> None:
        """Plan the window whose events the voxel grid holds, and put a step's events into the ring."""
        with self._time_stage("filters"):
            plan = pending.plan = self._filter_window(pending.window)
        if not isinstance(plan, NetworkStep):
            return
        is_merged = plan.window is not pending.window
        if is_merged:
            self._drain_ring()
            self._fill_grid(plan.window)
        with self._time_stage("filters"):
            plan.clipped_counts = compute_clipped_counts(self._session.voxels, plan.signed_sums)
        if is_merged:
            self._advance_ring(has_planned_step=True)
            self._drain_ring()  # the next interval would take too long to serve as the look-ahead
        elif pending.is_in_ring:
            self._planned_steps[-1] = True
        else:
            self._advance_ring(has_planned_step=True)

    def _filter_window(self, window: Window) -> NetworkStep | Integration:
        result = self._filters.process_counts(self._voxelizer.event_counts, max(window.end - window.start, 1))
        plan: NetworkStep | Integration = Integration(change=None, committed_change=None)
        if collected_window := self._planner.collect_window(window, result.active_tiles):
            if collected_window is not window:
                self._drain_ring()  # a step must not get the merged window as its look-ahead
                self._fill_grid(collected_window)
            event_counts = bin_event_counts(self._voxelizer.event_counts, self.region.binning)
            plan = self._planner.plan_window(
                collected_window,
                self._get_signed_counts(),
                event_counts,
                result.active_tiles,
                self._held_image.background,
            )
        if result.blocked_pixels is not None:
            self._voxelizer.set_blocked_pixels(result.blocked_pixels)
        return plan

    def _drain_ring(self) -> None:
        """Run the planned steps. The last grid substitutes for the later ones."""
        while any(self._planned_steps):
            self._advance_ring(has_planned_step=False)
        self._complete_integrated_windows()

    def _advance_ring(self, has_planned_step: bool) -> None:
        """Put the voxel grid into the ring, and run the step that is planned for the grid that becomes central."""
        self._planned_steps.append(has_planned_step)
        if not self._planned_steps.popleft():
            self._run_network(np.zeros_like(self._update_mask))
            return
        self._complete_integrated_windows()
        pending = self._pending_windows.popleft()
        step, held_image = pending.plan, self._held_image
        assert isinstance(step, NetworkStep)
        if not held_image.is_network_output:
            self._session.write_log_image(np.pad(held_image.log_image, self._padding, "reflect"))
        output = self._run_network(self._update_mask)
        with self._time_stage("filters"):
            if output is not None:
                held_image.apply_step(output, step)
        self._complete_window(pending, held_image.log_image)

    def _run_network(self, update_mask: NDArray[np.float32]) -> Image | None:
        with self._time_stage("inference"):
            self._session.enqueue_step(update_mask, *self.region.shape)
            output = self._session.wait_for_output()
        if output is None:
            self._state_was_reset = True
            self._session.reset_state()
            self._held_image.is_network_output = False
        return output

    def _complete_integrated_windows(self) -> None:
        """Make the frames of the oldest windows, up to the first that needs the network."""
        while self._pending_windows and isinstance(plan := self._pending_windows[0].plan, Integration):
            with self._time_stage("filters"):
                log_image = self._held_image.log_image
                if plan.change is not None:
                    log_image = np.add(log_image, plan.change, out=plan.change)
                if plan.committed_change is not None:
                    self._held_image.add_change(plan.committed_change)
            self._complete_window(self._pending_windows.popleft(), log_image)

    def _complete_window(self, pending: PendingWindow, log_image: Image) -> None:
        self._log_image = log_image
        duration_ns = max(pending.window.end - pending.window.start, 1)
        with self._time_stage("tone_mapping"):
            self._tone_curve = self._tone_mapper.update_curve(log_image, duration_ns, self._options.settings)
        self._create_frames(pending.stamps, pending.events_image)

    def _create_frames(self, stamps: list[int], events_image: NDArray[np.uint8] | None) -> None:
        log_image = self._log_image.view()
        log_image.flags.writeable = False  # the frames of a static scene share it
        threshold = self._options.settings.contrast_threshold
        self._frames += [Frame(stamp, log_image, threshold, self._tone_curve, events_image) for stamp in stamps]

    def _create_result(self) -> StepResult:
        result = StepResult(self._frames, self._stage_seconds, self._state_was_reset, self._filters.hot_pixel_count)
        self._frames = []
        self._stage_seconds = dict.fromkeys(STAGES, 0.0)
        self._state_was_reset = False
        return result

    @contextmanager
    def _time_stage(self, stage: str) -> Iterator[None]:
        """Add the block's time to `stage`, except for the time of the stages within it."""
        start_time = time.perf_counter() - sum(self._stage_seconds.values())
        yield
        self._stage_seconds[stage] += time.perf_counter() - sum(self._stage_seconds.values()) - start_time
