"""Tracks the host time of a live stream, and detects steps of the sensor's clock. Times are nanoseconds."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evhdr_ros.events import MILLISECOND
from evhdr_ros.events.clock_estimator import ClockOffsetEstimator
from evhdr_ros.messages.decoder import DecodedMessage
from evhdr_ros.realtime.host_clock import ClockSource, HostClockSelector, HostTime

MIN_STEP_NS = 100 * MILLISECOND  # the estimator absorbs a smaller step
MIN_STEP_FRACTION = 0.8  # of a jump in sensor time that host time must lack; fast playback lacks less


class TimedMessage(NamedTuple):
    message: DecodedMessage
    host_time: HostTime | None  # None if the message has no sensor time
    follows_step: bool = False


class StepCandidate(NamedTuple):
    timed_message: TimedMessage
    event_index: int  # of the first event after the step
    lead_ns: int


class StreamClock:
    """Pass each message to `push_message`, and each result to `observe_message` just before its events are used."""

    def __init__(self) -> None:
        self.estimator = ClockOffsetEstimator()
        self._selector = HostClockSelector()
        self._source: ClockSource | None = None  # None before the first sample
        self._last_sample = 0, 0  # sensor time and host time
        self._last_sensor_time_ns = 0
        self._step_candidate: StepCandidate | None = None

    def push_message(self, message: DecodedMessage, receive_time_ns: int) -> list[TimedMessage]:
        """Return the messages that are ready. One with an apparent step is held until the next one arrives."""
        if message.stamp_sensor_time_ns is None:
            if self._step_candidate and not message.is_restart:
                return []  # it has no events
            return [*self.flush_messages(), TimedMessage(message, None)]
        host_time = self._selector.select_host_time(message.stamp_sensor_time_ns, message.stamp, receive_time_ns)
        timed_message = TimedMessage(message, host_time)
        previous_time_ns = self._last_sensor_time_ns
        self._last_sensor_time_ns = message.events.t.item(-1) if len(message.events) else message.stamp_sensor_time_ns
        if message.is_restart or host_time.source != self._source:
            return [*self.flush_messages(), timed_message]
        if candidate := self._step_candidate:
            lead_ns = self._get_lead_ns(message.stamp_sensor_time_ns, host_time)
            is_confirmed = abs(lead_ns - candidate.lead_ns) < abs(candidate.lead_ns) / 2
            self._step_candidate = None
            return [*(_split_at_step(candidate) if is_confirmed else [candidate.timed_message]), timed_message]
        lead_ns = self._get_lead_ns(self._last_sensor_time_ns, host_time)
        direction = 1 if lead_ns > 0 else -1
        if min(abs(lead_ns), direction * (self._last_sensor_time_ns - previous_time_ns)) > MIN_STEP_NS:
            jumps_ns = direction * np.diff(message.events.t, prepend=previous_time_ns, append=self._last_sensor_time_ns)
            if MIN_STEP_NS < jumps_ns.max() < abs(lead_ns) / MIN_STEP_FRACTION:
                self._step_candidate = StepCandidate(timed_message, int(jumps_ns.argmax()), lead_ns)
                return []
        return [timed_message]

    def flush_messages(self) -> list[TimedMessage]:
        """Return the held message, if there is one, without a step."""
        candidate, self._step_candidate = self._step_candidate, None
        return [candidate.timed_message] if candidate else []

    def observe_message(self, timed_message: TimedMessage) -> None:
        """Update the estimator."""
        message, host_time, follows_step = timed_message
        if host_time is None or message.stamp_sensor_time_ns is None:
            return
        needs_reset = follows_step or host_time.source != self._source
        if needs_reset:
            self.estimator.reset_fit()
            self._source = host_time.source
        if needs_reset or host_time.is_new:
            self._last_sample = message.stamp_sensor_time_ns, host_time.time_ns
            self.estimator.add_sample(*self._last_sample)

    def start_segment(self) -> None:
        """Call when sensor time has restarted, before the first frame is stamped."""
        self.estimator.start_segment(*self._last_sample)

    def discard_samples(self) -> None:
        """Estimate the offset from later messages only."""
        self._source = None

    def _get_lead_ns(self, sensor_time_ns: int, host_time: HostTime) -> int:
        """Return how long after its own arrival the fit places `sensor_time_ns`."""
        return self.estimator.convert_to_host_time(sensor_time_ns) - host_time.time_ns


def _split_at_step(candidate: StepCandidate) -> list[TimedMessage]:
    message, host_time, _ = candidate.timed_message
    earlier_events, later_events = message.events[: candidate.event_index], message.events[candidate.event_index :]
    before = DecodedMessage(message.width, message.height, message.stamp, earlier_events, frame_id=message.frame_id)
    after = replace(message, events=later_events)
    if host_time and message.encoding == "mono" and len(earlier_events):
        # The stamp corresponds to the first event. Move it to the step.
        elapsed_ns = earlier_events.t.item(-1) - earlier_events.t.item(0)
        after.stamp_sensor_time_ns = later_events.t.item(0)
        host_time = host_time._replace(time_ns=host_time.time_ns + elapsed_ns)
    return [TimedMessage(before, None), TimedMessage(after, host_time, follows_step=True)]
