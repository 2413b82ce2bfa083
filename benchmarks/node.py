"""Measures the real node over DDS: its latency, its start-up time and memory, and the event rate that it receives."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import psutil
import rclpy
from rclpy.publisher import Publisher
from sensor_msgs.msg import Image

from common import (
    FPS,
    SENSOR_SIZES,
    Size,
    add_rates_option,
    add_sizes_option,
    format_size,
    generate_moving_events,
    get_shared_path,
    print_table_header,
    print_table_row,
    select_shared_memory_profile,
    sleep_until,
)
from evhdr_ros.events import MILLISECOND, SECOND
from evhdr_ros.messages.cdr import read_stamp
from evhdr_ros.messages.event_messages import EventArray, serialize_message
from evhdr_ros.pipeline import Pipeline, Settings
from live import CYCLE_WINDOW_COUNT, PACKET_DURATION_NS, generate_packets
from node_harness import NodeHarness
from support import ARRAY, HOST_OFFSET_NS, shift_events

TABLES = ("latency", "fixed-delay", "startup", "throughput")
CPU_SENSOR_SIZES = ((128, 96), (240, 180), (346, 260))  # those that two cores run in real time
MUG_SIZE = 240, 180
MUG_FRAME_COUNT = 45
MIN_STREAMING_FPS = 20  # a diagnostics report below this covers the start or the end of a stream
THROUGHPUT_SIZE = 128, 96
ARRAY_DURATION_NS = 10 * MILLISECOND
ARRAY_LOOP_WINDOW_COUNT = 90  # the throughput stream restarts after this, to bound the sender's memory


def publish_periodically(publisher: Publisher, messages: Sequence[bytes], period_ns: int) -> list[float]:
    """Publish one message every `period_ns`, and return the send times in seconds of `time.monotonic`."""
    start_time = time.monotonic()
    send_times = []
    for index, message in enumerate(messages):
        sleep_until(start_time + index * period_ns / SECOND)
        send_times.append(time.monotonic())
        publisher.publish(message)
    return send_times


def print_latency_row(size: Size, rate: float, frame_count: int, **harness_options: Any) -> None:
    """Print the latency by the node's diagnostics, and from sender to receiver, which includes DDS twice."""
    messages = generate_packets(size, rate * 1e6, frame_count)
    arrivals: list[tuple[int, float]] = []  # each frame's sensor time, and its receive time

    def receive_image(data: bytes) -> None:
        arrivals.append((read_stamp(data) - HOST_OFFSET_NS, time.monotonic()))

    with NodeHarness(width=size[0], height=size[1], **harness_options) as harness:
        harness.node.create_subscription(Image, "evhdr/image_hdr", receive_image, 10, raw=True)
        harness.node.create_subscription(Image, "evhdr/image", len, 10, raw=True)
        send_times = publish_periodically(harness.create_publisher(), messages, PACKET_DURATION_NS)
        harness.wait_until_stale()
    latencies_ms = []
    for sensor_time_ns, receive_time in arrivals:
        # A frame needs the packet that holds the first microsecond after its look-ahead window.
        packet_index = (sensor_time_ns + SECOND // FPS + 1000) // PACKET_DURATION_NS
        if packet_index < len(send_times):
            latencies_ms.append(1000 * (receive_time - send_times[packet_index]))
    reports = [report for report in harness.reports if report["frame_rate"] > MIN_STREAMING_FPS]
    if not reports:
        print_table_row(format_size(size), rate, f"under {MIN_STREAMING_FPS} frames/s")
        return
    step_ms, overhead_ms = (np.mean([report[key] for report in reports]) for key in ("step_ms", "overhead_ms"))
    node_cells = step_ms, overhead_ms, reports[-1]["overhead_p99_ms"]
    print_table_row(
        format_size(size), rate, *node_cells, *np.percentile(latencies_ms, [50, 99]), reports[-1]["backend"]
    )


def print_latency_table(sizes: Sequence[Size], rates: Sequence[float], frame_count: int, **options: Any) -> None:
    node_columns = "step, ms", "overhead, mean", "overhead, p99"
    print_table_header("sensor", "M events/s", *node_columns, "end to end, median", "end to end, p99", "backend")
    for size, rate in product(sizes, rates):
        print_latency_row(size, rate, frame_count, **options)


def print_startup_table() -> None:
    bag_path = get_shared_path("recordings/mug_dvs_msgs")
    start_time = time.monotonic()
    with NodeHarness() as harness:
        harness.wait_until(lambda: "ready" in harness.log_text)
        startup_s = time.monotonic() - start_time
        images = harness.collect_messages("image")
        harness.collect_messages("image_hdr")
        command = ["evhdr", "play", str(bag_path), "--to", f"{harness.namespace}/events"]
        subprocess.run(command, check=True, capture_output=True)
        harness.wait_until_stale()
        resident_megabytes = psutil.Process(harness.process.pid).memory_info().rss / 1e6
    print_table_header("start-up with warm caches, s", "resident MB", "frames of the mug bag in real time")
    print_table_row(startup_s, resident_megabytes, f"{len(images)} of {MUG_FRAME_COUNT}")


def generate_event_arrays(event_rate: float, window_count: int) -> tuple[list[bytes], int]:
    """Return serialized EventArray messages of ARRAY_DURATION_NS, and the number of their events."""
    cycle_events = generate_moving_events(THROUGHPUT_SIZE, event_rate, CYCLE_WINDOW_COUNT)
    cycle_duration_ns = CYCLE_WINDOW_COUNT * SECOND // FPS
    messages = []
    event_count = 0
    for start_ns in range(0, window_count * SECOND // FPS, ARRAY_DURATION_NS):
        phase_ns = start_ns % cycle_duration_ns
        start, stop = np.searchsorted(cycle_events.t, [phase_ns, phase_ns + ARRAY_DURATION_NS])
        events = shift_events(cycle_events[start:stop], SECOND + start_ns - phase_ns)
        messages.append(serialize_message(EventArray(int(events.t[-1]), "", *THROUGHPUT_SIZE, events)))
        event_count += len(events)
    return messages, event_count


def print_throughput_row(rate: float, frame_count: int) -> None:
    window_count = min(frame_count, ARRAY_LOOP_WINDOW_COUNT)
    loop_count = frame_count // window_count
    messages, event_count = generate_event_arrays(rate * 1e6, window_count)
    with NodeHarness(width=THROUGHPUT_SIZE[0], height=THROUGHPUT_SIZE[1]) as harness:
        harness.collect_messages("image")
        publish_periodically(harness.create_publisher(message_type=ARRAY), messages * loop_count, ARRAY_DURATION_NS)
        median_event_rate = np.median([report["event_rate"] for report in harness.reports[-10:]])
        received_fraction = harness.wait_until_stale()["events"] / (loop_count * event_count)
    print_table_row(rate, f"{received_fraction:.0%}", median_event_rate / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="by default all")
    add_sizes_option(parser, default=None)
    add_rates_option(parser, default=(1, 10))
    parser.add_argument("--frames", type=int, default=600, help="length of each latency stream")
    parser.add_argument("--array-rates", type=float, nargs="+", default=(30, 50, 70), help="throughput, in M events/s")
    parser.add_argument("--array-frames", type=int, default=360, help="length of each throughput stream")
    arguments = parser.parse_args()

    select_shared_memory_profile()
    rclpy.init()
    backend = Settings().open_backend()
    sizes = arguments.sizes or (SENSOR_SIZES if backend.on_gpu else CPU_SENSOR_SIZES)
    for size in {MUG_SIZE, THROUGHPUT_SIZE, *sizes}:
        Pipeline(*size, backend=backend)  # fills the kernel caches for the node
    if "latency" in arguments.tables:
        print_latency_table(sizes, arguments.rates, arguments.frames)
    if "fixed-delay" in arguments.tables:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        sizes = arguments.sizes or SENSOR_SIZES
        print_latency_table(sizes, arguments.rates[-1:], arguments.frames, module="fixed_delay_node", env=environment)
    if "startup" in arguments.tables:
        print_startup_table()
    if "throughput" in arguments.tables:
        print_table_header("EventArray, M events/s offered", "received", "M events/s received, median second")
        for rate in arguments.array_rates:
            print_throughput_row(rate, arguments.array_frames)


if __name__ == "__main__":
    main()
