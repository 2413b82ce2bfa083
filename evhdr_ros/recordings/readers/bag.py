"""ROS 2 and ROS 1 bags. The node's own decoders read the events, so no message definitions are needed."""

import logging
import struct
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events import MAX_SENSOR_SIDE, MILLISECOND, SECOND, StreamError
from evhdr_ros.events.clock_estimator import ClockOffsetEstimator
from evhdr_ros.messages import event_messages
from evhdr_ros.messages.decoder import DecodedMessage, MessageDecoder
from evhdr_ros.messages.image_messages import parse_image
from evhdr_ros.recordings.base import Chunk, Recording, ReferenceFrame
from evhdr_ros.recordings.file_errors import InvalidDataError, TruncatedFileError
from evhdr_ros.recordings.formats import ZSTD
from evhdr_ros.recordings.readers.bag_files import BagFiles
from evhdr_ros.recordings.readers.bag_storage import Message
from evhdr_ros.recordings.readers.decompression import decompress_block

IMAGE_TYPE = "sensor_msgs/msg/Image"
MAX_INITIAL_ERRORS = 100  # messages that may fail to decode before the first valid one
FRAME_ID_LENGTH_OFFSET = 12  # in a serialized message that starts with a header
SIZE_FIELDS = struct.Struct("<II")  # height and width
# How much nearer to the header clock than to the events' clock an image's stamp may be, and still count as the latter.
EVENT_CLOCK_MARGIN_NS, HOST_CLOCK_MARGIN_NS = 250 * MILLISECOND, -SECOND

log = logging.getLogger(__name__)


class BagRecording(Recording):
    """A bag's event topic, and the image topic that belongs to it."""

    topics: dict[str, str]  # the message type of every topic
    topic: str  # of the events
    message_type: str
    ros1: bool

    def open(self) -> None:
        self._files = BagFiles(self.path, self.resources)
        self.topics, self.ros1 = self._files.topics, self._files.ros1
        self.format = "ROS 1 bag" if self.ros1 else "ROS 2 bag"
        event_topics = [
            topic for topic, message_type in self.topics.items() if message_type in event_messages.EVENT_TYPES
        ]
        if not event_topics:
            raise InvalidDataError(
                f"the bag has no event topic among: {', '.join(map(ascii, self.topics)) or 'no topics'}"
            )
        self.topic = self._select_topic(event_topics, "an event topic")
        self.message_type = self.topics[self.topic]
        self._has_zero_size = False
        self._reported_error_count = self._reported_lost_count = 0
        with suppress(TruncatedFileError):  # `read_chunks` reports it
            for _, decoded in self._decode_messages():
                if not self._has_zero_size:
                    self.declare_size(decoded.width, decoded.height)
                break

    def read_messages(self, topics: Collection[str] | None = None) -> Iterator[Message]:
        """Yield the serialized messages of `topics`, by default the event topic.

        Raises `TruncatedFileError` after the last one if a file of the bag is truncated or damaged.
        """
        for message in self._files.read_messages(topics or [self.topic]):
            if message.data.startswith(ZSTD) and not self.ros1:
                with suppress(InvalidDataError):  # the decoder then counts the message as damaged
                    message = message._replace(data=decompress_block(message.data, "zstd"))
            yield self._fill_missing_size(message) if message.topic == self.topic else message

    def _fill_missing_size(self, message: Message) -> Message:
        """Replace a sensor size of 0x0, which some converters write and the decoder refuses."""
        data, frame_id_start = message.data, FRAME_ID_LENGTH_OFFSET + 4
        offset = frame_id_start + int.from_bytes(data[FRAME_ID_LENGTH_OFFSET:frame_id_start], "little")
        offset += 0 if self.ros1 else -offset % 4
        if data[offset : offset + SIZE_FIELDS.size] != bytes(SIZE_FIELDS.size):
            return message
        self._has_zero_size = True
        width, height = self._size or (MAX_SENSOR_SIDE, MAX_SENSOR_SIDE)
        return message._replace(
            data=data[:offset] + SIZE_FIELDS.pack(height, width) + data[offset + SIZE_FIELDS.size :]
        )

    def _decode_messages(self) -> Iterator[tuple[float, DecodedMessage]]:
        decoder = MessageDecoder(self.message_type, self.ros1)
        valid_count = error_count = lost_count = 0
        first_error = ""
        try:
            for message in self.read_messages():
                try:
                    decoded = decoder.decode(message.data)
                except StreamError as error:
                    error_count, first_error = error_count + 1, first_error or str(error)
                    if error_count > MAX_INITIAL_ERRORS and not valid_count:
                        break
                    continue
                valid_count, lost_count = valid_count + 1, lost_count + decoded.lost_packet_count
                yield message.progress, decoded
        finally:  # also when the caller stops early, or the bag is truncated
            if valid_count:
                self._warn_about_losses(error_count, first_error, lost_count)
        if error_count and not valid_count:
            raise InvalidDataError(first_error)

    def _warn_about_losses(self, error_count: int, first_error: str, lost_count: int) -> None:
        if error_count > self._reported_error_count:
            self._reported_error_count = error_count
            log.warning("%s: skipped %d damaged messages; the first: %s", self.path, error_count, first_error)
        if lost_count > self._reported_lost_count:
            self._reported_lost_count = lost_count
            log.warning("%s: %d packets were lost: their sequence numbers are missing", self.path, lost_count)

    def _read_chunks(self) -> Iterator[Chunk]:
        first_size = None
        for progress, decoded in self._decode_messages():
            size = decoded.width, decoded.height
            first_size = first_size or size
            if size != first_size and not self.options.size and not self._has_zero_size:
                change = f"{first_size[0]}x{first_size[1]} to {size[0]}x{size[1]}"
                raise InvalidDataError(f"the sensor changes from {change}; give the larger as --size")
            yield Chunk(decoded.events, progress, decoded.triggers)

    def _find_image_topic(self) -> str | None:
        """Return the image topic that shares the most name components with the event topic."""
        components = set(self.topic.split("/"))
        candidates = [topic for topic, message_type in self.topics.items() if message_type == IMAGE_TYPE]
        return max(
            candidates,
            key=lambda name: (len(components & set(name.split("/"))), name.endswith("image_raw")),
            default=None,
        )

    def _count_frames(self) -> int:
        frame_count = 0
        if image_topic := self._find_image_topic():
            with suppress(TruncatedFileError):
                for _ in self._files.read_messages([image_topic]):
                    frame_count += 1
        return frame_count

    def _read_frames(self) -> Iterator[ReferenceFrame]:
        image_topic = self._find_image_topic()
        if not image_topic:
            return
        clock = ImageClock(self.message_type, self.ros1)
        pending_images: deque[tuple[int, NDArray]] = deque()  # those that precede the first event
        for message in self.read_messages([self.topic, image_topic]):
            if message.topic == image_topic:
                pending_images.append(parse_image(message.data, self.ros1))
            else:
                clock.observe_message(message.data)
            while clock.is_ready and pending_images:
                stamp_ns, image = pending_images.popleft()
                yield ReferenceFrame(clock.convert_to_sensor_time(stamp_ns), np.array(image))


