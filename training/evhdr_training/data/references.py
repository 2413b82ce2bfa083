"""Converts a frame camera's images to targets."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.recordings import Recording, RecordingError

GAMMA, BLACK_LEVEL = 2.0, 0.02  # assumed for an 8-bit camera; a fitted gain absorbs the rest of its response


def check_frame_size(recording: Recording, image: NDArray) -> None:
    """Raise `RecordingError` unless `image` has the size of the recording's event sensor."""
    if image.shape[1::-1] != recording.size:
        raise RecordingError(
            recording.path, f"frame size {image.shape[1::-1]} differs from sensor size {recording.size}"
        )


def convert_to_grayscale(image: NDArray) -> NDArray[np.float32]:
    """Return the mean of the color channels, `(height, width)`, on the scale of `image`."""
    return image[..., :3].mean(2, np.float32) if image.ndim == 3 else image.astype(np.float32)


def is_hdr(image: NDArray) -> bool:
    """Return whether `image` has more than 8 bits, in which case its values are taken to be linear."""
    return image.dtype.itemsize > 1


def estimate_log_radiance(image: NDArray) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return natural-log radiance, and the mask of pixels that are neither black nor saturated."""
    values = convert_to_grayscale(image)
    if not is_hdr(image):
        return np.log((values / 255) ** GAMMA + BLACK_LEVEL, dtype=np.float32), (values > 2) & (values < 253)
    valid_mask = np.isfinite(values) & (values > 0)
    # A 12-bit camera saturates far below the limit of its dtype, which shows as a repeated maximum.
    is_maximum = values == values[valid_mask].max(initial=0)
    if image.dtype.kind != "f" and is_maximum.sum() > 1:
        valid_mask &= ~is_maximum
    values = np.where(valid_mask | is_maximum, values, values[valid_mask].min(initial=1))
    return np.log(values.clip(1e-20)), valid_mask
