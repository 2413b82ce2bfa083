"""The network's elementwise arithmetic.

`backends.triton` and `backends.int8` compile this same source, so a function may use only the imported functions and
the constants, and may not call another function of this module.
"""

from torch import Tensor, abs, clamp, relu, rsqrt, sigmoid, tanh

MAX_COUNT = 16.0  # a voxel's absolute value is clamped to this
MAX_OFFSET = 8.0  # pixels of a pyramid level
FORGET_BIAS = 2.0
IMAGE_SCALE = 4.0  # contrast thresholds per unit of activation
IMAGE_LIMIT = 96.0  # contrast thresholds from the image mean
MEAN_DECAY = 0.98  # per step; events do not determine the image mean, so it decays to zero


def apply_relu(x: Tensor) -> Tensor:
    return relu(x)


def apply_tanh(x: Tensor) -> Tensor:
    return tanh(x)


def clamp_voxel(voxel: Tensor) -> Tensor:
    return clamp(voxel, -MAX_COUNT, MAX_COUNT)


def compress_count(count: Tensor) -> Tensor:
    """Reduce the dynamic range: linear near 0, and proportional to the square root for large counts."""
    return count * rsqrt(1 + abs(count) / 2)


def limit_offset(offset: Tensor) -> Tensor:
    """Limit a sampling offset smoothly to +-MAX_OFFSET."""
    return MAX_OFFSET * tanh(offset / MAX_OFFSET)


def combine_gates(row_gate: Tensor, column_gate: Tensor, channel_gate: Tensor) -> Tensor:
    """Sum the three gates and divide by 1.5, so gates of 0.5 give a gain of 1."""
    return (row_gate + channel_gate) / 1.5 + column_gate / 1.5


def update_lstm_cell(
    input_gate: Tensor, forget_gate: Tensor, output_gate: Tensor, candidate: Tensor, cell: Tensor
) -> tuple[Tensor, Tensor]:
    """Return an LSTM's next hidden state and cell state. The gates and the candidate are pre-activations."""
    cell = sigmoid(forget_gate + FORGET_BIAS) * cell + sigmoid(input_gate) * tanh(candidate)
    return sigmoid(output_gate) * tanh(cell), cell


def correct_image(
    image: Tensor, image_mean: Tensor, signed_counts: Tensor, estimate: Tensor, gate: Tensor, gain: Tensor
) -> Tensor:
    """Add `signed_counts`, scaled by `gain`, to `image`; then interpolate toward the network's `estimate` by `gate`."""
    integral = image - image_mean + 2 * sigmoid(gain) * signed_counts
    estimate = IMAGE_LIMIT * tanh(estimate * (IMAGE_SCALE / IMAGE_LIMIT))
    corrected = integral + sigmoid(2 * gate - 1) * (estimate - integral)
    return clamp(corrected, -IMAGE_LIMIT, IMAGE_LIMIT) + MEAN_DECAY * image_mean


def decay_image_mean(image: Tensor, image_mean: Tensor, max_update: Tensor) -> Tensor:
    """Apply the mean's decay to pixels that are not updated, so that no offset to the updated pixels accumulates."""
    return image - (1 - MEAN_DECAY) * max_update * image_mean


def lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    return start + weight * (end - start)
