"""The camera's calibration as a CameraInfo message."""

import copy
from pathlib import Path

import yaml
from sensor_msgs.msg import CameraInfo

from evhdr_ros.events.voxel_grid import SensorRegion
from evhdr_ros.realtime.queue_items import SensorInfo
from evhdr_ros.recordings.file_errors import InvalidDataError, wrap_file_errors

# The YAML key and the element count of each CameraInfo field.
MATRIX_FIELDS = {"k": ("camera_matrix", 9), "r": ("rectification_matrix", 9), "p": ("projection_matrix", 12)}


def read_calibration(path_or_url: str) -> CameraInfo:
    """Read camera_calibration's YAML from a path or a file:// URL. Raises `RecordingError` for an invalid file."""
    path = Path(path_or_url.removeprefix("file://")).expanduser()
    with wrap_file_errors(path):
        try:
            document = yaml.safe_load(path.read_bytes())
            info = CameraInfo(width=document["image_width"], height=document["image_height"])
            info.distortion_model = document.get("distortion_model", "plumb_bob")
            info.d = [float(value) for value in document["distortion_coefficients"]["data"]]
            for field, (key, element_count) in MATRIX_FIELDS.items():
                if len(values := document[key]["data"]) != element_count:
                    raise InvalidDataError(f"{key} must have {element_count} numbers, got {len(values)}")
                setattr(info, field, [float(value) for value in values])
        except (
            yaml.YAMLError,
            KeyError,
            TypeError,
            ValueError,
            AssertionError,
        ) as error:  # messages assert their types
            cause = f"missing key {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
            raise InvalidDataError(f"the file does not have camera_calibration's layout ({cause})") from error
    return info


def create_camera_info(calibration: CameraInfo | None, sensor: SensorInfo, region: SensorRegion) -> CameraInfo:
    """Return the CameraInfo of `region`. K is that of the whole sensor, or zero without a calibration of its size."""
    info = CameraInfo(width=sensor.width, height=sensor.height)
    if calibration is not None and (calibration.width, calibration.height) == sensor.size:
        info = copy.deepcopy(calibration)
    if (region.width, region.height) != sensor.size:
        info.roi.x_offset, info.roi.y_offset = region.x, region.y
        info.roi.width, info.roi.height = region.width, region.height
    if region.binning > 1:
        info.binning_x = info.binning_y = region.binning
    return info
