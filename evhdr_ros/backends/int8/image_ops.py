"""The operations at full resolution, where a vector's lanes are adjacent pixels.

Each function writes row `y` of the operation's output. `image_mean` is the mean of the image before the step.
"""

from typing import Any

import numpy as np

from evhdr_ros.backends.int8 import vector_math
from evhdr_ros.backends.int8.codegen import FLOAT32_SIZE
from evhdr_ros.backends.int8.convolution import TILE_CHANNELS
from evhdr_ros.backends.int8.plan import IMAGE_TENSOR, NO_TENSOR, UPDATE_MASK_TENSOR, VOXELS_TENSOR
from evhdr_ros.backends.int8.tensor_access import (
    TensorRow,
    create_gather,
    get_row,
    load_scalar,
    quantize_vector,
    read_vector,
    store_uint8_vectors,
    write_vector,
)
from evhdr_ros.backends.int8.vectors import LANE_COUNT, SymbolicVector, create_vector_function
from evhdr_ros.events import BINS, TILE
from evhdr_ros.jit import inlined


def _emit_count_summary(*bins: Any) -> tuple[Any, ...]:
    """Return the signed sum of the time bins, their absolute sum, and that limited to 1."""
    activity: Any = sum(counts.apply_intrinsic("fabs") for counts in bins)
    return sum(bins), activity, activity.clamp_max(1)


def _emit_tile_interpolation(*tile_values: SymbolicVector) -> Any:
    """Interpolate linearly between the centers of four adjacent tiles, at the pixels of the middle two."""
    positions = (np.arange(LANE_COUNT) + 0.5) / TILE + 0.5  # in tiles, from the first tile's center
    weights = (np.maximum(1 - abs(positions - tile_index), 0).tolist() for tile_index in range(len(tile_values)))
    return sum(value * weight for value, weight in zip(tile_values, weights, strict=True))


