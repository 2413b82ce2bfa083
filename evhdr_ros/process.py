"""Process-wide settings, for entry points only: the allocator, the garbage collector, signals and OpenMP."""

import ctypes
import gc
import os
import platform
import signal
import sys
import time
import traceback
from functools import cache
from types import FrameType

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
RETAINED_BYTES = 1 << 30  # above 64 MiB, a thread also retains the heaps that it has emptied
MAX_TOP_PAD_BYTES = 64 << 20
MMAP_THRESHOLD_BYTES = 32 << 20
BURST_WINDOW_BYTES = 2 << 20  # a larger window starts a burst
IDLE_WINDOW_BYTES = 1 << 20  # a larger window continues it
TRIM_DELAY_SECONDS = 0.2  # of small windows until a burst has ended, and again until its memory is released
INTERRUPT_SIGNALS = signal.SIGINT, signal.SIGTERM
INTERRUPT_RETRY_SECONDS = 0.01

_received_signals: list[int] = []


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL("libc.so.6") if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory(retained_bytes: int = RETAINED_BYTES) -> None:
    """Make glibc retain up to `retained_bytes` of freed memory. Does nothing with another C library.

    The page faults for a packet's buffers would cost several times as much as decoding it.
    """
    if glibc := _load_glibc():
        glibc.mallopt(M_TRIM_THRESHOLD, retained_bytes)
        glibc.mallopt(M_TOP_PAD, min(retained_bytes, MAX_TOP_PAD_BYTES))
        glibc.mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)


def exempt_from_collection() -> None:
    """Exclude all live objects from garbage collection, which would scan PyTorch and Numba while a frame waits."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()


class HeapTrimmer:
    """Retains freed memory, and returns it to the system after a burst or a backlog.

    It waits for a light load, because under a heavy one the page faults would cause the next backlog.
    """

    def __init__(self) -> None:
        self._has_burst_memory = False
        self._is_trimming = False
        self._last_change_time = 0.0
        keep_freed_memory()

    def observe_window(self, window_bytes: int) -> None:
        """Record the size of a processed window, and trim the heap if a burst has ended."""
        now = time.monotonic()
        if window_bytes > IDLE_WINDOW_BYTES:
            self._has_burst_memory |= window_bytes > BURST_WINDOW_BYTES
            self._last_change_time = now
            self._set_trimming(False)
        elif self._has_burst_memory and now - self._last_change_time > TRIM_DELAY_SECONDS:
            self._has_burst_memory = not self._is_trimming
            self._last_change_time = now
            self._set_trimming(self._has_burst_memory)
            if glibc := _load_glibc():
                glibc.malloc_trim(0)

    def _set_trimming(self, is_trimming: bool) -> None:
        """`malloc_trim` skips the top of each thread's heap, which is released when that thread next frees a block."""
        if is_trimming != self._is_trimming:
            self._is_trimming = is_trimming
            keep_freed_memory(0 if is_trimming else RETAINED_BYTES)


def raise_interrupts() -> None:
    """Raise `KeyboardInterrupt` for SIGINT and SIGTERM, also in a background job, which inherits SIG_IGN.

    Python discards an exception in a finalizer or a ctypes callback, and Numba's compiler runs many of both. A signal
    that arrives in one is delivered again.
    """
    previous_hook = sys.unraisablehook

    def handle_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.exc_type is KeyboardInterrupt and _received_signals:
            _schedule_signal(_received_signals[-1])
        else:
            previous_hook(unraisable)

    _received_signals.clear()
    sys.unraisablehook = handle_unraisable
    for signal_number in INTERRUPT_SIGNALS:
        signal.signal(signal_number, _raise_interrupt)


def collect_interrupts() -> list[int]:
    """Append the number of each SIGINT and SIGTERM to the returned list, and raise nothing.

    This suits a loop that must not be interrupted inside a library call. The list starts with the signals since
    `raise_interrupts`, so one whose exception a library caught still ends the loop.
    """
    signal_numbers = list(_received_signals)
    for signal_number in INTERRUPT_SIGNALS:
        signal.signal(signal_number, lambda received, _: signal_numbers.append(received))
    return signal_numbers


def _raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
    _received_signals.append(signal_number)
    module_names = (caller.f_globals.get("__name__", "") for caller, _ in traceback.walk_stack(frame))
    # An exception in llvmlite leaves a kernel half compiled, or becomes a ctypes.ArgumentError.
    if not any(name.startswith("llvmlite.binding") for name in module_names):
        raise KeyboardInterrupt
    _schedule_signal(signal_number)


def _schedule_signal(signal_number: int) -> None:
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal_number))
    signal.setitimer(signal.ITIMER_REAL, INTERRUPT_RETRY_SECONDS)


def limit_openmp_spinning() -> None:
    """Shorten OpenMP's busy wait. Call before PyTorch is imported.

    By default, idle threads spin for milliseconds. If another process occupies one core, the thread that they wait
    for cannot run, and a network step takes a hundred times longer.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
