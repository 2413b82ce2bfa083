"""Immutable snapshots of the scheduler's state, and the two thread-safe recorders behind them."""

import logging
import threading
import time
from collections import deque
from typing import NamedTuple

from evhdr_ros.errors import EvhdrError

LOG_INTERVAL_SECONDS = 5.0  # between two log lines of one error category
MAX_TIMING_SAMPLES = 4096

log = logging.getLogger(__name__)


class Counters(NamedTuple):
    """Totals since the scheduler was created. The field names are diagnostics keys."""

    packets: int = 0
    events: int = 0
    frames: int = 0
    lost_packets: int = 0  # never received, according to the sequence numbers
    dropped_packets: int = 0  # received while the packet queue was full
    bad_packets: int = 0
    outside_events: int = 0
    outlier_events: int = 0
    merged_windows: int = 0
    missed_syncs: int = 0
    restarts: int = 0
    network_faults: int = 0
    publish_failures: int = 0


class Timings(NamedTuple):
    total_count: int = 0
    recent_seconds: tuple[float, ...] = ()  # the last MAX_TIMING_SAMPLES, oldest first


class ErrorRecord(NamedTuple):
    message: str = ""
    time: float = -float("inf")  # seconds of `time.monotonic`


class Statistics(NamedTuple):
    counters: Counters = Counters()
    backend: str = ""
    hot_pixel_count: int = 0
    is_stale: bool = False
    is_preparing: bool = False  # the network for a new sensor size, which takes seconds on a GPU
    backlog_seconds: float = 0.0  # how long the oldest queued packet or window has waited
    last_error: ErrorRecord = ErrorRecord()
    latency: Timings = Timings()  # from the arrival of the last packet that a frame needs to its publication
    step: Timings = Timings()  # inference
    overhead: Timings = Timings()  # latency minus inference


class TimingRecorder:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._total_count = 0
        self._recent_seconds: deque[float] = deque(maxlen=MAX_TIMING_SAMPLES)

    def add_sample(self, seconds: float) -> None:
        with self._lock:
            self._total_count += 1
            self._recent_seconds.append(seconds)

    def get_timings(self) -> Timings:
        with self._lock:
            return Timings(self._total_count, tuple(self._recent_seconds))


class ErrorReporter:
    """Keeps the last error, and logs each category at most once in LOG_INTERVAL_SECONDS."""

    def __init__(self) -> None:
        self.last_error = ErrorRecord()
        self._log_times: dict[str, float] = {}

    def report_error(self, category: str, cause: str | Exception) -> None:
        detail = cause if isinstance(cause, str | EvhdrError) else repr(cause)
        self.last_error = error = ErrorRecord(f"{category}: {detail}", time.monotonic())
        if error.time - self._log_times.get(category, -LOG_INTERVAL_SECONDS) >= LOG_INTERVAL_SECONDS:
            self._log_times[category] = error.time
            log.warning("%s", error.message)
