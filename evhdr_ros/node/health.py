"""Derives the level, the message and the values of a diagnostics report from consecutive statistics."""

from collections import deque
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticStatus

from evhdr_ros.realtime.statistics import Counters, Statistics, Timings

HISTORY_LENGTH = 5  # report intervals that are checked for loss and restarts
MIN_LOSSY_INTERVALS = 2
MIN_RESTART_COUNT = 2
MAX_LATENCY_SECONDS = 0.5
ERROR_DURATION_SECONDS = 5.0  # for which an error raises the level
PERCENTILE_SAMPLE_COUNT = 1000


class InputState(NamedTuple):
    """The node's view of its subscriptions."""

    idle_reason: str = ""  # why it does not subscribe
    connection_error: str = ""  # why no packet can arrive
    publisher_count: int = 1  # of the event topic


class HealthReport(NamedTuple):
    level: bytes  # one of DiagnosticStatus's constants
    message: str
    values: dict[str, float | int | str]


class HealthMonitor:
    """Times are seconds of `time.monotonic`."""

    def __init__(self, start_time: float) -> None:
        self._previous_statistics = Statistics()
        self._previous_time = start_time
        self._counter_history = deque([Counters()], maxlen=HISTORY_LENGTH + 1)

    def create_report(self, statistics: Statistics, input_state: InputState, now: float) -> HealthReport:
        """Return the report for the interval since the previous call."""
        counters, previous = statistics.counters, self._previous_statistics
        if counters.packets < previous.counters.packets:  # the node was configured again
            previous = Statistics()
            self._counter_history.clear()
        self._counter_history.append(counters)
        interval_seconds = now - self._previous_time
        self._previous_statistics, self._previous_time = statistics, now
        timings = {
            **_summarize_timings("latency", statistics.latency, previous.latency),
            **_summarize_timings("step", statistics.step, previous.step),
            **_summarize_timings("overhead", statistics.overhead, previous.overhead),
        }
        latency_seconds = max(timings["latency_ms"] / 1000, statistics.backlog_seconds)
        warnings = self._list_warnings(input_state, latency_seconds)
        if now - statistics.last_error.time < ERROR_DURATION_SECONDS:
            warnings.append(statistics.last_error.message)
        level, message = _select_status(statistics, previous.counters, input_state, "; ".join(warnings))
        values: dict[str, float | int | str] = {
            "event_rate": (counters.events - previous.counters.events) / interval_seconds,
            "frame_rate": (counters.frames - previous.counters.frames) / interval_seconds,
            **timings,
            **counters._asdict(),
            "hot_pixels": statistics.hot_pixel_count,
            "backend": statistics.backend,
        }
        return HealthReport(level, message, values)

    def _list_warnings(self, input_state: InputState, latency_seconds: float) -> list[str]:
        history, warnings = self._counter_history, []
        if input_state.publisher_count > 1:
            warnings.append(f"the event topic has {input_state.publisher_count} publishers, and must have one")
        if (restart_count := history[-1].restarts - history[0].restarts) >= MIN_RESTART_COUNT:
            warnings.append(f"sensor time restarted {restart_count} times in {len(history) - 1} s")
        if (
            sum(later.lost_packets > earlier.lost_packets for earlier, later in pairwise(history))
            >= MIN_LOSSY_INTERVALS
        ):
            lost_count = history[-1].lost_packets - history[0].lost_packets
            warnings.append(f"{lost_count} packets were lost in transport in {len(history) - 1} s")
        if latency_seconds > MAX_LATENCY_SECONDS:
            warnings.append(f"latency is {latency_seconds:.1f} s; lower `max_wait` or `fps`, or set `binning` or `roi`")
        return warnings


def _select_status(
    statistics: Statistics, previous_counters: Counters, input_state: InputState, warning: str
) -> tuple[bytes, str]:
    if input_state.idle_reason:
        return DiagnosticStatus.OK, input_state.idle_reason
    if statistics.is_preparing:
        return DiagnosticStatus.WARN, "preparing the network for this sensor's size"
    if statistics.is_stale:
        cause = input_state.connection_error or "no packet arrived within `stale_after`"
        return DiagnosticStatus.STALE, f"the camera is stale: {cause}"
    if warning:
        return DiagnosticStatus.WARN, warning
    if statistics.counters.frames > previous_counters.frames:
        return DiagnosticStatus.OK, "publishing"
    if statistics.counters.packets > previous_counters.packets:
        return DiagnosticStatus.WARN, "packets arrive, but no frame is due; check `sync`, `fps` and `events_per_frame`"
    return (
        DiagnosticStatus.WARN,
        input_state.connection_error or "the event topic has a publisher, but no packet has arrived",
    )


def _summarize_timings(name: str, timings: Timings, previous: Timings) -> dict[str, float]:
    """Return the mean and the maximum since `previous`, and the 99th percentile of the recent samples."""
    new_count = timings.total_count - previous.total_count
    new_seconds = timings.recent_seconds[-new_count:] if new_count > 0 else (0.0,)
    sorted_seconds = sorted(timings.recent_seconds[-PERCENTILE_SAMPLE_COUNT:]) or [0.0]
    return {
        f"{name}_ms": 1000 * fmean(new_seconds),
        f"{name}_max_ms": 1000 * max(new_seconds),
        f"{name}_p99_ms": 1000 * sorted_seconds[len(sorted_seconds) * 99 // 100],
    }
