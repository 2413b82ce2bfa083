"""Publishes a recording like a live camera: event times are the recording's, and header stamps are the current time."""

import logging
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import rclpy
from rclpy.duration import Duration
from rclpy.exceptions import InvalidTopicNameException
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from rosgraph_msgs.msg import Clock

from evhdr_ros.codecs.mono import encode_mono
from evhdr_ros.events import MILLISECOND, SECOND, StreamError
from evhdr_ros.events.timestamp_filter import MAX_JITTER_NS
from evhdr_ros.messages.decoder import MessageDecoder
from evhdr_ros.messages.event_messages import ARRAY_TYPES, PACKET_TYPES, EventPacket, serialize_message
from evhdr_ros.node.context import RosError, import_message_class
from evhdr_ros.realtime.host_clock import HostClockSelector
from evhdr_ros.recordings import Recording
from evhdr_ros.recordings.file_errors import TruncatedFileError, wrap_file_errors
from evhdr_ros.recordings.readers.bag import BagRecording

PACKET_DURATION_NS = 5 * MILLISECOND
MAX_PACKET_EVENTS = 1 << 14  # keeps a packet well below DDS's default buffer sizes
MAX_PAUSE_NS = 10 * SECOND  # a longer gap is skipped
EVENT_HISTORY_DEPTH = 1000
OTHER_HISTORY_DEPTH = 100
DURABILITY_BY_TOPIC = {"/tf_static": DurabilityPolicy.TRANSIENT_LOCAL}
EXCLUDED_TOPICS = "/clock", "/rosout", "/parameter_events"
DISCOVERY_SECONDS = 0.3  # for the subscriber's side of the match
CDR_STAMP = struct.Struct("<iI")
CDR_STAMP_OFFSET = 4

log = logging.getLogger(__name__)


class PlaybackMessage(NamedTuple):
    """A serialized event message. Times are nanoseconds."""

    data: bytes
    recorded_time_ns: int  # the recording's host time at the last event
    end_time_ns: int  # the sensor time of the last event
    stamp_lead_ns: int  # from the sensor time that a header stamp corresponds to, to `end_time_ns`


