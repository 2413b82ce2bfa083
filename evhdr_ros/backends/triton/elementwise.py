"""The functions of `network.elementwise` as Triton functions."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import triton
import triton.language as tl

from evhdr_ros.network import elementwise


# By default Triton's maximum and clamp discard a NaN, which would hide a corrupt state from the pipeline.
@triton.jit
def _relu(x):
    return tl.maximum(x, tl.zeros_like(x), tl.PropagateNan.ALL).to(x.dtype)


@triton.jit
def _clamp(x, low, high):
    return tl.minimum(tl.maximum(x, low, tl.PropagateNan.ALL), high, tl.PropagateNan.ALL)


@triton.jit
def _tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _abs(x):
    return tl.abs(x)


@triton.jit
def _rsqrt(x):
    return tl.rsqrt(x)


@cache
def convert_to_triton(function: Callable[..., Any] | None) -> Any:
    """Return `function` of `network.elementwise`, with Triton's functions in place of PyTorch's. None stays None."""
    if function is None:
        return None
    constants = {name: tl.constexpr(value) for name, value in vars(elementwise).items() if name.isupper()}
    functions = {"abs": _abs, "clamp": _clamp, "relu": _relu, "rsqrt": _rsqrt, "sigmoid": tl.sigmoid, "tanh": _tanh}
    namespace = {"__name__": __name__, "tl": tl, "Tensor": tl.tensor, **constants, **functions}
    return triton.jit(FunctionType(function.__code__, namespace))


apply_relu = convert_to_triton(elementwise.apply_relu)
clamp_voxel = convert_to_triton(elementwise.clamp_voxel)
combine_gates = convert_to_triton(elementwise.combine_gates)
compress_count = convert_to_triton(elementwise.compress_count)
correct_image = convert_to_triton(elementwise.correct_image)
decay_image_mean = convert_to_triton(elementwise.decay_image_mean)
lerp = convert_to_triton(elementwise.lerp)
limit_offset = convert_to_triton(elementwise.limit_offset)
update_lstm_cell = convert_to_triton(elementwise.update_lstm_cell)
