"""Kernel launches, and the helpers that all kernels share."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

# With programmatic dependent launch (PDL), a kernel starts and loads its weights before the previous kernel ends.
MIN_PDL_CAPABILITY = (9, 0)

Batch = tuple[Tensor, ...]  # each tensor has a batch size of 1

_is_compile_only = ContextVar("is_compile_only", default=False)


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Launch `kernel`, whose last parameter must be USE_PDL. Inside `precompile_kernels`, only compile it."""
    use_pdl = torch.cuda.is_available() and torch.cuda.get_device_capability() >= MIN_PDL_CAPABILITY
    kernel.run(*arguments, grid=grid, warmup=_is_compile_only.get(), USE_PDL=use_pdl, launch_pdl=use_pdl, **options)


def precompile_kernels(function: Callable[[], object]) -> None:
    """Compile, on all cores, the kernels that `function` would launch."""
    context = copy_context()
    context.run(_is_compile_only.set, True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, triton.AsyncCompileMode(pool):
        context.run(function)


def allocate_channels_last(template: Tensor, batch: int, channels: int, height: int, width: int) -> Tensor:
    """Return an uninitialized channels-last tensor with the dtype and device of `template`."""
    return template.new_empty(batch, height, width, channels).permute(0, 3, 1, 2)


@triton.jit
def wait_for_inputs(USE_PDL: tl.constexpr):
    """Wait for the previous kernel. Call this before accessing any tensor other than the weights."""
    if USE_PDL:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def select_pointer(pointers, index):
    """Return `pointers[index]` for a run-time `index`, so that a batch needs no copy into one tensor."""
    pointer = pointers[0]
    for candidate in tl.static_range(1, len(pointers)):
        pointer = tl.where(index == candidate, pointers[candidate], pointer)
    return pointer
