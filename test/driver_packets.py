"""Serialized event messages with the header stamps that real drivers give them."""

from itertools import pairwise

import numpy as np

from evhdr_ros.codecs.evt3_encoder import encode_evt3
from evhdr_ros.codecs.mono import encode_mono
from evhdr_ros.events import MILLISECOND
from evhdr_ros.messages.event_messages import EventArray, serialize_message
from support import HOST_OFFSET_NS, create_packet


def split_events(events, duration_ns=10 * MILLISECOND):
    boundaries = np.flatnonzero(np.diff(events.t // duration_ns)) + 1
    return [events[start:stop] for start, stop in pairwise([0, *boundaries, len(events)])]


def serialize_batch(events, encoding, stamp_ns, seq=0):
    """Return one message of a 64x48 sensor. `encoding` is "array", "evt3", "libcaer" or "mono"."""
    if encoding == "array":
        return serialize_message(EventArray(stamp_ns, "camera", 64, 48, events))
    time_base = 0 if encoding == "evt3" else int(events.t.min())
    if encoding == "libcaer":
        x, y, p = (column.astype(np.int64) for column in (events.x, events.y, events.p))
        payload = (events.t - time_base) // 1000 << 32 | x << 17 | y << 2 | p << 1 | 1
    else:
        payload = encode_evt3(events) if encoding == "evt3" else encode_mono(events, time_base)
    return create_packet(payload.tobytes(), encoding, stamp_ns, seq, time_base)


def create_driver_packets(events, encoding, offset_ns=HOST_OFFSET_NS, first_seq=0):
    """Return 10 ms messages. `offset_ns` is host time minus sensor time, and the transport has no delay."""
    stamped_index = 0 if encoding == "mono" else -1
    return [
        serialize_batch(batch, encoding, int(batch.t[stamped_index]) + offset_ns, seq)
        for seq, batch in enumerate(split_events(events), first_seq)
    ]
