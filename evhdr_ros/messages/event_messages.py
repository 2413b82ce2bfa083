"""Parses serialized event messages in place. rclpy's per-event deserialization is 100 times slower."""

import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.batch import SECOND, Coordinates, Events, Polarities, StreamError, Times, check_sensor_size
from evhdr_ros.jit import kernel
from evhdr_ros.messages.cdr import (
    ENCAPSULATION_SIZE,
    STAMP,
    UINT8,
    UINT32,
    CdrReader,
    CdrWriter,
    create_truncation_error,
)

PACKET_TYPES = ("event_camera_msgs/msg/EventPacket", "event_array_msgs/msg/EventArray")
ARRAY_TYPES = tuple(
    f"{package}/msg/EventArray" for package in ("dvs_msgs", "dv_ros2_msgs", "dv_ros_msgs", "prophesee_event_msgs")
)
EVENT_TYPES = PACKET_TYPES + ARRAY_TYPES

SEQ_AND_TIME_BASE = struct.Struct("<QQ")
MAX_TIME_BASE = 1 << 62
MAX_PAYLOAD = 64 << 20  # bytes in an EventPacket


def _create_event_dtype(*offsets: int) -> np.dtype:
    names = ["x", "y", "sec", "nanosec", "polarity"]
    return np.dtype({"names": names, "formats": ["<u2", "<u2", "<i4", "<u4", "u1"], "offsets": list(offsets)})


ROS1_EVENT_DTYPE = _create_event_dtype(0, 2, 4, 8, 12)
PACKED_EVENT_SIZE = 13
# In CDR every event but the first starts 2 bytes after a multiple of 4, and has 2 bytes of padding after y.
CDR_EVENT_DTYPE = _create_event_dtype(0, 2, 6, 10, 14)
CDR_EVENT_STRIDE = 16
CDR_EVENT_PADDING = 2


class EventPacket(NamedTuple):
    """An `EventPacket` message, whose `payload` is still in its `encoding`. Times are nanoseconds."""

    stamp: int
    frame_id: str
    width: int
    height: int
    seq: int
    time_base: int
    encoding: str
    payload: memoryview


class EventArray(NamedTuple):
    """An `EventArray` message of one of `ARRAY_TYPES`. `stamp` is nanoseconds."""

    stamp: int
    frame_id: str
    width: int
    height: int
    events: Events


def create_parser(message_type: str, ros1: bool = False) -> Callable[[bytes | memoryview], EventPacket | EventArray]:
    """Return a stateful parser for the serialized messages of one topic. It raises `StreamError`."""
    return partial(_parse_array, ros1=ros1) if message_type in ARRAY_TYPES else _PacketParser(ros1).parse_packet


def parse_message(data: bytes | memoryview, message_type: str, ros1: bool = False) -> EventPacket | EventArray:
    """Parse one serialized message of one of `EVENT_TYPES`. Raises `StreamError`."""
    return create_parser(message_type, ros1)(data)


def serialize_message(message: EventPacket | EventArray) -> bytes:
    """Return `message` as CDR; the inverse of `parse_message`."""
    writer = CdrWriter(message.stamp, message.frame_id, message.height, message.width)
    if isinstance(message, EventPacket):
        writer.write_struct(SEQ_AND_TIME_BASE, message.seq, message.time_base, alignment=8)
        writer.write_string(message.encoding)
        writer.write_struct(UINT8, False, alignment=1)  # is_bigendian
        return writer.finish_with_sequence(len(message.payload), message.payload)
    events = message.events
    if not len(events):
        return writer.finish_with_sequence(0)
    buffer = np.zeros(CDR_EVENT_STRIDE * (len(events) - 1) + CDR_EVENT_DTYPE.itemsize, np.uint8)
    records = np.ndarray(len(events), CDR_EVENT_DTYPE, buffer, strides=(CDR_EVENT_STRIDE,))
    records["x"], records["y"], records["polarity"] = events.x, events.y, events.p
    records["sec"], records["nanosec"] = np.divmod(events.t, SECOND)
    # The first event has no padding after its 4 bytes of x and y.
    return writer.finish_with_sequence(len(events), buffer[:4].data, buffer[4 + CDR_EVENT_PADDING :].data)


