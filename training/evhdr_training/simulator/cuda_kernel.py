# mypy: disable-error-code="no-untyped-def"
"""Compiles the source of `rendering` and `sensor` with Triton, one pixel per thread and one warp per program."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from evhdr_training.simulator import random_numbers, rendering, sensor

WARP_SIZE = 32
SIZE_NAMES = "sequence_count layer_count height width substep_count first_window window_count seed".split()  # noqa: SIM905


@triton.jit
def _exp(value):
    return tl.exp(value)


@triton.jit
def _log(value):
    return tl.log(value)


@triton.jit
def _sqrt(value):
    return tl.sqrt(value)


@triton.jit
def _floor(value):
    return tl.floor(value)


@triton.jit
def _absolute(value):
    return tl.abs(value)


@triton.jit
def _minimum(first, second):
    return tl.minimum(first, second)


@triton.jit
def _maximum(first, second):
    return tl.maximum(first, second)


@triton.jit
def _select_where(condition, if_true, if_false):
    return tl.where(condition, if_true, if_false)


@triton.jit
def _is_any(condition):
    return tl.max(condition.to(tl.int32), 0) > 0


@triton.jit
def _to_float(value):
    return tl.cast(value, tl.float32)


@triton.jit
def _to_int64(value):
    return tl.cast(value, tl.int64)


@triton.jit
def _to_uint32(value):
    return tl.cast(value, tl.uint32)


@triton.jit
def _load_value(buffer, offset):
    return tl.load(buffer + offset)


@triton.jit
def _store_value(buffer, offset, value):
    tl.store(buffer + offset, value)


@triton.jit
def _log_events(event_log, pixel_index, time, signed_count):
    pass


def _compile_shared_source() -> Any:
    """Return `sensor.simulate_pixel` as a Triton function, with each name of `primitives` bound to `_name` above."""
    namespace: dict[str, Any] = {"__name__": __name__, "tl": tl, "Value": tl.tensor, "Buffer": tl.tensor}
    for module in (random_numbers, rendering, sensor):
        for name, value in vars(module).items():
            if name.isupper():
                namespace[name] = tl.constexpr(value)
            elif f"_{name}" in globals():
                namespace[name] = globals()[f"_{name}"]
            elif isinstance(value, FunctionType) and value.__module__ == module.__name__:
                namespace[name] = triton.jit(FunctionType(value.__code__, namespace))
            elif isinstance(value, type) and issubclass(value, tuple):
                namespace[name] = value
    return namespace["simulate_pixel"]


simulate_pixel = _compile_shared_source()


@triton.jit(do_not_specialize=SIZE_NAMES)  # one compilation serves every shape
def simulate_warp(
    textures, outlines, layers, poses, sensors, readouts, states, voxels, targets,
    sequence_count, layer_count, height, width, substep_count, first_window, window_count, seed,
    PIXELS: tl.constexpr,
):  # fmt: skip
    # Lanes beyond the sensor repeat its last pixel, and store the same values as the lane that owns it.
    pixel_index = tl.minimum(tl.program_id(0) * PIXELS + tl.arange(0, PIXELS), height * width - 1)
    inputs = (textures, outlines, layers, poses, sensors, readouts)
    outputs = (states, voxels, targets, targets)  # the last is a placeholder for the event log
    sizes = (sequence_count, layer_count, height, width, substep_count, first_window, window_count, seed)
    simulate_pixel(inputs, outputs, sizes, tl.program_id(1), pixel_index)


def launch_kernel(buffers: Sequence[Tensor], sizes: Sequence[int]) -> None:
    """Enqueue the simulation on the current stream. The arguments are in the order of `simulate_warp`."""
    sequence_count, _, height, width, *_ = sizes
    simulate_warp[triton.cdiv(height * width, WARP_SIZE), sequence_count](*buffers, *sizes, WARP_SIZE, num_warps=1)
