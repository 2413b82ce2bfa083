"""The operations that `rendering` and `sensor` are written in, for one pixel at a time under Numba.

`cuda_kernel` replaces each with a Triton function on the 32 pixels of a warp, and compiles the same source. That source
must therefore use only these functions and arithmetic, branch on per-pixel values only through `is_any`, and have no
`break`, `continue` or early `return`.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from evhdr_ros.jit.decorators import inlined

Value: TypeAlias = Any  # a scalar under Numba; a scalar or one value per pixel under Triton
Buffer: TypeAlias = Any  # a flat float32 array under Numba; a pointer under Triton

exp, log, sqrt, floor, absolute, minimum, maximum = math.exp, math.log, math.sqrt, np.floor, abs, min, max


@inlined
def select_where(condition: Value, if_true: Value, if_false: Value) -> Value:
    return if_true if condition else if_false


@inlined
def is_any(condition: Value) -> Value:
    return condition


@inlined
def to_float(value: Value) -> Value:
    return np.float64(value)


@inlined
def to_int64(value: Value) -> Value:
    return np.int64(value)


@inlined
def to_uint32(value: Value) -> Value:
    return np.int64(value) & 0xFFFFFFFF


@inlined
def load_value(buffer: Buffer, offset: Value) -> Value:
    return np.float64(buffer[np.uint64(offset)])


@inlined
def store_value(buffer: Buffer, offset: Value, value: Value) -> None:
    buffer[np.uint64(offset)] = value


@inlined
def log_events(event_log: Buffer, pixel_index: Value, time: Value, signed_count: Value) -> None:
    """Append a float64 (pixel index, time, signed count) row. Only the CPU kernel logs events.

    Element 0 counts the rows, including those beyond the capacity, which are discarded.
    """
    if signed_count != 0:
        offset = 1 + 3 * int(event_log[0])
        event_log[0] += 1
        if offset + 3 <= len(event_log):
            event_log[offset], event_log[offset + 1], event_log[offset + 2] = pixel_index, time, signed_count