class ImageClock:
    """Converts the header stamps of images to the events' clock.

    libcaer_driver and the EventArray drivers stamp images in the events' clock already, whatever their event messages'
    headers hold. Other stamps are host time, and are converted with the offset that those headers give.
    """

    def __init__(self, message_type: str, ros1: bool) -> None:
        self._decoder, self._estimator = MessageDecoder(message_type, ros1), ClockOffsetEstimator()
        self._latest_times_ns: tuple[int, int] | None = None  # the sensor time and header stamp of the last message
        self._margin_ns = HOST_CLOCK_MARGIN_NS
        self._uses_event_clock: bool | None = None  # decided at the first image

    @property
    def is_ready(self) -> bool:
        return self._latest_times_ns is not None

    def observe_message(self, data: bytes) -> None:
        """Take the next serialized event message. An invalid one is ignored."""
        if self._uses_event_clock:
            return
        with suppress(StreamError):
            decoded = self._decoder.decode(data)
            if decoded.stamp_sensor_time_ns is None:
                return
            if not decoded.encoding or decoded.encoding.startswith("libcaer"):  # an EventArray has no encoding
                self._margin_ns = EVENT_CLOCK_MARGIN_NS
            self._latest_times_ns = decoded.stamp_sensor_time_ns, decoded.stamp or decoded.stamp_sensor_time_ns
            self._estimator.add_sample(*self._latest_times_ns)

    def convert_to_sensor_time(self, stamp_ns: int) -> int:
        """Return the sensor time of an image's stamp. Requires `is_ready`."""
        if self._uses_event_clock is None:
            assert self._latest_times_ns is not None
            sensor_time_ns, header_stamp_ns = self._latest_times_ns
            self._uses_event_clock = abs(stamp_ns - sensor_time_ns) <= abs(stamp_ns - header_stamp_ns) + self._margin_ns
        return stamp_ns if self._uses_event_clock else self._estimator.convert_to_sensor_time(stamp_ns)
