"""Modulated 3x3 deformable convolution from standard operators, so that TensorRT needs no plugin."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evhdr_ros.network.architecture import TAPS
from evhdr_ros.network.elementwise import limit_offset

PREDICTION_CHANNELS = 32  # 18 offsets and 9 masks, padded to a channel count that suits tensor cores


def split_prediction(prediction: Tensor) -> tuple[Tensor, Tensor]:
    """Split `prediction`, of PREDICTION_CHANNELS channels, into the `offsets` and `masks` of `deform_conv`."""
    return limit_offset(prediction[:, : 2 * TAPS]), torch.sigmoid(prediction[:, 2 * TAPS : 3 * TAPS])


def deform_conv(x: Tensor, offsets: Tensor, masks: Tensor, projection: nn.Conv2d) -> Tensor:
    """Sample `x` bilinearly at TAPS displaced points per pixel, and convolve the samples.

    Args:
        x: `(batch, channels, height, width)`.
        offsets: `(batch, 2 * TAPS, height, width)`: nine x offsets, then nine y offsets, in pixels.
        masks: `(batch, TAPS, height, width)`: the weight of each sample.
        projection: A 1x1 convolution with `channels * TAPS` input channels.
    """
    batch, channels, height, width = x.shape
    taps = torch.arange(TAPS, device=x.device).view(1, TAPS, 1, 1)
    columns = torch.arange(width, device=x.device).view(1, 1, 1, -1) + taps % 3 - 1
    rows = torch.arange(height, device=x.device).view(1, 1, -1, 1) + taps // 3 - 1
    offset_x, offset_y = offsets.float().chunk(2, 1)  # float16 is too coarse for coordinates
    normalized_x = (2 * (columns + offset_x) + 1) / width - 1
    normalized_y = (2 * (rows + offset_y) + 1) / height - 1
    grid = torch.stack([normalized_x, normalized_y], -1)
    samples = F.grid_sample(x.float(), grid.reshape(batch, TAPS * height, width, 2), align_corners=False)
    samples = samples.reshape(batch, channels, TAPS, height, width).to(masks.dtype) * masks[:, None]
    return projection(samples.reshape(batch, channels * TAPS, height, width))
