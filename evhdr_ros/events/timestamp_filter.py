"""Validates sensor timestamps: makes them non-decreasing, drops outliers, and detects clock restarts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.batch import MILLISECOND, SECOND, Coordinates, Events, Polarities, Times
from evhdr_ros.jit import kernel

MAX_UNCONFIRMED_STEP_NS = MILLISECOND  # a forward step up to this is accepted at once
MAX_JITTER_NS = 50 * MILLISECOND  # an event up to this late gets the current time; EVT3 steps back by up to 41 ms
# The number of later events that must confirm a forward jump up to MAX_JITTER_NS, and a discontinuity.
STEP_CONFIRMATION_COUNT = 2
DISCONTINUITY_CONFIRMATION_COUNT = 8
MAX_CONFIRMATION_COUNT = 1 << 20  # bounds the pending events
CLOCK_TICK = 2  # the polarity of a placeholder event that only advances the time
UNDECIDED, CONFIRMED = -1, -2  # classifications of a time jump


class ValidatedEvents(NamedTuple):
    events: Events  # with non-decreasing timestamps
    complete_until_ns: int  # no later event of this segment has an earlier timestamp
    ends_segment: bool  # the sensor's clock restarts after these events


class TimestampFilter:
    """Validates the events of a `width` x `height` sensor.

    A time jump is accepted once later events confirm it, so the result does not depend on how events are batched.
    Every returned iterator is lazy, and must be exhausted before the next call.
    """

    def __init__(self, width: int, height: int) -> None:
        self._width, self._height = width, height
        self._current_time: int | None = None
        self._pending_events = Events.empty()  # from an unconfirmed jump on
        self.outside_event_count = 0  # dropped because their coordinates lie outside the sensor
        self.outlier_event_count = 0  # dropped because no later event confirmed their timestamp

    def push_events(self, events: Events) -> Iterator[ValidatedEvents]:
        """Yield the events that are validated once `events` are known. `events` is not modified."""
        if not len(events):
            return
        current_time = events.t.item(0) if self._current_time is None else self._current_time
        is_inside, is_continuous = _inspect_batch(events.t, events.x, events.y, current_time, self._width, self._height)
        if is_inside and is_continuous and not len(self._pending_events.t):
            self._current_time = events.t.item(-1)
            yield ValidatedEvents(events, self._current_time, False)
            return
        if not is_inside:
            inside_events = events[(events.x < self._width) & (events.y < self._height)]
            self.outside_event_count += len(events) - len(inside_events)
            events = inside_events
        yield from self._validate_events(events, is_final=False)

    def advance_clock(self, sensor_time_ns: int) -> Iterator[ValidatedEvents]:
        """Yield what is validated because the sensor's clock reached `sensor_time_ns` without an event."""
        if self._current_time is not None:
            tick = Events.of([sensor_time_ns], [0], [0], [0])
            tick.p[0] = CLOCK_TICK
            yield from self._validate_events(tick, is_final=False)

    def flush_events(self) -> Iterator[ValidatedEvents]:
        """Classify the pending events without waiting for confirmation."""
        yield from self._validate_events(Events.empty(), is_final=True)

    def reset_time(self) -> None:
        """Discard the current time and the pending events."""
        self._current_time = None
        self._pending_events = Events.empty()

    def _validate_events(self, events: Events, is_final: bool) -> Iterator[ValidatedEvents]:
        events = Events.concatenate([self._pending_events, events])
        is_restart = True
        while len(events) and is_restart:
            current_time = int(events.t[0]) if self._current_time is None else self._current_time
            classified_count, accepted_count, outlier_count, current_time, is_restart = _filter_in_place(
                *events.columns, current_time, is_final
            )
            self.outlier_event_count += outlier_count
            self._current_time = None if is_restart else current_time
            # A copy, because a view would keep the entire batch in memory.
            self._pending_events = Events.concatenate([events[classified_count:]])
            yield ValidatedEvents(events[:accepted_count], current_time, is_restart)
            events = self._pending_events


