"""Bounds the number of windows while the stream is behind, since creating a window costs time even if it is merged."""

import math

from evhdr_ros.config.settings import LiveSettings
from evhdr_ros.events import SECOND
from evhdr_ros.events.windowing import Window
from evhdr_ros.pipeline.event_windower import EventWindower

MAX_OVERLOADED_FPS = 100


class WindowRateLimiter:
    """Applies `fps` and `events_per_frame` to `windower`, with a whole multiple of the window length under overload."""

    def __init__(self, windower: EventWindower, settings: LiveSettings) -> None:
        self._windower = windower
        self._fps = settings.fps
        self._factor = 1
        self._applied_rate = settings.fps, settings.events_per_frame

    def update_rate(self, settings: LiveSettings, is_overloaded: bool = False, packet_event_count: int = 0) -> None:
        """Set the length of the next window. By event count, an overloaded stream gets about one window per packet."""
        self._fps = settings.fps
        if settings.events_per_frame and settings.sync == "rate":
            self._factor = max(packet_event_count // settings.events_per_frame, 1) if is_overloaded else 1
            rate = settings.fps, settings.events_per_frame * self._factor
        else:
            self._factor = math.ceil(settings.fps / MAX_OVERLOADED_FPS) if is_overloaded else 1
            rate = settings.fps / self._factor, 0
        if rate != self._applied_rate:
            self._applied_rate = rate
            self._windower.set_frame_rate(*rate)

    def count_merged_windows(self, window: Window) -> int:
        """Return the number of additional windows that `window`, the latest, replaces."""
        if self._factor == 1 or self._applied_rate[1]:
            return self._factor - 1
        return max(round((window.end - window.start) * self._fps / SECOND) - 1, 0)
