"""Measures each format's read rate in CPU time, and whether peak memory grows with a recording's length."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import print_table_header, print_table_row
from evhdr_ros.recordings import open_recording
from formats import WRITERS
from support import create_random_events

SENSOR_SIZE = 640, 480
EVENT_RATE = 4_000_000  # per second
MIN_DURATION_S = 0.5  # a shorter recording in integer microseconds has an ambiguous time unit
LENGTH_FACTOR = 10
# ru_maxrss would include the parent's memory from before exec; VmHWM does not.
PEAK_MEMORY_PROGRAM = """import re, sys
from evhdr_ros.recordings import open_recording
with open_recording(sys.argv[1]) as recording:
    assert recording.size and sum(map(len, recording.events()))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""


def measure_event_rate(path: Path, repeat_count: int) -> float:
    """Return the median events per CPU second of opening and reading `path`, after one warm-up pass."""
    rates = []
    for _ in range(repeat_count + 1):
        start_s = time.process_time()
        with open_recording(path) as recording:
            event_count = sum(map(len, recording.events()))
        rates.append(event_count / (time.process_time() - start_s))
    return statistics.median(rates[1:])


def measure_peak_megabytes(path: Path) -> float:
    """Return the peak resident memory of a process that reads the size and the events of `path`."""
    result = subprocess.run([sys.executable, "-c", PEAK_MEMORY_PROGRAM, path], capture_output=True, check=True)
    return int(result.stdout) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=f"by default all of: {', '.join(WRITERS)}")
    parser.add_argument("--events", type=int, default=2_000_000, help="the length of each recording")
    parser.add_argument("--repeats", type=int, default=5, help="timed passes over each recording")
    parser.add_argument("--memory", action="store_true", help=f"also compare with {LENGTH_FACTOR} times the length")
    arguments = parser.parse_args()
    if unknown_formats := set(arguments.formats) - WRITERS.keys():
        parser.error(f"unknown formats: {', '.join(sorted(unknown_formats))}")

    counts = [arguments.events, LENGTH_FACTOR * arguments.events][: 1 + arguments.memory]
    recordings = [
        create_random_events(count, *SENSOR_SIZE, seconds=max(count / EVENT_RATE, MIN_DURATION_S)) for count in counts
    ]
    memory_columns = [f"peak MB, {count / 1e6:g} M events" for count in counts if arguments.memory]
    print_table_header("format", "M events/s", *memory_columns)
    for name in arguments.formats or WRITERS:
        with tempfile.TemporaryDirectory() as directory:
            paths = [
                WRITERS[name](Path(directory, f"{len(events)}_{name}"), events, SENSOR_SIZE) for events in recordings
            ]
            event_rate = measure_event_rate(paths[0], arguments.repeats)
            peak_megabytes = [measure_peak_megabytes(path) for path in paths if arguments.memory]
            print_table_row(name, event_rate / 1e6, *peak_megabytes)


if __name__ == "__main__":
    main()
