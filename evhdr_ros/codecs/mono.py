"""The `mono` encoding of EventPacket: one 64-bit word for each event."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.batch import Coordinates, Events, Polarities, Times
from evhdr_ros.jit import kernel


def decode_mono(words: NDArray[np.int64], time_base: int) -> Events:
    """Return the events of one packet; `time_base` is in nanoseconds."""
    events = Events.empty(len(words))
    _decode_words(words, time_base, *events.columns)
    return events


def encode_mono(events: Events, time_base: int) -> NDArray[np.int64]:
    """Return the words of `events`, whose times must lie within 2^32 ns after `time_base`."""
    x, y, p = (column.astype(np.int64) for column in (events.x, np.minimum(events.y, 0x7FFF), events.p))
    return (events.t - time_base) | x << 32 | y << 48 | p << 63


@kernel
def _decode_words(
    words: NDArray[np.int64], time_base: int, ts: Times, xs: Coordinates, ys: Coordinates, ps: Polarities
) -> None:
    for slot, word in enumerate(words):
        ts[slot] = time_base + (word & 0xFFFFFFFF)
        xs[slot], ys[slot], ps[slot] = word >> 32 & 0xFFFF, word >> 48 & 0x7FFF, word < 0