class Player:
    """Publishes the events of `recording` on `topic`. Raises `RosError` for an invalid topic name.

    With `publish_clock`, it keeps the recorded stamps, and also publishes /clock and a ROS 2 bag's other topics.
    """

    def __init__(self, recording: Recording, topic: str, publish_clock: bool) -> None:
        self._recording = recording
        self._native_type = _find_native_type(recording)
        self._clock_selector = HostClockSelector()
        self._node = rclpy.create_node("evhdr_play")
        message_class = import_message_class(self._native_type or PACKET_TYPES[0])
        try:
            self._event_publisher = self._node.create_publisher(message_class, topic, EVENT_HISTORY_DEPTH)
        except InvalidTopicNameException as error:
            raise RosError(f"{topic!r} is not a valid topic name") from error
        self._clock_publisher = self._node.create_publisher(Clock, "/clock", 10) if publish_clock else None
        self._other_publishers = {}
        if publish_clock and self._native_type and isinstance(recording, BagRecording):
            for name, message_type in recording.topics.items():
                if name not in (recording.topic, *EXCLUDED_TOPICS):
                    durability = DURABILITY_BY_TOPIC.get(name, DurabilityPolicy.VOLATILE)
                    qos = QoSProfile(depth=OTHER_HISTORY_DEPTH, durability=durability)
                    with suppress(RosError, ValueError, InvalidTopicNameException):
                        other_class = import_message_class(message_type)
                        self._other_publishers[name] = self._node.create_publisher(other_class, name, qos)

    def wait_for_subscriber(self) -> None:
        """Block until the event topic has a subscriber."""
        log.info("waiting for a subscriber to %s", self._event_publisher.topic_name)
        while not self._event_publisher.get_subscription_count():
            time.sleep(0.02)
        time.sleep(DISCOVERY_SECONDS)

    def play_recording(self, rate: float) -> None:
        """Publish the recording once, at `rate` times real time. Each message is due at the time of its last event."""
        previous_end_ns, due_time_ns = None, 0
        epoch_offset_ns = time.time_ns() - time.monotonic_ns()
        messages = self._read_bag_messages() if self._native_type else _encode_packets(self._recording)
        for data, recorded_time_ns, end_time_ns, stamp_lead_ns in messages:
            if previous_end_ns is None:
                previous_end_ns, due_time_ns = end_time_ns - stamp_lead_ns, time.monotonic_ns()
            if -MAX_JITTER_NS < end_time_ns - previous_end_ns < MAX_PAUSE_NS:
                due_time_ns += round((end_time_ns - previous_end_ns) / rate)
            previous_end_ns = end_time_ns
            time.sleep(max(due_time_ns - time.monotonic_ns(), 0) / SECOND)
            if self._clock_publisher:
                self._clock_publisher.publish(Clock(clock=Time(nanoseconds=max(recorded_time_ns, 0)).to_msg()))
            else:
                data = _replace_stamp(data, epoch_offset_ns + due_time_ns - round(stamp_lead_ns / rate))
            self._event_publisher.publish(data)

    def wait_for_delivery(self) -> None:
        """Wait until the last messages are delivered, and destroy the node."""
        self._event_publisher.wait_for_all_acked(Duration(seconds=5))
        time.sleep(DISCOVERY_SECONDS)  # best-effort subscribers send no acknowledgment
        self._node.destroy_node()

    def _read_bag_messages(self) -> Iterator[PlaybackMessage]:
        """Yield the event messages, and publish those of the other topics in between."""
        recording, decoder = self._recording, MessageDecoder(self._native_type)
        assert isinstance(recording, BagRecording)
        with wrap_file_errors(recording.path), suppress(TruncatedFileError):
            for topic, _, data, _ in recording.read_messages([recording.topic, *self._other_publishers]):
                if topic != recording.topic:
                    self._other_publishers[topic].publish(data)
                    continue
                try:
                    decoded = decoder.decode(data)
                except StreamError:
                    continue
                end_time_ns = decoded.events.t.item(-1) if len(decoded.events) else decoded.clock
                if end_time_ns is None:
                    continue
                stamp_time_ns = end_time_ns if decoded.stamp_sensor_time_ns is None else decoded.stamp_sensor_time_ns
                lead_ns = min(max(end_time_ns - stamp_time_ns, 0), MAX_PAUSE_NS)
                stamp_ns = decoded.stamp
                if self._clock_publisher:
                    stamp_ns = self._clock_selector.select_host_time(stamp_time_ns, stamp_ns, 0).time_ns
                # The replaced stamp of an EventArray corresponds to its last event.
                yield PlaybackMessage(data, stamp_ns + lead_ns, end_time_ns, lead_ns if decoded.encoding else 0)


def _replace_stamp(data: bytes, stamp_ns: int) -> bytes:
    stamp = CDR_STAMP.pack(*divmod(stamp_ns, SECOND))
    return b"".join([data[:CDR_STAMP_OFFSET], stamp, memoryview(data)[CDR_STAMP_OFFSET + CDR_STAMP.size :]])


def _find_native_type(recording: Recording) -> str:
    """Return an installed message type that can publish the recording's messages unchanged, or an empty string."""
    if not isinstance(recording, BagRecording) or recording.ros1:
        return ""
    equivalent_types = PACKET_TYPES if recording.message_type in PACKET_TYPES else ARRAY_TYPES  # same serialization
    for message_type in (recording.message_type, equivalent_types[0]):
        with suppress(RosError):
            import_message_class(message_type)
            return message_type
    return ""


def _encode_packets(recording: Recording) -> Iterator[PlaybackMessage]:
    """Yield the events of any recording as EventPackets in the `mono` encoding."""
    seq, offset_ns = 0, None
    for events in recording.events():
        if offset_ns is None:
            offset_ns = max(-int(events.t.min()), 0)  # time_base is unsigned
        boundaries = np.flatnonzero(np.diff(events.t // PACKET_DURATION_NS)) + 1
        for start, stop in pairwise([0, *boundaries, len(events)]):
            for index in range(start, stop, MAX_PACKET_EVENTS):
                batch = events[index : min(index + MAX_PACKET_EVENTS, stop)]
                first_ns, last_ns = int(batch.t.min()), int(batch.t[-1])
                time_base = max(first_ns + offset_ns, 0)
                payload = encode_mono(batch, first_ns).data.cast("B")
                seq += 1
                packet = EventPacket(time_base, "event_camera", *recording.size, seq, time_base, "mono", payload)
                duration_ns = last_ns - first_ns
                yield PlaybackMessage(serialize_message(packet), time_base + duration_ns, last_ns, duration_ns)
