"""Selects a convolution's tile sizes: the largest that still give every multiprocessor enough programs."""

import math
from functools import cache
from typing import NamedTuple

import torch
from triton import cdiv, next_power_of_2, runtime

MAX_BLOCK_SIZE = 128  # the upper bound of `Tiling.channels` and `Tiling.depth`


class ConvShape(NamedTuple):
    batch: int
    height: int  # of the output, before any pixel shuffle
    width: int
    in_channels: tuple[int, ...]  # of each input
    out_channels: int
    kernel_size: int
    stride: int


class Tiling(NamedTuple):
    """The part of the output that one program computes, and its launch options."""

    rows: int
    pixels: int  # per row
    channels: int
    depth: int  # the inner dimension of one matrix product
    split_accumulators: bool  # one accumulator per kernel row, so that consecutive products are independent
    warps: int
    stages: int  # software pipeline depth: the number of products whose inputs are in shared memory or loading

    def get_grid(self, shape: ConvShape) -> tuple[int, int, int]:
        """Return the number of programs along the pixels, the output channels and the batch."""
        position_count = cdiv(shape.height, self.rows) * shape.width
        return cdiv(position_count, self.pixels), cdiv(shape.out_channels, self.channels), shape.batch

    def get_stage_bytes(self, shape: ConvShape) -> int:
        """Return the shared memory that one pipeline stage needs for its float16 inputs and weights."""
        input_rows = (self.rows - 1) * shape.stride + shape.kernel_size
        return 2 * self.depth * (input_rows * self.pixels + shape.kernel_size * self.channels)


class GpuProperties(NamedTuple):
    multiprocessor_count: int
    shared_memory_bytes: int  # the limit per program


DEFAULT_GPU_PROPERTIES = GpuProperties(24, 99 << 10)  # for Triton's interpreter, and for compiling without a GPU

# Each tiling with its minimum number of programs per multiprocessor, in order of preference. Tuned on a Hopper GPU.
POINTWISE_TILINGS = ((Tiling(2, 64, 64, 32, False, 4, 2), 1), (Tiling(1, 64, 32, 32, False, 4, 4), 0))
NARROW_TILINGS = (  # up to 32 output channels
    (Tiling(4, 64, 32, 32, False, 4, 3), 1.5),
    (Tiling(2, 64, 32, 32, False, 4, 3), 0.7),
    (Tiling(1, 64, 32, 32, True, 4, 4), 0.3),
    (Tiling(1, 64, 16, 32, True, 4, 4), 0),
)
WIDE_TILINGS = (
    (Tiling(4, 64, 64, 32, False, 4, 3), 1),
    (Tiling(1, 128, 128, 32, False, 8, 3), 0.8),
    (Tiling(2, 64, 64, 32, False, 4, 3), 1),
    (Tiling(1, 64, 64, 32, True, 4, 4), 0.5),
    (Tiling(1, 64, 32, 32, True, 4, 4), 0.5),
    (Tiling(1, 64, 16, 64, True, 4, 4), 0.3),
    (Tiling(1, 16, 16, 64, True, 2, 6), 0),
)


def select_tiling(shape: ConvShape, gpu: GpuProperties) -> Tiling:
    """Return the first tiling that yields enough programs, with as many stages as fit in shared memory."""
    spatial_tilings = NARROW_TILINGS if shape.out_channels <= 32 else WIDE_TILINGS
    for tiling, min_programs in POINTWISE_TILINGS if shape.kernel_size == 1 else spatial_tilings:
        tiling = tiling._replace(channels=min(tiling.channels, next_power_of_2(shape.out_channels)))
        if math.prod(tiling.get_grid(shape)) >= min_programs * gpu.multiprocessor_count:
            break
    stages = tiling.stages
    if tiling.rows == 4 and shape.kernel_size * sum(shape.in_channels) < 6 * tiling.depth:
        stages -= 1  # in a short loop, higher occupancy hides more latency than a deeper pipeline
    return tiling._replace(stages=min(stages, gpu.shared_memory_bytes // tiling.get_stage_bytes(shape)))


@cache
def get_gpu_properties(device: torch.device) -> GpuProperties:
    if device.type != "cuda":
        return DEFAULT_GPU_PROPERTIES
    properties = runtime.driver.active.utils.get_device_properties(device.index)
    return GpuProperties(properties["multiprocessor_count"], properties["max_shared_mem"])
