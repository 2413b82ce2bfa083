"""Times the node's threads without DDS, from EVT3 packets to both images on the host: unpaced, and in real time."""

import argparse
import sys
import threading
import time
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from common import (
    FPS,
    Size,
    add_rates_option,
    add_sizes_option,
    format_size,
    generate_moving_events,
    print_table_header,
    print_table_row,
    sleep_until,
)
from evhdr_ros.backends import Backend
from evhdr_ros.config.settings import LiveSettings
from evhdr_ros.events import MILLISECOND, SECOND
from evhdr_ros.node.reconstruction_node import SWITCH_INTERVAL_SECONDS
from evhdr_ros.pipeline import Frame, Settings
from evhdr_ros.process import HeapTrimmer, exempt_from_collection
from evhdr_ros.realtime.scheduler import RealtimeScheduler
from evhdr_ros.realtime.statistics import Statistics
from evhdr_ros.realtime.warm_up import warm_up_kernels
from support import HOST_OFFSET_NS, PACKET, create_packets, shift_events

PACKET_DURATION_NS = 4 * MILLISECOND
CYCLE_WINDOW_COUNT = 12  # windows that are generated, and then repeated; the first cycle is a warm-up
MAX_QUEUED_WINDOW_COUNT = 12  # of an unpaced stream
FINAL_WINDOW_COUNT = 2  # the incomplete window and the look-ahead, whose frames need a flush
MAX_EVENT_COUNT = 200_000_000  # of a stream, which is held in memory
MIN_REAL_TIME_FPS = 40  # a slower pipeline has no meaningful real-time latency
REAL_TIME_PACKET_COUNT = 1000
WARM_UP_FRAME_COUNT = 3
POLL_SECONDS = 0.002
FRAME_TIMEOUT_SECONDS = 60


class StreamResult(NamedTuple):
    frame_times: list[float]  # when both images of each frame were ready, in seconds of `time.monotonic`
    statistics: Statistics
    cpu_seconds_by_thread: dict[str, float]


def generate_packets(size: Size, event_rate: float, window_count: int) -> list[bytes]:
    """Return serialized EVT3 packets of PACKET_DURATION_NS. `window_count` is rounded down to complete cycles."""
    events = generate_moving_events(size, event_rate, CYCLE_WINDOW_COUNT)
    cycle_duration_ns = CYCLE_WINDOW_COUNT * SECOND // FPS
    stamp_offset_ns = HOST_OFFSET_NS + PACKET_DURATION_NS  # a driver stamps a packet after its last event
    messages: list[bytes] = []
    for cycle_index in range(window_count // CYCLE_WINDOW_COUNT):
        cycle_events = shift_events(events, cycle_index * cycle_duration_ns)
        messages += create_packets(cycle_events, "evt3", *size, PACKET_DURATION_NS, stamp_offset_ns, len(messages))
    return messages


def run_stream(size: Size, backend: Backend, messages: Sequence[bytes], in_real_time: bool) -> StreamResult:
    """Submit `messages` to a scheduler that never merges windows, and wait for their frames."""
    frame_times: list[float] = []

    def publish_frame(frame: Frame, *_: object) -> None:
        frame.radiance, frame.image  # noqa: B018  # computed on first access
        frame_times.append(time.monotonic())

    def wait_for_frames(packet_count: int, pending_window_count: int) -> None:
        deadline = time.monotonic() + FRAME_TIMEOUT_SECONDS
        while len(frame_times) < packet_count * PACKET_DURATION_NS * FPS // SECOND - pending_window_count:
            if time.monotonic() > deadline:
                raise TimeoutError(f"only {len(frame_times)} frames from {packet_count} packets")
            time.sleep(POLL_SECONDS)

    settings = LiveSettings(width=size[0], height=size[1], max_wait=3600, queue_megabytes=4096)
    existing_threads = set(threading.enumerate())
    observe_window = HeapTrimmer().observe_window
    with RealtimeScheduler(settings, backend, publish_frame, on_window_processed=observe_window) as scheduler:
        exempt_from_collection()
        start_time = time.monotonic()
        for index, message in enumerate(messages):
            if in_real_time:
                sleep_until(start_time + index * PACKET_DURATION_NS / SECOND)
            else:
                wait_for_frames(index, MAX_QUEUED_WINDOW_COUNT)
            scheduler.submit_packet(message, PACKET, HOST_OFFSET_NS)
        wait_for_frames(len(messages), FINAL_WINDOW_COUNT)
        cpu_seconds_by_thread = {
            thread.name: time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
            for thread in set(threading.enumerate()) - existing_threads
            if thread.ident
        }
        return StreamResult(frame_times.copy(), scheduler.get_statistics(), cpu_seconds_by_thread)


def measure_stream(size: Size, backend: Backend, messages: Sequence[bytes]) -> list[object]:
    """Return the cells of one row after the sensor and the event rate."""
    result = run_stream(size, backend, messages, in_real_time=False)
    frame_rate = float(1 / np.diff(result.frame_times[CYCLE_WINDOW_COUNT:]).mean())
    thread_name, cpu_seconds = max(result.cpu_seconds_by_thread.items(), key=lambda item: item[1])
    latencies_s: Sequence[float] = [np.nan]
    if frame_rate > MIN_REAL_TIME_FPS:
        statistics = run_stream(size, backend, messages[:REAL_TIME_PACKET_COUNT], in_real_time=True).statistics
        latencies_s = statistics.latency.recent_seconds[WARM_UP_FRAME_COUNT:]
    median_ms, p99_ms = 1000 * np.percentile(latencies_s, [50, 99])
    cpu_ms = 1000 * cpu_seconds / len(result.frame_times)
    return [frame_rate, thread_name, cpu_ms, median_ms, p99_ms, result.statistics.backend]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sizes_option(parser)
    add_rates_option(parser)
    parser.add_argument("--frames", type=int, help="length of each stream; by default 600 on a GPU and 36 on a CPU")
    arguments = parser.parse_args()
    min_frame_count = 2 * CYCLE_WINDOW_COUNT
    if arguments.frames is not None and arguments.frames < min_frame_count:
        parser.error(f"--frames must be at least {min_frame_count}, got {arguments.frames}")

    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    backend = Settings().open_backend()
    warm_up_kernels(backend)
    frame_count = arguments.frames or (600 if backend.on_gpu else 36)
    thread_columns = "busiest thread", "its CPU ms per frame"
    latency_columns = "real-time latency, median ms", "p99 ms"
    print_table_header("sensor", "M events/s", "frames/s", *thread_columns, *latency_columns, "backend")
    for size, rate in product(arguments.sizes, arguments.rates):
        event_rate = rate * 1e6
        window_count = max(min(frame_count, round(MAX_EVENT_COUNT * FPS / event_rate)), min_frame_count)
        messages = generate_packets(size, event_rate, window_count)
        print_table_row(format_size(size), rate, *measure_stream(size, backend, messages))


if __name__ == "__main__":
    main()
