"""jAER's AEDAT 2.0: big-endian pairs of a 32-bit address and a 32-bit microsecond timestamp."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.codecs.counters import UNKNOWN, unwrap_counter
from evhdr_ros.events.batch import Events, Triggers
from evhdr_ros.jit import index, kernel


class AddressLayout(NamedTuple):
    """Bit positions in an address. They depend on the sensor, not on the file version."""

    x_shift: int
    y_shift: int
    polarity_shift: int
    non_event_mask: int  # an address with any of these bits is a frame sample, an IMU sample or a special event


DAVIS_LAYOUT = AddressLayout(x_shift=12, y_shift=22, polarity_shift=11, non_event_mask=1 << 31 | 1 << 10)
DVS640_LAYOUT = AddressLayout(x_shift=1, y_shift=11, polarity_shift=0, non_event_mask=1 << 31)


class Aedat2Decoder:
    """Decodes the polarity events of one stream. Coordinates are as stored, with the origin at the lower right."""

    def __init__(self, layout: AddressLayout = DAVIS_LAYOUT) -> None:
        self._layout = layout
        self._time_us = UNKNOWN

    def decode(self, words: NDArray[np.int64]) -> tuple[Events, Triggers]:
        """Return the events of the next 8-byte records, with timestamps in nanoseconds, and no triggers."""
        events = Events.empty(len(words))
        self._time_us, event_count = _decode_words(words.byteswap(), self._time_us, *self._layout, *events.columns)
        return events[:event_count], Triggers.get_empty()


@kernel
def _decode_words(
    words: NDArray[np.int64],
    time_us: int,
    x_shift: int,
    y_shift: int,
    polarity_shift: int,
    non_event_mask: int,
    ts: NDArray,
    xs: NDArray,
    ys: NDArray,
    ps: NDArray,
) -> tuple[int, int]:
    event_count = 0
    for word in words:
        address, slot = word >> 32, index(event_count)
        if not address & non_event_mask:
            time_us = unwrap_counter(word & 0xFFFFFFFF, time_us, 32)
            ts[slot], ps[slot] = 1000 * time_us, address >> polarity_shift & 1
            xs[slot], ys[slot] = address >> x_shift & 0x3FF, address >> y_shift & 0x1FF
            event_count += 1
    return time_us, event_count
