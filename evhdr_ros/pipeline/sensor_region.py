"""Selects the sensor's pixels from the `roi` and `binning` settings and from a pixel mask."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evhdr_ros.config.schema import SettingError
from evhdr_ros.config.settings import PipelineSettings
from evhdr_ros.events.voxel_grid import SensorRegion


def get_sensor_region(width: int, height: int, settings: PipelineSettings) -> SensorRegion:
    """Return the region that `settings` select. Raises `SettingError` if it does not fit the sensor."""
    x, y, roi_width, roi_height = settings.parse_roi() or (0, 0, width, height)
    binning = settings.binning
    if x + roi_width > width or y + roi_height > height:
        raise SettingError(f"roi {settings.roi} does not lie inside the {width}x{height} sensor")
    if min(roi_width, roi_height) < binning:
        raise SettingError(f"binning {binning} exceeds a side of the {roi_width}x{roi_height} region")
    return SensorRegion(x, y, roi_width - roi_width % binning, roi_height - roi_height % binning, binning)


def create_mask_image(mask: ArrayLike | None, width: int, height: int) -> NDArray[np.bool_]:
    """Return `mask`, a boolean image or rows of x and y, as a (height, width) image. Raises `SettingError`."""
    image = np.zeros((height, width), np.bool_)
    requirement = (
        f"mask must be bool with shape ({height}, {width}), "
        f"or integer (N, 2) coordinates inside the {width}x{height} sensor"
    )
    try:
        values = np.asarray(() if mask is None else mask)
    except ValueError as error:
        raise SettingError(f"{requirement}; got rows of unequal length") from error
    if values.dtype == np.bool_ and values.shape == image.shape:
        return values
    if values.shape in ((0,), (0, 2)):
        return image
    if values.dtype.kind not in "iu" or values.shape[1:] != (2,):
        raise SettingError(f"{requirement}; got {values.dtype} {values.shape}")
    is_outside = ((values < 0) | (values >= (width, height))).any(axis=1)
    if is_outside.any():
        x, y = values[is_outside][0]
        raise SettingError(f"{requirement}; got x={x}, y={y}")
    image[values[:, 1], values[:, 0]] = True
    return image
