"""Process-wide settings. Each test runs in its own interpreter."""

import sys

import pytest

from support import run_command

MEASURE_BURST = """
import concurrent.futures, psutil
from evhdr_ros import process

process.TRIM_DELAY_SECONDS = 0
trimmer, executor = process.HeapTrimmer(), concurrent.futures.ThreadPoolExecutor(1)

def measure_rss(window_bytes):
    trimmer.observe_window(window_bytes)
    executor.submit(lambda: len([bytes([1]) * 100_000 for _ in range(window_bytes // 100_000)])).result()
    return psutil.Process().memory_info().rss

initial_rss = measure_rss(1 << 20)
print(*(round((measure_rss(megabytes << 20) - initial_rss) / 1e8) for megabytes in (200, 2, 1, 1)))
"""
RUN_WITHOUT_GLIBC = """
import ctypes, platform
ctypes.CDLL, platform.libc_ver = None, lambda: ("", "")
from evhdr_ros import process

process.TRIM_DELAY_SECONDS = -1
trimmer = process.HeapTrimmer()
trimmer.observe_window(1 << 30)
trimmer.observe_window(0)
print("finished")
"""
INTERRUPT_TEMPLATE = """
import contextlib, ctypes, signal, time, weakref
from evhdr_ros import process

def send_signal(*_):
    signal.raise_signal(signal.{signal_name})

process.raise_interrupts()
try:
    {statement}
    print(process.collect_interrupts() if {is_caught} else time.sleep(20))
except KeyboardInterrupt:
    print("interrupted")
"""


def test_burst_memory_is_retained_under_load_and_released_afterwards():
    assert run_command(sys.executable, "-c", MEASURE_BURST).stdout.split() == ["2", "2", "0", "0"]


def test_allocator_tuning_is_skipped_without_glibc():
    assert run_command(sys.executable, "-c", RUN_WITHOUT_GLIBC).stdout == "finished\n"


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize(
    "statement",
    [
        pytest.param("ctypes.CFUNCTYPE(None)(send_signal)()", id="ctypes callback"),
        pytest.param("weakref.finalize(set(), send_signal)", id="finalizer"),
        pytest.param(
            "exec('try: send_signal()\\nexcept: pass', globals() | {'__name__': 'llvmlite.binding.ffi'})",
            id="llvmlite",
        ),
    ],
)
def test_interrupt_survives_code_that_discards_exceptions(signal_name, statement):
    program = INTERRUPT_TEMPLATE.format(signal_name=signal_name, statement=statement, is_caught=False)
    result = run_command(sys.executable, "-c", program)
    assert (result.stdout, result.stderr) == ("interrupted\n", "")


def test_interrupt_that_a_library_caught_is_collected():
    statement = "with contextlib.suppress(BaseException): send_signal()"
    program = INTERRUPT_TEMPLATE.format(signal_name="SIGTERM", statement=statement, is_caught=True)
    assert run_command(sys.executable, "-c", program).stdout == "[15]\n"
