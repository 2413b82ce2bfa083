"""Selects the clock that stamps frames. All times are nanoseconds."""

import logging
from enum import Enum
from typing import NamedTuple

from evhdr_ros.events import MILLISECOND, SECOND

MIN_TICK_NS = 1000  # a smaller change between two packets is not an advance
STALL_TIMEOUT_NS = 500 * MILLISECOND  # of sensor time; longer than the period of a simulator's /clock
RECOVERY_TICK_COUNT = 3  # one corrupt stamp causes two ticks
MIN_UNIX_TIME_NS = 1_000_000_000 * SECOND  # 2001; a later sensor time counts from the Unix epoch, not from power-on

log = logging.getLogger(__name__)


class ClockSource(Enum):
    HEADER = "the header stamps"
    RECEIVE_TIME = "the node's clock"
    SENSOR = "the events' own timestamps"


class HostTime(NamedTuple):
    time_ns: int
    source: ClockSource
    is_new: bool  # false if the clock has not advanced since the previous packet


class StallDetector:
    """Decides whether a clock advances with the sensor's. A time of zero is no time."""

    def __init__(self) -> None:
        self.is_stalled = True
        self.has_ticked = False  # in the last update
        self._previous_time_ns: int | None = None
        self._tick_sensor_time_ns = 0
        self._tick_count = RECOVERY_TICK_COUNT - 1  # a clock may start at zero

    def update_state(self, sensor_time_ns: int, time_ns: int) -> None:
        if self._previous_time_ns is None:
            # dv-ros2 passes the events' seconds where nanoseconds are expected.
            is_in_seconds = sensor_time_ns >= MIN_UNIX_TIME_NS and abs(time_ns - sensor_time_ns // SECOND) < MIN_TICK_NS
            self.has_ticked = time_ns != 0 and not is_in_seconds
            self.is_stalled = not self.has_ticked
        else:
            self.has_ticked = time_ns != 0 and abs(time_ns - self._previous_time_ns) >= MIN_TICK_NS
        self._previous_time_ns = time_ns
        if self.has_ticked:
            self._tick_sensor_time_ns = sensor_time_ns
            self._tick_count += 1
            self.is_stalled &= self._tick_count < RECOVERY_TICK_COUNT
        elif abs(sensor_time_ns - self._tick_sensor_time_ns) > STALL_TIMEOUT_NS:
            self.is_stalled, self._tick_count = True, 0


class HostClockSelector:
    """Uses the first of these that advances: header stamps, events in Unix time, receive times, any event times.

    Each substitute for the header stamps is logged once.
    """

    def __init__(self) -> None:
        self._header_clock = StallDetector()
        self._receive_clock = StallDetector()
        self._logged_sources: set[ClockSource] = set()
        self._packet_count = 0

    def select_host_time(self, sensor_time_ns: int, header_stamp_ns: int, receive_time_ns: int) -> HostTime:
        """Return the host time of the next packet, whose header stamp corresponds to `sensor_time_ns`."""
        self._packet_count += 1
        self._header_clock.update_state(sensor_time_ns, header_stamp_ns)
        self._receive_clock.update_state(sensor_time_ns, receive_time_ns)
        if not self._header_clock.is_stalled:
            return HostTime(header_stamp_ns, ClockSource.HEADER, self._header_clock.has_ticked)
        if sensor_time_ns >= MIN_UNIX_TIME_NS or self._receive_clock.is_stalled:
            host_time = HostTime(sensor_time_ns, ClockSource.SENSOR, is_new=True)
        else:
            host_time = HostTime(receive_time_ns, ClockSource.RECEIVE_TIME, self._receive_clock.has_ticked)
        if self._packet_count > 1 and host_time.source not in self._logged_sources:
            self._logged_sources.add(host_time.source)
            log.warning(
                "header stamps do not advance with the events (stamp %.3f s); using %s instead",
                header_stamp_ns / SECOND,
                host_time.source.value,
            )
        return host_time
