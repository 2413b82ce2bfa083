"""Scores of one image against a reference."""

import math

import numpy as np
from numpy.typing import NDArray
from skimage.metrics import structural_similarity

from evhdr_ros.events import SECOND
from evhdr_ros.pipeline import Settings
from evhdr_ros.pipeline.tone_mapping import ToneMapper


def tone_map_radiance(log_radiance: NDArray) -> NDArray[np.float64]:
    """Map natural-log radiance, `(height, width)`, to the range 0 to 1 with the node's default tone curve."""
    log_image = np.ascontiguousarray(log_radiance, np.float32)
    settings = Settings(contrast_threshold=1, tone_smoothing=0)
    return ToneMapper().update_curve(log_image, SECOND, settings).map_image(log_image) / 255


def fit_gain_and_offset(image: NDArray, reference: NDArray) -> NDArray[np.float64]:
    """Return the least-squares affine fit of `image` to `reference`, clipped to the range 0 to 1."""
    centered = image - image.mean()
    gain = (centered * reference).sum() / max(np.square(centered).sum(), 1e-12)
    return (reference.mean() + gain * centered).clip(0, 1)


def compute_image_scores(image: NDArray, reference: NDArray) -> dict[str, float]:
    """Return `mse`, `psnr` and `ssim` (Gaussian window, sigma 1.5) of two images with values from 0 to 1."""
    mse = float(np.square(image - reference).mean())
    ssim = structural_similarity(
        image, reference, data_range=1, gaussian_weights=True, sigma=1.5, use_sample_covariance=False
    )
    return {"mse": mse, "psnr": -10 * math.log10(max(mse, 1e-10)), "ssim": float(ssim)}


def compute_radiance_scores(prediction: NDArray, target: NDArray) -> dict[str, float]:
    """Return the RMS `error_stops` and the regression `slope` of two natural-log radiances, less their means."""
    prediction, target = prediction - prediction.mean(), target - target.mean()
    return {
        "error_stops": float(np.sqrt(np.square(prediction - target).mean()) / math.log(2)),
        "slope": float((prediction * target).sum() / max(np.square(target).sum(), 1e-12)),
    }
