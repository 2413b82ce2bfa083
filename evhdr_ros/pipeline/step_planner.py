"""Decides, from the events alone, when the network steps and how the frames between two steps are made.

Consecutive windows form an interval. It ends with a network step once it holds enough motion. Until then, a frame is
the last image plus the interval's integral. An interval without motion ends after MAX_INTERVAL_NS, with no step.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evhdr_ros.events import SECOND
from evhdr_ros.events.denoising import denoise_change
from evhdr_ros.events.integrator import EventIntegrator
from evhdr_ros.events.motion import Motion, measure_motion
from evhdr_ros.events.tiles import Image, TileMask, get_tile_shape
from evhdr_ros.events.windowing import MAX_WINDOW_EVENTS, NOMINAL_WINDOW_NS, Window, merge_windows

MAX_INTERVAL_NS = SECOND // 2
MIN_NOMINAL_INTERVAL_NS = 0.74 * NOMINAL_WINDOW_NS  # only fast motion of the camera ends a shorter interval
STEP_DISPLACEMENT = 0.12  # pixels that end an interval; under NOMINAL_WINDOW_NS, more in inverse proportion
IMBALANCE_EVENT_COUNT = 2000.0  # events per pixel over which the sensor's imbalance is averaged
IMBALANCE_DEAD_ZONE = 2.0  # signed events per pixel that a change of the mean radiance may explain


class StaticCameraEvidence(NamedTuple):
    """What the events of an interval determine, given that the camera did not move."""

    change: Image  # their integral
    event_counts: Image
    moving_tiles: TileMask


@dataclass
class NetworkStep:
    """The interval ends, and the network processes its events."""

    window: Window  # the whole interval
    signed_sums: Image  # ON minus OFF events
    static_evidence: StaticCameraEvidence | None  # None if the network's image needs no constraint
    clipped_counts: Image | None = None  # the part of the signed counts that exceeds the network's input range


class Integration(NamedTuple):
    """The frame is the last image plus `change`."""

    change: Image | None  # None if nothing changed
    committed_change: Image | None  # if the interval ends here: what to add to the last image


class StepPlanner:
    """Plans the windows of an image of `shape`. Without `hold`, every interval ends with a step after a fixed time."""

    def __init__(self, shape: tuple[int, int], hold: bool) -> None:
        self._hold = hold
        self._integrator = EventIntegrator(shape)
        self._no_tiles = np.zeros(get_tile_shape(shape), np.bool_)
        self.reset_state()

    @property
    def has_empty_interval(self) -> bool:
        return not self._leading_windows

    def reset_state(self) -> None:
        """Discard the interval, and the estimate of the sensor's imbalance."""
        self._start_interval(keep_flicker=False)
        self._signed_count = self._event_count = 0.0  # per pixel, in recent steps

    def collect_window(self, window: Window, active_tiles: TileMask) -> Window | None:
        """Return the window to plan, or None if `window` is only noise and its frame is the last image.

        Inactive windows at the start of an interval are not examined one by one. They are merged with the first
        active window, or with each other at the end of the interval.
        """
        if self._windows:
            return window
        self._leading_windows.append(window)
        self._leading_event_count += window.event_count
        duration_ns = window.end - self._leading_windows[0].start
        if not active_tiles.any() and not _is_full(duration_ns, self._leading_event_count):
            return None
        return merge_windows(self._leading_windows)

    def plan_window(
        self, window: Window, signed_counts: Image, event_counts: Image, active_tiles: TileMask, background: Image
    ) -> NetworkStep | Integration:
        """Add the result of `collect_window` to the interval, and return how to make its frame.

        `signed_counts` and `event_counts` are its ON minus OFF and ON plus OFF events per pixel. `background` is the
        network's last unconstrained image, whose texture is the scale for motion.
        """
        integrator = self._integrator
        integrator.add_window(signed_counts, event_counts)
        self._windows.append(window)
        self._active_tiles: TileMask = self._active_tiles | active_tiles
        self._interval_event_count += window.event_count
        duration_ns = max(window.end - self._windows[0].start, 1)
        is_full = _is_full(duration_ns, self._interval_event_count)

        if self._hold:
            motion = measure_motion(integrator.signed_sums, integrator.event_counts, self._active_tiles, background)
            if motion.is_significant:
                self._active_tiles |= motion.moving_tiles
            if _needs_step(motion, duration_ns, is_full):
                return self._plan_step(motion)
        elif is_full or duration_ns >= MIN_NOMINAL_INTERVAL_NS:
            return self._plan_step(None)

        integrator.track_flicker(signed_counts, event_counts, window.end - window.start)
        change = committed_change = None
        if self._active_tiles.any():
            change = self._compute_change(self._no_tiles, include_flicker=True)
            committed_change = self._compute_change(self._no_tiles) if is_full else None
        if is_full:
            self._start_interval(keep_flicker=True)
        return Integration(change, committed_change)

    def _plan_step(self, motion: Motion | None) -> NetworkStep:
        evidence = None
        if motion:
            retained_fraction = IMBALANCE_EVENT_COUNT / (IMBALANCE_EVENT_COUNT + motion.event_count)
            self._signed_count = retained_fraction * (self._signed_count + motion.signed_count)
            self._event_count = retained_fraction * (self._event_count + motion.event_count)
            if motion.has_static_background:
                change = self._compute_change(motion.moving_tiles)
                evidence = StaticCameraEvidence(change, self._integrator.event_counts, motion.moving_tiles)
        step = NetworkStep(merge_windows(self._windows), self._integrator.signed_sums, evidence)
        self._start_interval(keep_flicker=evidence is not None)
        return step

    def _compute_change(self, moving_tiles: TileMask, include_flicker: bool = False) -> Image:
        change = self._integrator.compute_change(self._estimate_imbalance(), include_flicker)
        return denoise_change(change, self._active_tiles, moving_tiles)

    def _estimate_imbalance(self) -> float:
        """Return (ON - OFF) / (ON + OFF) of the events during motion, which is zero for a balanced sensor."""
        excess = self._signed_count - min(max(self._signed_count, -IMBALANCE_DEAD_ZONE), IMBALANCE_DEAD_ZONE)
        return excess / self._event_count if excess else 0.0

    def _start_interval(self, keep_flicker: bool) -> None:
        self._windows: list[Window] = []
        self._active_tiles = self._no_tiles
        self._interval_event_count = 0
        self._leading_windows: list[Window] = []
        self._leading_event_count = 0
        self._integrator.start_interval(keep_flicker)


def _is_full(duration_ns: int, event_count: int) -> bool:
    return duration_ns >= MAX_INTERVAL_NS or event_count >= MAX_WINDOW_EVENTS


def _needs_step(motion: Motion, duration_ns: int, is_full: bool) -> bool:
    is_nominal = is_full or duration_ns >= MIN_NOMINAL_INTERVAL_NS
    if not motion.is_significant:
        # With no background to lose, the network also gets the activity that is not clearly motion.
        return is_nominal and motion.is_mixed and not motion.has_static_background
    if motion.has_static_background and not is_nominal:  # the background may not have had time to cause events
        return False
    return is_full or motion.displacement >= STEP_DISPLACEMENT * max(NOMINAL_WINDOW_NS / duration_ns, 1)