_summarize_counts = create_vector_function(_emit_count_summary, result_count=3)
_interpolate_tiles = create_vector_function(_emit_tile_interpolation)
_normalize_pixels = create_vector_function(lambda image, mean, total: (image - mean + total) / vector_math.IMAGE_SCALE)
_gather_time_bin = create_gather(range(0, BINS * LANE_COUNT, BINS))
_gather_pixel_shuffled = create_gather(lane // 2 * TILE_CHANNELS + lane % 2 for lane in range(LANE_COUNT))


@inlined
def encode_counts(operation: Any, tensors: Any, y: int) -> None:
    """Write the extractor's eight input channels from the voxel grid, and the signed event count to operand 0."""
    output = tensors[operation.output]
    output_row, total_row = get_row(output, y), get_row(tensors[operation.operands[0]], y)
    voxel_row_address = get_row(tensors[VOXELS_TENSOR], y).address
    for x in range(0, output.column_count, LANE_COUNT):
        address = voxel_row_address + FLOAT32_SIZE * BINS * x
        bin0 = _load_time_bin(address, 0)
        bin1 = _load_time_bin(address, 1)
        bin2 = _load_time_bin(address, 2)
        bin3 = _load_time_bin(address, 3)
        bin4 = _load_time_bin(address, 4)
        total, activity, occupancy = _summarize_counts(bin0, bin1, bin2, bin3, bin4)
        write_vector(total_row, x, 0, total)
        channels = (
            _quantize_counts(output_row, 0, bin0),
            _quantize_counts(output_row, 1, bin1),
            _quantize_counts(output_row, 2, bin2),
            _quantize_counts(output_row, 3, bin3),
            _quantize_counts(output_row, 4, bin4),
            _quantize_counts(output_row, 5, total),
            _quantize_counts(output_row, 6, activity),
            _quantize_counts(output_row, 7, occupancy),
        )
        store_uint8_vectors(output_row.address + x * output_row.channel_count, channels)


@inlined
def _load_time_bin(address: int, bin_index: int) -> Any:
    return vector_math.clamp_voxel(_gather_time_bin(address + FLOAT32_SIZE * bin_index))


@inlined
def _quantize_counts(row: TensorRow, channel: int, counts: Any) -> Any:
    compressed = vector_math.compress_count(counts)
    return quantize_vector(row, compressed, load_scalar(row.inverse_scales + FLOAT32_SIZE * channel))


@inlined
def normalize_image(operation: Any, tensors: Any, y: int, image_mean: np.float32) -> None:
    """Write `(image - image_mean + total) / IMAGE_SCALE`. The signed event count `total`, operand 0, is optional."""
    output = tensors[operation.output]
    has_total = operation.operands[0] != NO_TENSOR
    output_row, image_row = get_row(output, y), get_row(tensors[IMAGE_TENSOR], y)
    total_row = get_row(tensors[operation.operands[0]], y)
    for x in range(0, output.column_count, LANE_COUNT):
        image = read_vector(image_row, x, 0)
        total = read_vector(total_row, x, 0) if has_total else vector_math.broadcast_scalar(0)
        write_vector(output_row, x, 0, _normalize_pixels(image, image_mean, total))


@inlined
def correct_image(operation: Any, tensors: Any, y: int, sums_address: int, image_mean: np.float32) -> None:
    """Write rows `2 * y` and `2 * y + 1` of the corrected image. Operand 0 is the signed event count.

    The sums are the head's output before its pixel shuffle: each pixel holds 2x2 estimates, 2x2 gates and 2x2 gains.
    """
    output = tensors[operation.output]
    block_size = 4 * FLOAT32_SIZE
    for subrow in range(2):
        image_y = 2 * y + subrow
        output_row, image_row = get_row(output, image_y), get_row(tensors[IMAGE_TENSOR], image_y)
        total_row = get_row(tensors[operation.operands[0]], image_y)
        for x in range(0, output.column_count, LANE_COUNT):
            address = sums_address + FLOAT32_SIZE * (x // 2 * TILE_CHANNELS + 2 * subrow)
            estimate = _gather_pixel_shuffled(address)
            gate = _gather_pixel_shuffled(address + block_size)
            gain = _gather_pixel_shuffled(address + 2 * block_size)
            image, total = read_vector(image_row, x, 0), read_vector(total_row, x, 0)
            write_vector(output_row, x, 0, vector_math.correct_image(image, image_mean, total, estimate, gate, gain))


@inlined
def blend_image(operation: Any, tensors: Any, y: int, image_mean: np.float32, max_update: np.float32) -> None:
    """Interpolate the image in place toward operand 0, weighted by the bilinearly upsampled update mask.

    `max_update` is the maximum of the update mask.
    """
    image, update_mask = tensors[IMAGE_TENSOR], tensors[UPDATE_MASK_TENSOR]
    image_row, proposed_row = get_row(image, y), get_row(tensors[operation.operands[0]], y)
    mask_y = max((y + 0.5) / TILE - 0.5, 0.0)
    upper_address = get_row(update_mask, int(mask_y)).address
    lower_address = get_row(update_mask, min(int(mask_y) + 1, update_mask.row_count - 1)).address
    for x in range(0, image.column_count, LANE_COUNT):
        tile_index, last_tile_index = x // TILE, update_mask.column_count - 1
        upper_weights = _upsample_mask_row(upper_address, tile_index, last_tile_index)
        lower_weights = _upsample_mask_row(lower_address, tile_index, last_tile_index)
        weights = vector_math.lerp(upper_weights, lower_weights, mask_y - int(mask_y))
        previous = vector_math.decay_image_mean(read_vector(image_row, x, 0), image_mean, max_update)
        write_vector(image_row, x, 0, vector_math.lerp(previous, read_vector(proposed_row, x, 0), weights))


@inlined
def _upsample_mask_row(row_address: int, tile_index: int, last_tile_index: int) -> Any:
    """Return the mask at the pixels of tiles `tile_index` and `tile_index + 1`. The row's edge values repeat."""
    return _interpolate_tiles(
        load_scalar(row_address + FLOAT32_SIZE * max(tile_index - 1, 0)),
        load_scalar(row_address + FLOAT32_SIZE * tile_index),
        load_scalar(row_address + FLOAT32_SIZE * (tile_index + 1)),
        load_scalar(row_address + FLOAT32_SIZE * min(tile_index + 2, last_tile_index)),
    )
