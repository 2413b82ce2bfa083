"""The kernels between the convolutions. Each program covers BLOCK_PIXELS image pixels, which divides every image.

The image mean is a two-stage reduction. `partial_reduction_kernel` writes `partials`, of shape (PARTIAL_COUNT, 2):
for each block, its term of the mean and its maximum of the update mask. Each kernel that needs them reduces them.
"""

import triton
import triton.language as tl

from evhdr_ros import events
from evhdr_ros.backends.triton.elementwise import (
    clamp_voxel,
    compress_count,
    correct_image,
    decay_image_mean,
    lerp,
    update_lstm_cell,
)
from evhdr_ros.backends.triton.launcher import wait_for_inputs
from evhdr_ros.network import elementwise

BLOCK_PIXELS = tl.constexpr(512)
REDUCTION_BLOCK_PIXELS = tl.constexpr(4096)
BINS, TILE, IMAGE_SCALE = map(tl.constexpr, (events.BINS, events.TILE, elementwise.IMAGE_SCALE))


@triton.jit
def _get_block_indices(BLOCK_SIZE: tl.constexpr):
    return tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)


@triton.jit
def encode_counts_kernel(voxels, signed_counts, encoded_counts, USE_PDL: tl.constexpr):
    pixel, bins = _get_block_indices(BLOCK_PIXELS), ()
    signed_sum, absolute_sum = tl.zeros((BLOCK_PIXELS,), tl.float32), tl.zeros((BLOCK_PIXELS,), tl.float32)
    wait_for_inputs(USE_PDL)
    for bin_index in tl.static_range(BINS):
        voxel = clamp_voxel(tl.load(voxels + pixel * BINS + bin_index))
        bins += (voxel,)
        signed_sum += voxel
        absolute_sum += tl.abs(voxel)
    # `tl.join` interleaves, so this orders the 8 channels: 5 bins, signed sum, absolute sum, clamped absolute sum.
    even_channels = tl.join(tl.join(bins[0], bins[4]), tl.join(bins[2], absolute_sum))
    odd_channels = tl.join(tl.join(bins[1], signed_sum), tl.join(bins[3], tl.minimum(absolute_sum, 1.0)))
    tl.store(signed_counts + pixel, signed_sum)
    output_pointers = encoded_counts + _get_block_indices(8 * BLOCK_PIXELS)
    encoded = compress_count(tl.join(even_channels, odd_channels)).to(tl.float16)
    tl.store(output_pointers, tl.reshape(encoded, (8 * BLOCK_PIXELS,)))


