"""iniVation's AEDAT 3.1: a sequence of libcaer packets, each with a 28-byte header."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.codecs.unaligned import Bytes, load_uint16, load_uint32
from evhdr_ros.events.batch import Events, StreamError, Triggers
from evhdr_ros.jit import index, kernel

HEADER_SIZE, EVENT_SIZE = 28, 8
# Byte offsets of the header's fields.
TYPE_FIELD, SOURCE_FIELD, EVENT_SIZE_FIELD, OVERFLOW_FIELD, CAPACITY_FIELD, COUNT_FIELD = 0, 2, 4, 12, 16, 20
SPECIAL_PACKET, POLARITY_PACKET, MAX_PACKET_TYPE = 0, 1, 0xFF
RISING_EDGE, FALLING_EDGE = 2, 3  # special event types of the external input
MAX_PACKET_SIZE = 1 << 28
MAX_OVERFLOW = 1 << 20  # periods of 2^31 microseconds that fit int64 nanoseconds


def decode_aedat3(data: Bytes, source_id: int) -> tuple[Events, Triggers, int]:
    """Decode the complete packets at the start of `data`, keeping the valid events of camera `source_id`.

    Returns the events and triggers, with timestamps in nanoseconds, and the number of bytes consumed. Decoding stops
    before an incomplete or invalid packet. Raises `StreamError` if the first packet's header is invalid.
    """
    capacity = len(data) // EVENT_SIZE
    events, edges = Events.empty(capacity), Triggers(np.empty(capacity, np.int64), np.empty(capacity, np.bool_))
    offset, event_count, trigger_count, is_valid = _decode_packets(data, source_id, *events.columns, *edges)
    if not is_valid and not offset:
        raise StreamError(f"invalid AEDAT 3.1 packet header {data[:HEADER_SIZE].tobytes().hex()}")
    return events[:event_count], Triggers(edges.t[:trigger_count].copy(), edges.rising[:trigger_count].copy()), offset


@kernel
def _decode_packets(
    data: Bytes,
    source_id: int,
    ts: NDArray,
    xs: NDArray,
    ys: NDArray,
    ps: NDArray,
    trigger_ts: NDArray,
    rising: NDArray,
) -> tuple[int, int, int, bool]:
    offset = event_count = trigger_count = 0
    while offset + HEADER_SIZE <= len(data):
        packet_type, event_size = load_uint16(data, offset + TYPE_FIELD), load_uint32(data, offset + EVENT_SIZE_FIELD)
        capacity, count = load_uint32(data, offset + CAPACITY_FIELD), load_uint32(data, offset + COUNT_FIELD)
        overflow = load_uint32(data, offset + OVERFLOW_FIELD)
        has_events = packet_type <= POLARITY_PACKET
        if (
            packet_type > MAX_PACKET_TYPE
            or not count <= capacity <= MAX_PACKET_SIZE // max(event_size, 1)
            or (has_events and (event_size != EVENT_SIZE or overflow > MAX_OVERFLOW))
        ):
            return offset, event_count, trigger_count, False
        start = offset + HEADER_SIZE
        if start + capacity * event_size > len(data):
            break
        if has_events and load_uint16(data, offset + SOURCE_FIELD) == source_id:
            for event_offset in range(start, start + count * EVENT_SIZE, EVENT_SIZE):
                word = load_uint32(data, event_offset)  # bit 0 marks a valid event
                time_ns = 1000 * (overflow << 31 | load_uint32(data, event_offset + 4))
                if packet_type == POLARITY_PACKET:
                    slot = index(event_count)
                    ts[slot], xs[slot], ys[slot], ps[slot] = time_ns, word >> 17, word >> 2 & 0x7FFF, word >> 1 & 1
                    event_count += word & 1
                elif word & 1 and RISING_EDGE <= word >> 1 & 0x7F <= FALLING_EDGE:
                    trigger_ts[trigger_count], rising[trigger_count] = time_ns, word >> 1 & 0x7F == RISING_EDGE
                    trigger_count += 1
        offset = start + capacity * event_size
    return offset, event_count, trigger_count, True
