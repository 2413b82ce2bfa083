"""Options, timing and table output of the benchmarks.

Importing this module isolates DDS, configures the process as the node does, and makes the tests' helpers importable.
"""

import argparse
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from evhdr_ros.cli import console
from evhdr_ros.errors import EvhdrError
from evhdr_ros.events import Events
from evhdr_ros.process import keep_freed_memory, limit_openmp_spinning

Size = tuple[int, int]  # width and height

ROOT = Path(__file__).resolve().parents[1]
SENSOR_SIZES = ((346, 260), (640, 480), (1280, 720))
FPS = 30

sys.path[:0] = [str(ROOT / "test"), str(ROOT / "scripts")]
from dds_isolation import isolate_dds  # noqa: E402

isolate_dds()
limit_openmp_spinning()
keep_freed_memory()


def get_shared_path(name: str) -> Path:
    """Return the path of `name` in the reference data beside the checkout, or exit if it is absent."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        sys.exit(f"skipped: ../shared/{name} is absent")
    return path


def select_shared_memory_profile() -> None:
    """Give Fast DDS the launch file's profile, in this process and its children. Call it before ROS starts."""
    os.environ["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(ROOT / "config/fastdds.xml")


def generate_moving_events(size: Size, event_rate: float, window_count: int) -> Events:
    """Return `window_count` windows of 1/FPS s of a moving scene, at `event_rate` events per second."""
    from evhdr_ros.cli.stage_timing import generate_synthetic_windows  # loads Numba, which not every benchmark needs

    return Events.concatenate(list(islice(generate_synthetic_windows(*size, event_rate, FPS), window_count)))


def parse_size(text: str) -> Size:
    """Parse WIDTHxHEIGHT, as an argparse type."""
    try:
        size = console.parse_size(text)
    except EvhdrError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    assert size is not None
    return size


def format_size(size: Size) -> str:
    return "{}x{}".format(*size)


def add_sizes_option(parser: argparse.ArgumentParser, default: Sequence[Size] | None = SENSOR_SIZES) -> None:
    parser.add_argument("--sizes", type=parse_size, nargs="+", default=default, metavar="WxH", help="sensor sizes")


def add_rates_option(parser: argparse.ArgumentParser, default: Sequence[float] = (1, 10, 100)) -> None:
    parser.add_argument("--rates", type=float, nargs="+", default=default, help="millions of events per second")


def measure_median_seconds(function: Callable[[], object], duration_s: float, min_call_count: int = 3) -> float:
    """Call `function` repeatedly for `duration_s`, after one warm-up call, and return its median wall time."""
    function()
    durations_s: list[float] = []
    deadline = time.perf_counter() + duration_s
    while len(durations_s) < min_call_count or time.perf_counter() < deadline:
        start_time = time.perf_counter()
        function()
        durations_s.append(time.perf_counter() - start_time)
    return statistics.median(durations_s)


def sleep_until(monotonic_time: float) -> None:
    time.sleep(max(monotonic_time - time.monotonic(), 0))


def print_table_header(*columns: str) -> None:
    """Print the CPU's model name, and the header of a Markdown table."""
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"\n{match[1] if match else platform.machine()}\n")
    print_table_row(*columns)
    print_table_row(*["---"] * len(columns))


def print_table_row(*cells: object) -> None:
    """Print a row of a Markdown table. A float under 100 has three significant digits; a larger one has no decimals."""
    print("|", " | ".join(map(_format_cell, cells)), "|", flush=True)


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.3g}" if cell < 100 else f"{cell:.0f}"
    return str(cell)