@triton.jit
def partial_reduction_kernel(image, update_mask, partials, PIXEL_COUNT: tl.constexpr, USE_PDL: tl.constexpr):
    pixel = _get_block_indices(REDUCTION_BLOCK_PIXELS)
    tile = _get_block_indices(REDUCTION_BLOCK_PIXELS // (TILE * TILE))
    wait_for_inputs(USE_PDL)
    partial = partials + 2 * tl.program_id(0)
    tl.store(partial, tl.sum(tl.load(image + pixel, pixel < PIXEL_COUNT, 0.0)) / PIXEL_COUNT)
    if update_mask is not None:
        tl.store(partial + 1, tl.max(tl.load(update_mask + tile, tile < PIXEL_COUNT // (TILE * TILE), 0.0)))


@triton.jit
def _load_partials(column_start, PARTIAL_COUNT: tl.constexpr):
    index = tl.arange(0, triton.next_power_of_2(PARTIAL_COUNT))
    return tl.load(column_start + 2 * index, index < PARTIAL_COUNT, 0.0)


@triton.jit
def _store_unshuffled_pair(image, image_mean, signed_counts, output, WIDTH: tl.constexpr, FACTOR: tl.constexpr):
    AREA: tl.constexpr = FACTOR * FACTOR
    position, subpixel = _get_block_indices(BLOCK_PIXELS // AREA)[:, None], tl.arange(0, AREA)[None, :]
    top_left = position // (WIDTH // FACTOR) * (FACTOR * WIDTH) + position % (WIDTH // FACTOR) * FACTOR
    pixel = top_left + subpixel // FACTOR * WIDTH + subpixel % FACTOR
    centered = tl.load(image + pixel) - image_mean
    pair = tl.permute(tl.join(centered, centered + tl.load(signed_counts + pixel)), (0, 2, 1)) * (1 / IMAGE_SCALE)
    tl.store(output + _get_block_indices(2 * BLOCK_PIXELS), tl.reshape(pair.to(tl.float16), (2 * BLOCK_PIXELS,)))


@triton.jit
def image_pair_kernel(
    image, partials, signed_counts, pair4, pair2,
    WIDTH: tl.constexpr, PARTIAL_COUNT: tl.constexpr, USE_PDL: tl.constexpr,
):  # fmt: skip
    wait_for_inputs(USE_PDL)
    image_mean = tl.sum(_load_partials(partials, PARTIAL_COUNT))
    _store_unshuffled_pair(image, image_mean, signed_counts, pair4, WIDTH, 4)
    _store_unshuffled_pair(image, image_mean, signed_counts, pair2, WIDTH, 2)


@triton.jit
def lstm_cell_kernel(gates, cells, next_hidden, next_cells, CHANNELS: tl.constexpr, USE_PDL: tl.constexpr):
    tile, channel = _get_block_indices(BLOCK_PIXELS // (TILE * TILE))[:, None], tl.arange(0, CHANNELS)[None, :]
    offset, inputs = tile * CHANNELS + channel, ()
    wait_for_inputs(USE_PDL)
    for gate_index in tl.static_range(4):
        inputs += (tl.load(gates + (4 * tile + gate_index) * CHANNELS + channel).to(tl.float32),)
    hidden, cell = update_lstm_cell(inputs[0], inputs[1], inputs[2], inputs[3], tl.load(cells + offset))
    tl.store(next_hidden + offset, hidden)
    tl.store(next_cells + offset, cell)


@triton.jit
def correct_image_kernel(
    image, partials, signed_counts, head, output, PARTIAL_COUNT: tl.constexpr, USE_PDL: tl.constexpr
):
    pixel = _get_block_indices(BLOCK_PIXELS)
    wait_for_inputs(USE_PDL)
    previous, counts = tl.load(image + pixel), tl.load(signed_counts + pixel)
    head_values = tl.load(head + _get_block_indices(4 * BLOCK_PIXELS)).to(tl.float32)
    even_channels, odd_channels = tl.split(tl.reshape(head_values, (BLOCK_PIXELS, 2, 2)))
    estimate, gain = tl.split(even_channels)
    gate, _ = tl.split(odd_channels)
    output_pointers = output + pixel
    image_mean = tl.sum(_load_partials(partials, PARTIAL_COUNT))
    tl.store(output_pointers, correct_image(previous, image_mean, counts, estimate, gate, gain))


@triton.jit
def _get_adjacent_tiles(coordinate, TILE_COUNT: tl.constexpr):
    """Return the two tiles whose centers enclose a pixel `coordinate`, and the second one's interpolation weight."""
    position = tl.maximum((coordinate + 0.5) / TILE - 0.5, 0.0)
    first_tile = position.to(tl.int32)
    return first_tile, tl.minimum(first_tile + 1, TILE_COUNT - 1), position - first_tile


@triton.jit
def _blend_feature_map(
    previous, proposed, output, update_mask, TILE_COLUMNS: tl.constexpr, TILE_SIDE: tl.constexpr, CHANNELS: tl.constexpr
):
    """Blend a feature map that has TILE_SIDE x TILE_SIDE positions per value of `update_mask`."""
    WIDTH: tl.constexpr = TILE_COLUMNS * TILE_SIDE
    position = _get_block_indices(BLOCK_PIXELS * TILE_SIDE * TILE_SIDE // (TILE * TILE))[:, None]
    tile_row, tile_column = position // WIDTH // TILE_SIDE, position % WIDTH // TILE_SIDE
    offset = position * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    weight = tl.load(update_mask + tile_row * TILE_COLUMNS + tile_column)
    tl.store(
        output + offset,
        lerp(tl.load(previous + offset).to(tl.float32), tl.load(proposed + offset).to(tl.float32), weight),
    )


@triton.jit
def blend_state_kernel(
    previous, proposed, output, partials, update_mask,
    TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr, RESIDUAL_CHANNELS: tl.constexpr, LSTM_CHANNELS: tl.constexpr,
    PARTIAL_COUNT: tl.constexpr, USE_PDL: tl.constexpr,
):  # fmt: skip
    """Blend `RecurrentState` tuples. Grid axis 1 selects the image, the residual features, or the LSTM's two maps."""
    pixel, component = _get_block_indices(BLOCK_PIXELS), tl.program_id(1)
    top, bottom, weight_y = _get_adjacent_tiles(pixel // (TILE_COLUMNS * TILE), TILE_ROWS)
    left, right, weight_x = _get_adjacent_tiles(pixel % (TILE_COLUMNS * TILE), TILE_COLUMNS)
    wait_for_inputs(USE_PDL)
    if component == 0:
        top_row = update_mask + top * TILE_COLUMNS
        top_weight = lerp(tl.load(top_row + left), tl.load(top_row + right), weight_x)
        bottom_row = update_mask + bottom * TILE_COLUMNS
        bottom_weight = lerp(tl.load(bottom_row + left), tl.load(bottom_row + right), weight_x)
        previous_image, proposed_image = tl.load(previous[0] + pixel), tl.load(proposed[0] + pixel)
        image_mean = tl.sum(_load_partials(partials, PARTIAL_COUNT))
        max_update = tl.max(_load_partials(partials + 1, PARTIAL_COUNT))
        decayed_image = decay_image_mean(previous_image, image_mean, max_update)
        tl.store(output[0] + pixel, lerp(decayed_image, proposed_image, lerp(top_weight, bottom_weight, weight_y)))
    elif component == 1:
        _blend_feature_map(previous[1], proposed[1], output[1], update_mask, TILE_COLUMNS, TILE // 4, RESIDUAL_CHANNELS)
    else:
        _blend_feature_map(previous[2], proposed[2], output[2], update_mask, TILE_COLUMNS, 1, LSTM_CHANNELS)
        _blend_feature_map(previous[3], proposed[3], output[3], update_mask, TILE_COLUMNS, 1, LSTM_CHANNELS)
