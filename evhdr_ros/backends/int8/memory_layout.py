"""Computes the shapes, sizes and offsets of a plan's buffers for one image size. All sizes are in bytes."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.backends.int8.codegen import FLOAT32_SIZE
from evhdr_ros.backends.int8.convolution import TILE_PIXELS
from evhdr_ros.backends.int8.deformable_sampling import TABLE_ENTRY_SIZE
from evhdr_ros.backends.int8.plan import CACHE_LINE_SIZE, NO_TENSOR, Extent, Opcode, Plan, round_up

UNALLOCATED = -1


def set_tensor_shapes(tensors: NDArray, height: int, width: int) -> None:
    """Set `row_count`, `column_count` and `row_pitch` in the table `tensors`, for an image of `height` x `width`."""
    extent = tensors["extent"]
    map_height, map_width = height // tensors["stride"], width // tensors["stride"]
    tensors["row_count"] = np.select(
        [extent == Extent.COLUMN_PROFILE, extent == Extent.GLOBAL], [map_width, 1], default=map_height
    )
    tensors["column_count"] = np.where(extent == Extent.FEATURE_MAP, map_width, 1)
    tensors["row_pitch"] = (tensors["column_count"] + 2 * tensors["border"]) * compute_pixel_sizes(tensors)


def compute_pixel_sizes(tensors: NDArray) -> NDArray[np.int64]:
    """Return the size of one pixel of each tensor."""
    return tensors["channel_count"] * tensors["element_size"]


def compute_tensor_sizes(tensors: NDArray) -> NDArray[np.int64]:
    """Return each tensor's size with its border, as a multiple of CACHE_LINE_SIZE. The shapes must be set."""
    sizes = (tensors["row_count"] + 2 * tensors["border"]) * tensors["row_pitch"]
    return np.array([round_up(size, CACHE_LINE_SIZE) for size in sizes])


def allocate_tensors(plan: Plan, sizes: NDArray[np.int64]) -> tuple[NDArray[np.int64], int]:
    """Return each tensor's offset, and the total size.

    The persistent tensors come first, in index order. Any other reuses the memory of a tensor of the same size that is
    past its last use, if there is one.
    """
    persistent = np.flatnonzero(plan.tensors["persistent"])
    offsets = np.full(len(sizes), UNALLOCATED)
    offsets[persistent] = sizes[persistent].cumsum() - sizes[persistent]
    total_size = int(sizes[persistent].sum())

    temporaries_by_operation = [_get_used_tensors(plan, operation) - set(persistent) for operation in plan.operations]
    last_use = {tensor: index for index, temporaries in enumerate(temporaries_by_operation) for tensor in temporaries}
    free_offsets_by_size: dict[int, list[int]] = defaultdict(list)
    for operation_index, temporaries in enumerate(temporaries_by_operation):
        for tensor in temporaries:
            if offsets[tensor] != UNALLOCATED:
                continue
            if free_offsets := free_offsets_by_size[sizes[tensor]]:
                offsets[tensor] = free_offsets.pop()
            else:
                offsets[tensor] = total_size
                total_size += int(sizes[tensor])
        for tensor in temporaries:
            if last_use[tensor] == operation_index:
                free_offsets_by_size[sizes[tensor]].append(offsets[tensor])
    return offsets, total_size


def _get_used_tensors(plan: Plan, operation: np.void) -> set[int]:
    term_inputs = plan.terms["input"][operation["first_term"] : operation["end_term"]]
    return {operation["output"], *operation["operands"], *term_inputs} - {NO_TENSOR}


def compute_scratch_sizes(plan: Plan) -> tuple[int, int]:
    """Return the sizes of one thread's buffers for a row: its convolution sums, and its sampling table."""
    operations = plan.operations
    upsampling = operations["rows_per_job"] * operations["bank_count"]
    column_counts = plan.tensors["column_count"][operations["output"]] // upsampling
    sums_size = FLOAT32_SIZE * int(((column_counts + TILE_PIXELS) * operations["sum_channels"]).max())
    max_sampled_columns = int(column_counts[operations["opcode"] == Opcode.SAMPLE_DEFORMABLE].max(initial=0))
    return sums_size, TABLE_ENTRY_SIZE * max_sampled_columns


def compute_overread_size(plan: Plan) -> int:
    """Return an upper bound on how far the last tile of a row reads past the end of its input."""
    input_steps = plan.terms["stride"] * compute_pixel_sizes(plan.tensors)[plan.terms["input"]]
    return TILE_PIXELS * int(input_steps.max())