@kernel
def _inspect_batch(
    timestamps: Times, x: Coordinates, y: Coordinates, current_time: int, width: int, height: int
) -> tuple[bool, bool]:
    """Return whether all coordinates lie inside the sensor, and whether no time step needs confirmation."""
    return _find_maximum(x) < width and _find_maximum(y) < height, _is_continuous(timestamps, current_time)


@kernel
def _find_maximum(values: NDArray[np.uint16]) -> int:
    maximum = values[0]
    for index in range(len(values)):
        maximum = max(maximum, values[index])
    return maximum


@kernel
def _is_continuous(timestamps: Times, current_time: int) -> bool:
    """Return whether every step is from 0 to MAX_UNCONFIRMED_STEP_NS. OR-ing sign bits lets the loop vectorize."""
    sign_bits = (timestamps[0] - current_time) | (current_time + MAX_UNCONFIRMED_STEP_NS - timestamps[0])
    next_timestamps = timestamps[1:]
    for index in range(len(next_timestamps)):
        step = next_timestamps[index] - timestamps[index]
        sign_bits |= step | (MAX_UNCONFIRMED_STEP_NS - step)
    return sign_bits >= 0


@kernel
def _classify_time_jump(timestamps: Times, jump_index: int, current_time: int, is_discontinuity: bool) -> int:
    """Return CONFIRMED, UNDECIDED or, for a run of outliers, the index at which `current_time` resumes."""
    jump_time = timestamps[jump_index]
    jump_size = abs(jump_time - current_time)
    for index in range(jump_index + 1, len(timestamps)):
        timestamp = timestamps[index]
        step_size = abs(timestamp - timestamps[index - 1])
        max_distance = min(step_size, abs(timestamp - jump_time), max(jump_size, SECOND))
        if abs(timestamp - current_time) < max_distance and 2 * step_size > jump_size:
            return index
        confirmation_count = index - jump_index
        if is_discontinuity:
            # A corrupt packet shifts many events at once, so a discontinuity must also persist for MAX_JITTER_NS.
            has_persisted = timestamp - jump_time >= MAX_JITTER_NS or confirmation_count >= MAX_CONFIRMATION_COUNT
            if confirmation_count >= DISCONTINUITY_CONFIRMATION_COUNT and has_persisted:
                return CONFIRMED
        elif confirmation_count >= STEP_CONFIRMATION_COUNT:
            return CONFIRMED
    return UNDECIDED


@kernel
def _filter_in_place(
    timestamps: Times, x: Coordinates, y: Coordinates, polarities: Polarities, current_time: int, is_final: bool
) -> tuple[int, int, int, int, bool]:
    """Move the accepted events to the front of the arrays, up to a restart or an undecided jump.

    Returns the counts of classified, accepted and outlier events, the new current time, and whether a restart follows.
    """
    index = accepted_count = outlier_count = 0
    while index < len(timestamps):
        jump = timestamps[index] - current_time
        is_tick = polarities[index] == CLOCK_TICK
        if jump < -MAX_JITTER_NS or jump > (MAX_JITTER_NS if is_tick else MAX_UNCONFIRMED_STEP_NS):
            is_discontinuity = jump < 0 or jump > (SECOND if is_tick else MAX_JITTER_NS)
            classification = _classify_time_jump(timestamps, index, current_time, is_discontinuity)
            if classification == UNDECIDED and not is_final:
                break
            remaining_count = len(timestamps) - index
            if classification == UNDECIDED and jump < 0 and remaining_count <= DISCONTINUITY_CONFIRMATION_COUNT:
                classification = index + 1  # too few events remain to confirm a restart
            if classification >= 0:
                outlier_count += np.sum(polarities[index:classification] != CLOCK_TICK)
                index = classification
                continue
            if jump < 0:
                return index, accepted_count, outlier_count, current_time, True
        current_time = max(current_time, timestamps[index])
        timestamps[accepted_count], polarities[accepted_count] = current_time, polarities[index]
        x[accepted_count], y[accepted_count] = x[index], y[index]
        accepted_count += not is_tick
        index += 1
    return index, accepted_count, outlier_count, current_time, False
