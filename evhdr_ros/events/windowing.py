"""Splits an ordered stream of events into windows: at a fixed rate, by event count, or at given times."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import is_

from evhdr_ros.events.batch import SECOND, Events

NOMINAL_WINDOW_NS = SECOND / 30  # the network's; a longer frame period is divided into windows of about this length
MAX_WINDOW_EVENTS = 1 << 24  # a window with more events is split, which bounds memory
MAX_EMPTY_WINDOWS = 100_000  # in one gap, at any frame rate
MIN_PARTIAL_EVENTS = 1 << 14  # new events that justify waking a thread for a partial window
FRAME_TIME_TIMEOUT_NS = SECOND  # how long events wait for the next frame time


@dataclass(frozen=True)
class Window:
    """The events from `start` up to `end`, in nanoseconds. A window of zero duration repeats the previous image."""

    start: int
    end: int
    batches: tuple[Events, ...]
    stamp: int | None  # the time of its frame; None if it only advances the reconstruction
    starts_segment: bool = False  # sensor time restarted before it, so the image must be reset

    @property
    def nbytes(self) -> int:
        return sum(batch.nbytes for batch in self.batches)

    @property
    def event_count(self) -> int:
        return sum(map(len, self.batches))

    def extends_window(self, partial_window: "Window") -> bool:
        """Return whether this window has the span of `partial_window`, and starts with the same batch objects."""
        return (
            (self.start, self.end) == (partial_window.start, partial_window.end)
            and len(self.batches) >= len(partial_window.batches)
            and all(map(is_, self.batches, partial_window.batches))
        )


def merge_windows(windows: Sequence[Window]) -> Window:
    """Return one window with the events of the consecutive `windows`, and the stamp of the last."""
    if len(windows) == 1:
        return windows[0]
    batches = tuple(batch for window in windows for batch in window.batches)
    return Window(windows[0].start, windows[-1].end, batches, windows[-1].stamp, windows[0].starts_segment)


class WindowSplitter:
    """Windows start at the first event, and depend only on the events, never on how they were batched.

    With `externally_triggered`, frames fall on the times given to `add_frame_times`, with equal windows of about
    1/`fps` between them. A gap of over `max_gap` seconds gets no windows. Windows before `first_frame_start_ns` have
    no frames.
    """

    def __init__(
        self,
        fps: float,
        events_per_frame: int,
        max_gap: float,
        externally_triggered: bool,
        first_frame_start_ns: int | None = None,
    ) -> None:
        self._first_frame_start = first_frame_start_ns
        self._max_gap_ns = max_gap * SECOND
        self._externally_triggered = externally_triggered
        self._batches: deque[Events] = deque()
        self._frame_times: deque[int] = deque()
        self._event_count = 0
        self._partial_event_count = 0  # in the last partial window
        self._start = 0
        self._complete_until = 0
        self._has_started = False
        self._starts_segment = False
        self.set_frame_rate(fps, events_per_frame)

    @property
    def window_start_ns(self) -> int | None:
        """The start of the next window, or None before the first event of a segment."""
        return self._start if self._has_started else None

    @property
    def pending_frame_time_count(self) -> int:
        return len(self._frame_times)

    def set_frame_rate(self, fps: float, events_per_frame: int) -> None:
        """Apply these two settings from the next window on."""
        self._period_ns = SECOND / fps
        self._windows_per_frame = max(1, round(self._period_ns / NOMINAL_WINDOW_NS))
        self._events_per_frame = 0 if self._externally_triggered else events_per_frame
        self._set_origin(self._start)

    def add_frame_times(self, times_ns: Iterable[int]) -> None:
        """Request a frame at each of the ascending `times_ns`."""
        self._frame_times.extend(times_ns)

    def clear_frame_times(self) -> None:
        """Discard the frame times that have no window yet."""
        self._frame_times.clear()

    def push_events(self, events: Events, complete_until_ns: int) -> Iterator[Window]:
        """Return the windows that are complete, given that no later event precedes `complete_until_ns`."""
        if len(events):
            if not self._has_started:
                self._has_started = True
                self._set_origin(int(events.t[0]))
            self._batches.append(events)
            self._event_count += len(events)
        self._complete_until = complete_until_ns
        return self.split_windows()

    def split_windows(self, flush: bool = False) -> Iterator[Window]:
        """Return the complete windows and, with `flush`, the last incomplete one."""
        while self._has_started and (window := self._split_next_window(force=flush and self._has_incomplete_frame())):
            self._starts_segment = False
            yield window

    def get_partial_window(self) -> Window | None:
        """Return the next window so far, if its end is known and it gained MIN_PARTIAL_EVENTS since the last call."""
        new_event_count = self._event_count - self._partial_event_count
        if self._events_per_frame or self._starts_segment or new_event_count < MIN_PARTIAL_EVENTS:
            return None
        self._partial_event_count = self._event_count
        end, _ = self._get_next_boundary(force=False)
        return None if end is None else Window(self._start, end, tuple(self._batches), None)

    def drain_frame_times(self) -> Iterator[Window]:
        """Return an empty window for each frame time that is still pending."""
        while self._frame_times:
            yield Window(self._start, self._start, (), self._frame_times.popleft())

    def start_segment(self) -> None:
        """Discard pending events. The next event starts a window that has `starts_segment` set."""
        self._batches.clear()
        self._event_count = 0
        self._has_started = False
        self._starts_segment = True

    def _has_incomplete_frame(self) -> bool:
        return self._event_count > 0 or self._is_within_frame()

    def _is_within_frame(self) -> bool:
        """Return whether a window of the next frame has already been split off."""
        return not self._externally_triggered and (self._boundary_index - 1) % self._windows_per_frame > 0

    def _set_origin(self, start: int) -> None:
        self._start = self._origin = start
        self._boundary_index = 1  # boundaries count from the origin, so that rounding errors do not accumulate

    def _split_next_window(self, force: bool) -> Window | None:
        if self._frame_times and self._frame_times[0] <= self._start:
            return Window(self._start, self._start, (), self._frame_times.popleft(), self._starts_segment)
        if not self._is_within_frame():
            self._skip_gap()
        if self._first_frame_start is not None and self._start < self._first_frame_start:
            return self._split_warm_up_window(self._first_frame_start, force)
        if self._events_per_frame:
            if self._event_count < self._events_per_frame and not force:
                return None
            return self._split_by_count(min(self._events_per_frame, self._event_count), has_frame=True)
        end, has_frame = self._get_next_boundary(force)
        if self._event_count >= MAX_WINDOW_EVENTS and (
            end is None or self._count_events_before(end) >= MAX_WINDOW_EVENTS
        ):
            return self._split_by_count(MAX_WINDOW_EVENTS, has_frame=False)
        if end is None or (self._complete_until < end and not force):
            return None
        self._boundary_index += 1
        if has_frame and self._externally_triggered:
            self._frame_times.popleft()
        return self._create_window(end, self._pop_events(self._count_events_before(end)), has_frame)

    def _split_warm_up_window(self, first_frame_start: int, force: bool) -> Window | None:
        span_ns = first_frame_start - self._start
        end = self._start + span_ns // max(1, round(span_ns / NOMINAL_WINDOW_NS))
        if self._complete_until < end and not force:
            return None
        window = self._create_window(end, self._pop_events(self._count_events_before(end)), has_frame=False)
        self._set_origin(end)
        return window

    def _skip_gap(self) -> None:
        gap_end = self._batches[0].t.item(0) if self._batches else self._complete_until
        if self._frame_times:
            gap_end = min(gap_end, self._frame_times[0] - round(self._period_ns))
        if gap_end - self._start > min(self._max_gap_ns, MAX_EMPTY_WINDOWS * self._period_ns) + self._period_ns:
            self._set_origin(gap_end)

    def _get_next_boundary(self, force: bool) -> tuple[int | None, bool]:
        """Return the end of the next window, or None if it is not known yet, and whether that window has a frame."""
        if not self._externally_triggered:
            frame_count = self._boundary_index / self._windows_per_frame
            return self._origin + round(frame_count * self._period_ns), frame_count.is_integer()
        window_ns = min(self._period_ns, NOMINAL_WINDOW_NS)
        timeout_ns = max(FRAME_TIME_TIMEOUT_NS, 2 * self._period_ns)
        if self._frame_times and (span_ns := self._frame_times[0] - self._start) <= timeout_ns:
            window_count = max(1, round(span_ns / window_ns))
            return self._start + span_ns // window_count, window_count == 1
        if self._frame_times or force or self._complete_until - self._start > timeout_ns:
            return self._start + round(window_ns), False
        return None, False

    def _split_by_count(self, event_count: int, has_frame: bool) -> Window:
        batches = self._pop_events(event_count)
        return self._create_window(max(int(batches[-1].t[-1]), self._start + 1), batches, has_frame)

    def _create_window(self, end: int, batches: tuple[Events, ...], has_frame: bool) -> Window:
        start, self._start = self._start, max(end, self._start)
        return Window(start, self._start, batches, end if has_frame else None, self._starts_segment)

    def _count_events_before(self, end: int) -> int:
        event_count = 0
        for batch in self._batches:
            if batch.t.item(-1) >= end:
                return event_count + int(batch.t.searchsorted(end))
            event_count += len(batch)
        return event_count

    def _pop_events(self, event_count: int) -> tuple[Events, ...]:
        self._event_count -= event_count
        self._partial_event_count = 0
        batches = []
        while event_count:
            batch = self._batches.popleft()
            if len(batch) > event_count:
                self._batches.appendleft(batch[event_count:])
                batch = batch[:event_count]
            batches.append(batch)
            event_count -= len(batch)
        return tuple(batches)
