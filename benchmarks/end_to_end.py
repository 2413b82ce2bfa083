"""Times the pipeline on synthetic EVT3 streams: by stage, through `evhdr reconstruct`, and through the Python API."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path

from common import (
    Size,
    add_rates_option,
    add_sizes_option,
    format_size,
    generate_moving_events,
    measure_median_seconds,
    print_table_header,
    print_table_row,
)
from evhdr_ros.cli.stage_timing import time_stages
from evhdr_ros.events import Events
from evhdr_ros.pipeline import Pipeline, Settings
from formats import write_raw_evt3

FILE_EVENT_RATE = 1e6  # per second
FRAME_COUNTS = {(346, 260): 600, (640, 480): 150, (1280, 720): 60}  # about equal running times
DEFAULT_FRAME_COUNT = 60


def run_evhdr(*arguments: str | Path) -> None:
    subprocess.run(["evhdr", *arguments], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def time_command(size: Size, events: Events) -> float:
    """Return the wall seconds of `evhdr reconstruct` from RAW to HDF5, including its start-up."""
    with tempfile.TemporaryDirectory() as directory:
        input_path = write_raw_evt3(Path(directory, "events.raw"), events, size)
        start_time = time.perf_counter()
        run_evhdr("reconstruct", input_path, "-o", input_path.with_suffix(".h5"))
        return time.perf_counter() - start_time


def time_python_api(size: Size, events: Events) -> float:
    """Return the wall seconds that a prepared `Pipeline` takes for both images of every frame."""
    pipeline = Pipeline(*size)
    start_time = time.perf_counter()
    for frame in pipeline.run([events]):
        _ = frame.radiance, frame.image
    return time.perf_counter() - start_time


def print_stage_table(sizes: Sequence[Size], rates: Sequence[float], duration_s: float) -> None:
    stage_names = "decoding and windowing, ms", "voxelization", "filters", "network", "both images"
    print_table_header("sensor", "M events/s", *stage_names, "frames/s")
    for size, rate in product(sizes, rates):
        _, stage_ms = time_stages(*size, rate * 1e6, Settings(), duration_s)
        durations_ms = (
            stage_ms["decode"] + stage_ms["cut"],
            stage_ms["voxelise"],
            stage_ms["filters and exposure"],
            stage_ms["network"],
            stage_ms["radiance and image"],
        )
        print_table_row(format_size(size), rate, *durations_ms, 1000 / sum(durations_ms))


def print_file_table(sizes: Sequence[Size], requested_frame_count: int | None) -> None:
    print_table_header("sensor", "frames", "`evhdr reconstruct`, ms per frame", "Python API, ms per frame")
    for size in sizes:
        frame_count = requested_frame_count or FRAME_COUNTS.get(size, DEFAULT_FRAME_COUNT)
        events = generate_moving_events(size, FILE_EVENT_RATE, frame_count)
        durations_s = time_command(size, events), time_python_api(size, events)
        print_table_row(format_size(size), frame_count, *(1000 * seconds / frame_count for seconds in durations_s))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sizes_option(parser)
    add_rates_option(parser)
    parser.add_argument("--seconds", type=float, default=1, help="duration of each row of the stage table")
    parser.add_argument("--frames", type=int, help="length of each file; by default 60 to 600, by sensor size")
    arguments = parser.parse_args()

    print_stage_table(arguments.sizes, arguments.rates, arguments.seconds)
    print_file_table(arguments.sizes, arguments.frames)
    print(f"\nevhdr --help: {measure_median_seconds(partial(run_evhdr, '--help'), arguments.seconds):.2f} s")


if __name__ == "__main__":
    main()
