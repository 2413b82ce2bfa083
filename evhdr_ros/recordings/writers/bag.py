"""Writes a ROS 2 bag (MCAP) with the image topics that the node publishes.

`rosbags` supplies only the message definition: its writer buffers a megabyte, and needs a directory of its own.
"""

import copy
from pathlib import Path
from typing import Any

import mcap.writer
import yaml
from rosbags.typesys import Stores, get_typestore

from evhdr_ros.messages.image_messages import serialize_image
from evhdr_ros.recordings.output_types import BAG_METADATA_NAME, HDR_TOPIC, IMAGE_TOPIC, OutputType
from evhdr_ros.recordings.writers.base import WritableFrame, Writer

IMAGE_TYPE = "sensor_msgs/msg/Image"
FRAME_ID = "event_camera"
FRAME_ATTRIBUTES = {HDR_TOPIC: "radiance", IMAGE_TOPIC: "image"}
METADATA_VERSION = 8  # version 9 changes the type of `offered_qos_profiles`


class McapWriter(Writer):
    """Writes a single `.mcap` file. After SIGKILL it holds its messages, but no index."""

    output_type = OutputType.MCAP
    max_bytes_per_pixel = 5

    def _create_output(self, staging_path: Path, first_frame: WritableFrame) -> None:
        self._file_name = staging_path.name
        self._file = self._resources.enter_context(staging_path.open("xb"))
        # With a `chunk_size` of 0, every message completes a chunk, so none stays in memory.
        self._mcap = mcap.writer.Writer(
            self._file, chunk_size=0, compression=mcap.writer.CompressionType.NONE, enable_crcs=False
        )
        self._mcap.start(profile="ros2", library="evhdr")
        typestore = get_typestore(Stores.ROS2_HUMBLE)
        definition, _ = typestore.generate_msgdef(IMAGE_TYPE, ros_version=2)
        self._type_hash = typestore.hash_rihs01(IMAGE_TYPE)
        schema_id = self._mcap.register_schema(IMAGE_TYPE, "ros2msg", definition.encode())
        self._channel_ids = [
            self._mcap.register_channel(topic, "cdr", schema_id, {"offered_qos_profiles": ""})
            for topic in FRAME_ATTRIBUTES
        ]
        self._start_time_ns = self._end_time_ns = max(first_frame.t, 0)
        self._write_frame(first_frame)
        self._resources.callback(self._finalize_bag)

    def _write_frame(self, frame: WritableFrame) -> None:
        log_time_ns = max(frame.t, 0)  # MCAP's times are unsigned
        for channel_id, attribute in zip(self._channel_ids, FRAME_ATTRIBUTES.values(), strict=True):
            message = serialize_image(frame.t, FRAME_ID, getattr(frame, attribute))
            self._mcap.add_message(channel_id, log_time_ns, message.data, log_time_ns)  # type: ignore[arg-type]
        self._file.flush()
        self._start_time_ns = min(self._start_time_ns, log_time_ns)
        self._end_time_ns = max(self._end_time_ns, log_time_ns)

    def _get_file_size(self) -> int:
        return self._file.tell() if self.frame_count else 0

    def _finalize_bag(self) -> None:
        self._mcap.add_metadata("rosbag2", {"serialized_metadata": yaml.safe_dump(self._create_metadata())})
        self._mcap.finish()

    def _create_metadata(self) -> dict[str, Any]:
        """Return rosbag2's `rosbag2_bagfile_information`."""
        summary = {
            "starting_time": {"nanoseconds_since_epoch": int(self._start_time_ns)},
            "duration": {"nanoseconds": int(self._end_time_ns - self._start_time_ns)},
            "message_count": self.frame_count * len(FRAME_ATTRIBUTES),
        }
        topic_fields = {
            "type": IMAGE_TYPE,
            "serialization_format": "cdr",
            "offered_qos_profiles": "",
            "type_description_hash": self._type_hash,
        }
        return {
            "version": METADATA_VERSION,
            "storage_identifier": "mcap",
            "relative_file_paths": [self._file_name],
            "files": [{"path": self._file_name, **copy.deepcopy(summary)}],  # a shared value would become a YAML alias
            "topics_with_message_count": [
                {"topic_metadata": {"name": topic, **topic_fields}, "message_count": self.frame_count}
                for topic in FRAME_ATTRIBUTES
            ],
            "compression_format": "",
            "compression_mode": "",
            "custom_data": None,
            "ros_distro": "",
            **summary,
        }


class BagWriter(McapWriter):
    """Writes a directory with one `.mcap` file and, on closing, `metadata.yaml`."""

    output_type = OutputType.BAG_DIRECTORY

    def _create_output(self, staging_path: Path, first_frame: WritableFrame) -> None:
        staging_path.mkdir()
        super()._create_output(staging_path / f"{staging_path.name}.mcap", first_frame)

    def _finalize_bag(self) -> None:
        super()._finalize_bag()
        if self.frame_count:  # otherwise the directory at `path` still holds the earlier output
            with (self.path / BAG_METADATA_NAME).open("x") as file:
                yaml.safe_dump({"rosbag2_bagfile_information": self._create_metadata()}, file)
