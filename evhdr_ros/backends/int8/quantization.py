"""Quantization of activations to uint8, and of weights to int8."""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float32]

# The minimum of a channel's scale, relative to the scale for the whole tensor's range. It leaves headroom in a channel
# that calibration barely activated.
MIN_RELATIVE_SCALE = 1 / 8
MAX_WEIGHT = 127


def compute_activation_scales(minimum: FloatArray, maximum: FloatArray) -> tuple[FloatArray, int]:
    """Return each channel's scale, and the tensor's zero point, given each channel's range, which must include 0.

    The quantized range covers every observed value: clipping even rare outliers reduces the contrast of HDR scenes.
    """
    tensor_scale = np.maximum(maximum.max() - minimum.min(), 1e-6) / 255
    zero_point = round(-minimum.min() / tensor_scale)
    channel_scales = np.maximum(maximum / max(255 - zero_point, 1), -minimum / max(zero_point, 1))
    return np.clip(channel_scales, MIN_RELATIVE_SCALE * tensor_scale, tensor_scale).astype(np.float32), zero_point


def quantize_weights(
    weight: FloatArray, input_means: FloatArray, saturates_pairs: bool, max_weight: int = MAX_WEIGHT
) -> tuple[NDArray[np.int8], FloatArray, FloatArray]:
    """Quantize a convolution's weights symmetrically, with one scale per output channel.

    A recurrent network accumulates any error that is constant over frames and pixels. Each tap's rounding error is
    therefore diffused to the next tap, which preserves the kernel's response to a smooth input.

    Args:
        weight: Shape (output channels, input channels, size, size).
        input_means: The mean of each input channel.
        saturates_pairs: Also limit the sum of each pair of input channels' weights, as `InstructionSet` may require.
        max_weight: The quantized magnitude of each output channel's largest weight.

    Returns:
        The int8 weights, each output channel's scale, and the bias that cancels its mean quantization error.
    """
    scales = np.maximum(np.abs(weight).max((1, 2, 3)), 1e-12) / max_weight
    if saturates_pairs:
        # Rounding adds up to 2 to a pair's sum, which must stay within 128 for its product with 255 to fit in int16.
        max_pair_sums = np.abs(weight[:, ::2] + weight[:, 1::2]).max((1, 2, 3))
        scales = np.maximum(scales, max_pair_sums / (max_weight - 1))
    scaled = (weight / scales[:, None, None, None]).reshape(*weight.shape[:2], -1)
    quantized = np.diff(np.rint(scaled.cumsum(2)), axis=2, prepend=0).clip(-MAX_WEIGHT, MAX_WEIGHT)
    bias = scales * ((scaled - quantized).sum(2) @ input_means)
    return quantized.reshape(weight.shape).astype(np.int8), scales.astype(np.float32), bias.astype(np.float32)
