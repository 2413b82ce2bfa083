"""Publishes the images and the CameraInfo of each frame."""

import logging
from functools import lru_cache

import numpy as np
from builtin_interfaces.msg import Time
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from evhdr_ros.events import SECOND
from evhdr_ros.events.voxel_grid import SensorRegion
from evhdr_ros.messages.image_messages import allocate_image_message, serialize_image
from evhdr_ros.node.calibration import create_camera_info, read_calibration
from evhdr_ros.node.sender import publish_serialized
from evhdr_ros.node.settings import NodeSettings
from evhdr_ros.pipeline.frame import Frame
from evhdr_ros.realtime.queue_items import SensorInfo

IMAGE_TOPICS = "image_hdr", "image", "image_events"
HISTORY_DEPTH = 10
DEFAULT_FRAME_ID = "event_camera"

log = logging.getLogger(__name__)


class FramePublisher:
    """Publishes only while `is_enabled`. Raises `RecordingError` for an invalid `settings.calibration_file`."""

    def __init__(self, node: Node, settings: NodeSettings) -> None:
        reliability = ReliabilityPolicy.RELIABLE if settings.reliable else ReliabilityPolicy.BEST_EFFORT
        qos = QoSProfile(depth=HISTORY_DEPTH, reliability=reliability)
        self.is_enabled = False
        self._calibration = read_calibration(settings.calibration_file) if settings.calibration_file else None
        self._publishers = {topic: node.create_publisher(Image, f"~/{topic}", qos) for topic in IMAGE_TOPICS}
        self._publishers["camera_info"] = node.create_publisher(CameraInfo, "~/camera_info", qos)
        self._frame_id = settings.frame_id
        self._get_camera_info = lru_cache(1)(self._create_camera_info)

    def has_subscribers(self, topic: str | None = None) -> bool:
        """Return whether `topic`, such as "image", has a subscriber. None means any of the topics."""
        topics = [topic] if topic else self._publishers
        return any(self._publishers[name].get_subscription_count() for name in topics)

    def set_calibration(self, info: CameraInfo) -> None:
        """Use the driver's `info` for later frames."""
        info.header = Header()
        if info != self._calibration:
            self._calibration = info
            self._get_camera_info.cache_clear()

    def publish_frame(self, frame: Frame, sensor: SensorInfo, region: SensorRegion) -> None:
        """Publish each image that has a subscriber. Pixels are computed directly into the serialized message."""
        if not self.is_enabled:
            return
        stamp_ns, frame_id = max(frame.t, 0), self._frame_id or sensor.frame_id or DEFAULT_FRAME_ID
        for topic, dtype, write_pixels in (
            ("image_hdr", np.float32, frame.write_radiance),
            ("image", np.uint8, frame.write_image),
        ):
            if self.has_subscribers(topic):
                message, pixels = allocate_image_message(stamp_ns, frame_id, frame.log_image.shape, dtype)
                write_pixels(pixels)
                publish_serialized(self._publishers[topic], message)
        if frame.events_image is not None and self.has_subscribers("image_events"):
            publish_serialized(
                self._publishers["image_events"], serialize_image(stamp_ns, frame_id, frame.events_image)
            )
        if self.has_subscribers("camera_info"):
            info = self._get_camera_info(sensor, region)
            info.header = Header(stamp=Time(sec=stamp_ns // SECOND, nanosec=stamp_ns % SECOND), frame_id=frame_id)
            self._publishers["camera_info"].publish(info)

    def _create_camera_info(self, sensor: SensorInfo, region: SensorRegion) -> CameraInfo:
        calibration = self._calibration
        if calibration and calibration.k[0] and (calibration.width, calibration.height) != sensor.size:
            log.warning("the calibration is not for a %dx%d sensor, so camera_info is uncalibrated", *sensor.size)
        return create_camera_info(calibration, sensor, region)