class _PacketParser:
    """Parses `EventPacket` messages with one `struct` call each, using the layout of the first.

    The packets of a stream differ only in their stamp, `seq`, `time_base` and payload. The layout captures the bytes
    between those fields too, and is derived again when they change.
    """

    def __init__(self, ros1: bool) -> None:
        self._ros1 = ros1
        self._layout: struct.Struct | None = None

    def parse_packet(self, data: bytes | memoryview) -> EventPacket:
        if self._layout is None or len(data) < self._layout.size:
            self._layout = self._derive_layout(data)
        representation, sec, nanosec, sensor_bytes, seq, time_base, encoding_bytes, payload_size = (
            self._layout.unpack_from(data)
        )
        if (representation, sensor_bytes, encoding_bytes) != self._constant_bytes:
            self._layout = None
            return self.parse_packet(data)
        if time_base >= MAX_TIME_BASE:
            raise StreamError(f"time_base must be below 2^62 ns; got {time_base}")
        payload_end = self._layout.size + payload_size
        if len(data) < payload_end:
            raise create_truncation_error(data, payload_end)
        if payload_size > MAX_PAYLOAD:
            raise StreamError(f"a packet of {payload_size} bytes is over the limit of {MAX_PAYLOAD}")
        payload = memoryview(data)[self._layout.size : payload_end]
        return EventPacket(sec * SECOND + nanosec, *self._sensor_fields, seq, time_base, self._encoding, payload)

    def _derive_layout(self, data: bytes | memoryview) -> struct.Struct:
        reader = CdrReader(data, self._ros1)
        _, frame_id, height, width = reader.read_preamble()
        check_sensor_size(width, height)
        reader.read_struct(SEQ_AND_TIME_BASE, alignment=8)
        encoding_offset = reader.offset
        encoding = reader.read_string()
        if reader.read_bytes(1)[0]:
            raise StreamError("big-endian event packets are not supported")
        reader.read_struct(UINT32)
        sensor_size = encoding_offset - SEQ_AND_TIME_BASE.size - STAMP.size - ENCAPSULATION_SIZE
        encoding_size = reader.offset - UINT32.size - encoding_offset
        encapsulation_format = "4x0s" if self._ros1 else "2s2x"
        layout = struct.Struct(f"<{encapsulation_format}iI{sensor_size}sQQ{encoding_size}sI")
        self._constant_bytes = layout.unpack_from(data)[::3]  # the three `s` fields
        self._sensor_fields = frame_id, width, height
        self._encoding = encoding
        return layout


def _parse_array(data: bytes | memoryview, ros1: bool) -> EventArray:
    reader = CdrReader(data, ros1)
    stamp, frame_id, height, width = reader.read_preamble()
    check_sensor_size(width, height)
    return EventArray(stamp, frame_id, width, height, _read_events(reader))


def _read_events(reader: CdrReader) -> Events:
    (event_count,) = reader.read_struct(UINT32)
    if not event_count:
        return Events.empty()
    first_offset = reader.offset
    if reader.ros1:
        dtype, stride, records_offset = ROS1_EVENT_DTYPE, PACKED_EVENT_SIZE, first_offset
    else:
        dtype, stride, records_offset = CDR_EVENT_DTYPE, CDR_EVENT_STRIDE, first_offset - CDR_EVENT_PADDING
    reader.read_bytes(stride * (event_count - 1) + PACKED_EVENT_SIZE)  # validates the length
    events = Events.empty(event_count)
    _unpack_records(np.ndarray(event_count, dtype, reader.data, records_offset, (stride,)), *events.columns)
    events.x[0], events.y[0] = struct.unpack_from("<HH", reader.data, first_offset)
    return events


@kernel
def _unpack_records(
    records: NDArray[np.void], timestamps: Times, x: Coordinates, y: Coordinates, polarities: Polarities
) -> None:
    for index in range(len(records)):
        record = records[index]
        timestamps[index] = np.int64(record["sec"]) * SECOND + np.int64(record["nanosec"])
        x[index], y[index], polarities[index] = record["x"], record["y"], record["polarity"] != 0
