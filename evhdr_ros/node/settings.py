"""The settings that only the node has."""

from dataclasses import dataclass

from evhdr_ros.config.schema import SettingError, setting
from evhdr_ros.config.settings import LiveSettings


@dataclass(frozen=True, kw_only=True)
class NodeSettings(LiveSettings):
    autostart: bool = setting(True, "Configure and activate without a lifecycle manager.")
    lazy: bool = setting(False, "Subscribe to events only while an image topic has a subscriber.")
    reliable: bool = setting(True, "Publish reliably; best effort loses large images on a default transport.")
    event_type: str = setting("", "Subscribe at once with this message type; empty learns it from the graph.")
    sync_topic: str = setting("", "With `sync: topic`, a topic whose messages start with a header.")
    frame_id: str = setting("", "Frame of the images; empty takes the events'.")
    calibration_file: str = setting("", "camera_calibration's YAML; empty takes the driver's camera_info topic.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.sync == "topic") != bool(self.sync_topic):
            raise SettingError("`sync: topic` and sync_topic go together; set both or neither")
