"""Decodes the serialized messages of an event topic, and detects losses, wraps and restarts from their headers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.codecs.evt3 import WRAP_PERIOD_NS, Evt3Decoder, has_reserved_words
from evhdr_ros.codecs.registry import PACKET_CODECS
from evhdr_ros.events.batch import MILLISECOND, SECOND, Events, StreamError, Triggers
from evhdr_ros.events.timestamp_filter import DISCONTINUITY_CONFIRMATION_COUNT, MAX_JITTER_NS
from evhdr_ros.messages import event_messages

MAX_CONTINUOUS_STEP_NS = 250 * MILLISECOND  # between two packets of an uninterrupted stream
SAME_CLOCK_TOLERANCE_NS = MILLISECOND // 2
MAX_LOST_PACKETS = 1 << 20  # a larger jump of seq is a corrupt header
MAX_ENCODING_LENGTH = 20  # characters quoted in an error message


@dataclass(slots=True)
class DecodedMessage:
    """The content of one message. Times are nanoseconds."""

    width: int
    height: int
    stamp: int  # of the header, in host time
    events: Events
    triggers: Triggers = Triggers.get_empty()  # noqa: RUF009
    stamp_sensor_time_ns: int | None = None  # the sensor time that corresponds to `stamp`
    clock: int | None = None  # the sensor time reached, which also advances without events
    frame_id: str = ""
    encoding: str = ""  # empty for an EventArray
    lost_packet_count: int = 0  # the number of packets missing before this one
    is_restart: bool = False  # the driver restarted, or the bag looped


class StreamPosition(NamedTuple):
    sensor_time_ns: int
    stamp_ns: int


class MessageDecoder:
    """Decodes the messages of one topic of `message_type`, in order. `ros1` selects ROS 1 serialization."""

    def __init__(self, message_type: str, ros1: bool = False) -> None:
        self._parse_message = event_messages.create_parser(message_type, ros1)
        self._evt3_decoder = Evt3Decoder()
        self._last_seq: int | None = None
        self._last_stamp_ns = 0
        self._position: StreamPosition | None = None  # of the last message that had a sensor time
        self._offset_ns: int | None = None  # sensor time minus header stamp

    def decode(self, data: bytes | memoryview) -> DecodedMessage:
        """Decode the next message. Raises `StreamError` for an invalid one, which does not affect later messages."""
        message = self._parse_message(data)
        if isinstance(message, event_messages.EventArray):
            decoded = self._decode_array(message)
        else:
            decoded = self._decode_packet(message)
        decoded.frame_id = message.frame_id
        if decoded.stamp_sensor_time_ns is not None:
            self._offset_ns = decoded.stamp_sensor_time_ns - decoded.stamp
        elif decoded.clock is None and self._offset_ns is not None and decoded.stamp:
            decoded.clock = decoded.stamp + self._offset_ns
        return decoded

    def _decode_array(self, message: event_messages.EventArray) -> DecodedMessage:
        decoded = DecodedMessage(message.width, message.height, message.stamp, message.events)
        times = message.events.t
        if not len(times):
            return decoded
        first_ns, middle_ns, last_ns = times.item(0), times.item(len(times) // 2), times.item(-1)
        # Some drivers stamp in the events' clock, and the others with the time of publication.
        is_same_clock = first_ns - SAME_CLOCK_TOLERANCE_NS <= message.stamp <= last_ns + SAME_CLOCK_TOLERANCE_NS
        decoded.stamp_sensor_time_ns = message.stamp if is_same_clock else last_ns
        if self._position is not None and len(times) > DISCONTINUITY_CONFIRMATION_COUNT:
            # This detects a loop one window earlier than the timestamp filter does.
            decoded.is_restart = (
                message.stamp < self._position.stamp_ns - MAX_JITTER_NS
                and int(times.max()) < self._position.sensor_time_ns - MAX_JITTER_NS
            )
        self._position = StreamPosition(min(first_ns, middle_ns, last_ns), message.stamp)
        return decoded

    def _decode_packet(self, packet: event_messages.EventPacket) -> DecodedMessage:
        skipped_count = 0 if self._last_seq is None else packet.seq - self._last_seq - 1
        is_rewound = skipped_count < -1 or (skipped_count != 0 and packet.stamp < self._last_stamp_ns)
        decoded = self._decode_payload(packet, is_interrupted=skipped_count not in (0, -1) or is_rewound)
        self._last_seq, self._last_stamp_ns = packet.seq, packet.stamp
        decoded.encoding = packet.encoding
        decoded.lost_packet_count = skipped_count if 0 < skipped_count < MAX_LOST_PACKETS else 0
        times = decoded.events.t
        first_ns, last_ns = (times.item(0), times.item(-1)) if len(times) else (decoded.clock, decoded.clock)
        if first_ns is None or last_ns is None:
            if is_rewound:
                self._evt3_decoder, self._position, decoded.is_restart = Evt3Decoder(), None, True
            return decoded
        if self._position is not None:
            advance_ns = first_ns - self._position.sensor_time_ns
            is_evt3 = packet.encoding == "evt3"
            step_ns = advance_ns - round(advance_ns / WRAP_PERIOD_NS) * WRAP_PERIOD_NS if is_evt3 else advance_ns
            # A corrupt header alone must not restart a stream whose sensor time is continuous.
            decoded.is_restart = is_rewound and not _is_continuous(step_ns)
            if is_evt3 and (decoded.is_restart or packet.stamp):
                elapsed_ns = packet.stamp - self._position.stamp_ns
                wrap_count = (
                    -(first_ns // WRAP_PERIOD_NS) if decoded.is_restart else _count_missed_wraps(advance_ns, elapsed_ns)
                )
                self._add_wraps(decoded, wrap_count)
                first_ns, last_ns = first_ns + wrap_count * WRAP_PERIOD_NS, last_ns + wrap_count * WRAP_PERIOD_NS
        # metavision_driver and libcaer_driver read the host's clock when data arrives, which is after its last event.
        # A mono packet has the time of its first event instead.
        decoded.stamp_sensor_time_ns = first_ns if packet.encoding == "mono" else last_ns
        # The last time of a long packet may be corrupt, so the next packet is not compared with it.
        if _is_continuous(last_ns - first_ns):
            self._position = StreamPosition(last_ns, packet.stamp + last_ns - first_ns)
        elif self._position is None or decoded.is_restart:
            self._position = StreamPosition(first_ns, packet.stamp)
        return decoded

    def _decode_payload(self, packet: event_messages.EventPacket, is_interrupted: bool) -> DecodedMessage:
        if packet.encoding == "evt3":
            return self._decode_evt3(packet, is_interrupted)
        if packet.encoding in PACKET_CODECS:
            decode_words, word_dtype = PACKET_CODECS[packet.encoding]
            events = decode_words(_get_words(packet, word_dtype), packet.time_base)
            return DecodedMessage(packet.width, packet.height, packet.stamp, events)
        encoding = packet.encoding[:MAX_ENCODING_LENGTH]
        if encoding.lower().startswith("evt2"):
            raise StreamError(f"encoding {encoding!r} (EVT2 or EVT2.1) is not supported; set the driver to EVT3")
        raise StreamError(f"unknown encoding {encoding!r}; set the driver to evt3, {', '.join(PACKET_CODECS)}")

    def _decode_evt3(self, packet: event_messages.EventPacket, is_interrupted: bool) -> DecodedMessage:
        decoder = self._evt3_decoder
        if is_interrupted:
            decoder.resynchronize()
        previous_clock_ns, words = decoder.clock, _get_words(packet, np.uint16)
        events, triggers = decoder.decode(words)
        jump_ns = (decoder.clock or 0) - (previous_clock_ns or 0)
        if jump_ns > SECOND and has_reserved_words(words):
            decoder.resynchronize()
            raise StreamError(
                f"corrupt EVT3 packet seq={packet.seq}: "
                f"timestamp advanced {jump_ns / SECOND:.1f} s and words have reserved types"
            )
        return DecodedMessage(packet.width, packet.height, packet.stamp, events, triggers, clock=decoder.clock)

    def _add_wraps(self, decoded: DecodedMessage, wrap_count: int) -> None:
        if wrap_count:
            self._evt3_decoder.add_wraps(wrap_count)
            decoded.events.t[:] += wrap_count * WRAP_PERIOD_NS
            decoded.triggers.t[:] += wrap_count * WRAP_PERIOD_NS
            decoded.clock = self._evt3_decoder.clock


def _is_continuous(step_ns: int) -> bool:
    return -MAX_JITTER_NS < step_ns < MAX_CONTINUOUS_STEP_NS


def _count_missed_wraps(advance_ns: int, elapsed_ns: int) -> int:
    """Return the EVT3 periods missing from the sensor's `advance_ns`, given the host's `elapsed_ns`."""
    wrap_count = round((elapsed_ns - advance_ns) / WRAP_PERIOD_NS)
    clocks_agree = abs(elapsed_ns - advance_ns - wrap_count * WRAP_PERIOD_NS) < MAX_CONTINUOUS_STEP_NS
    # If sensor time is continuous and the clocks disagree, the host's clock was set.
    return wrap_count if clocks_agree or not -MAX_JITTER_NS < advance_ns < SECOND else 0


def _get_words(packet: event_messages.EventPacket, word_dtype: type[np.integer]) -> NDArray:
    if len(packet.payload) % np.dtype(word_dtype).itemsize:
        raise StreamError(f"{len(packet.payload)} bytes are not a whole number of {packet.encoding} words")
    words = np.frombuffer(packet.payload, word_dtype)
    return words if words.flags.aligned else np.frombuffer(bytes(packet.payload), word_dtype)
