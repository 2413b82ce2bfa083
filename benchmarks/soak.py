"""Loops the mug bag into the real node with packet loss, corruption and bursts. Exits with 1 if a limit is exceeded."""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import psutil
import rclpy
from sensor_msgs.msg import Image

from common import FPS, get_shared_path, print_table_header, print_table_row, select_shared_memory_profile, sleep_until
from evhdr_ros.events import SECOND
from evhdr_ros.messages.event_messages import EventArray, parse_message, serialize_message
from evhdr_ros.messages.image_messages import parse_image
from evhdr_ros.recordings import open_recording
from evhdr_ros.recordings.readers.bag import BagRecording
from node_harness import NodeHarness

LOSS_PROBABILITY = 0.01
CORRUPTION_PROBABILITY = 0.01
HEADER_BYTES = 60
OVERWRITTEN_BYTES = 64
BURST_LOOP_INTERVAL = 7  # in every seventh loop, the packets at BURST_INDICES repeat each event BURST_FACTOR times
BURST_INDICES = range(60, 90)
BURST_FACTOR = 10
MAX_MEMORY_VARIATION = 0.05
MAX_LATENCY_WINDOWS = 3  # or network steps, if those are longer
COUNTER_KEYS = (
    "restarts",
    "bad_packets",
    "outside_events",
    "outlier_events",
    "merged_windows",
    "dropped_packets",
    "network_faults",
)


@dataclass
class SoakResult:
    latencies_s: list[float] = field(default_factory=list)  # from sending a frame's last event to receiving the frame
    invalid_frame_count: int = 0  # with a pixel that is not finite and positive
    private_megabytes: list[float] = field(default_factory=list)  # after each loop
    step_s: float = 0.0
    counters: dict[str, float] = field(default_factory=dict)
    exit_status: int = 0


def corrupt_message(rng: np.random.Generator, data: bytes) -> bytes:
    """Truncate or overwrite `data` at a random offset, which lies in the header half of the time."""
    offset = int(rng.integers(4, HEADER_BYTES if rng.random() < 0.5 else len(data)))
    if rng.random() < 0.3:
        return data[:offset]
    return data[:offset] + rng.bytes(OVERWRITTEN_BYTES) + data[offset + OVERWRITTEN_BYTES :]


def serialize_burst(array: EventArray) -> bytes:
    indices = np.repeat(np.arange(len(array.events)), BURST_FACTOR)
    return serialize_message(array._replace(events=array.events[indices]))


def load_mug_arrays() -> tuple[str, list[EventArray]]:
    """Return the mug bag's message type and messages."""
    with open_recording(get_shared_path("recordings/mug_dvs_msgs")) as bag:
        assert isinstance(bag, BagRecording)
        messages = [parse_message(bytes(message.data), bag.message_type) for message in bag.read_messages()]
        return bag.message_type, [message for message in messages if isinstance(message, EventArray)]


def run_soak(message_type: str, arrays: Sequence[EventArray], duration_s: float) -> SoakResult:
    messages = [serialize_message(array) for array in arrays]
    bursts = {index: serialize_burst(arrays[index]) for index in BURST_INDICES}
    end_times_ns = np.array([array.events.t[-1] for array in arrays])
    period_s = float(np.diff(end_times_ns).mean()) / SECOND
    send_times = np.full(len(messages), np.nan)
    rng = np.random.default_rng(0)
    result = SoakResult()

    def receive_image(data: bytes) -> None:
        stamp_ns, radiance = parse_image(data)
        index = min(int(np.searchsorted(end_times_ns, stamp_ns)), len(messages) - 1)
        result.latencies_s.append(time.monotonic() - send_times[index])
        result.invalid_frame_count += not (np.isfinite(radiance).all() and radiance.min() > 0)

    with NodeHarness(width=arrays[0].width, height=arrays[0].height) as harness:
        harness.node.create_subscription(Image, "evhdr/image_hdr", receive_image, 1000, raw=True)
        publisher = harness.create_publisher(message_type=message_type)
        process = psutil.Process(harness.process.pid)
        start_time = time.monotonic()
        for loop_index in range(max(round(duration_s / period_s / len(messages)), 1)):
            has_bursts = loop_index % BURST_LOOP_INTERVAL == 0
            for index, message in enumerate(messages):
                data = bursts.get(index, message) if has_bursts else message
                sleep_until(start_time + (loop_index * len(messages) + index) * period_s)
                send_times[index] = time.monotonic()
                sample = rng.random()
                if sample > LOSS_PROBABILITY:
                    publisher.publish(corrupt_message(rng, data) if sample > 1 - CORRUPTION_PROBABILITY else data)
            memory = process.memory_info()
            result.private_megabytes.append((memory.rss - memory.shared) / 1e6)  # the kernel evicts shared pages
        final_report = harness.wait_until_stale()
        result.exit_status = harness.interrupt_node()
    result.counters = {key: final_report[key] for key in COUNTER_KEYS}
    result.step_s = float(np.mean([report["step_ms"] for report in harness.reports if report["frame_rate"]])) / 1000
    return result


def report_result(result: SoakResult) -> bool:
    """Print `result`, and return whether it is within every limit. The first tenth of the run is a warm-up."""
    megabytes = result.private_megabytes[len(result.private_megabytes) // 10 :]
    memory_variation = max(megabytes) / min(megabytes) - 1
    sixth_count = max(len(megabytes) // 6, 1)
    median_s, p99_s = np.nanpercentile(result.latencies_s, [50, 99])
    max_latency_s = MAX_LATENCY_WINDOWS * max(1 / FPS, result.step_s)
    print_table_header("quantity", "measured", "limit")
    print_table_row("frames", len(result.latencies_s), "")
    print_table_row("frames with an invalid pixel", result.invalid_frame_count, 0)
    print_table_row("exit status", result.exit_status, 0)
    print_table_row("latency, median ms", 1000 * median_s, "")
    print_table_row("latency, p99 ms", 1000 * p99_s, 1000 * max_latency_s)
    print_table_row("private MB, minimum", f"{min(megabytes):.1f}", "")
    print_table_row("private MB, maximum", f"{max(megabytes):.1f}", "")
    print_table_row("private MB, median of the first sixth", f"{np.median(megabytes[:sixth_count]):.1f}", "")
    print_table_row("private MB, median of the last sixth", f"{np.median(megabytes[-sixth_count:]):.1f}", "")
    print_table_row("private memory variation", f"{memory_variation:.1%}", f"{MAX_MEMORY_VARIATION:.0%}")
    for key, count in result.counters.items():
        print_table_row(key, round(count), "")
    has_failed = result.invalid_frame_count or result.exit_status
    return not has_failed and memory_variation < MAX_MEMORY_VARIATION and p99_s < max_latency_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="duration of the run")
    arguments = parser.parse_args()

    select_shared_memory_profile()
    rclpy.init()
    message_type, arrays = load_mug_arrays()
    return 0 if report_result(run_soak(message_type, arrays, 60 * arguments.minutes)) else 1


if __name__ == "__main__":
    sys.exit(main())
