"""libcaer_driver's `libcaer` and `libcaer_cmp` encodings of EventPacket. Neither keeps state between packets."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.batch import MAX_SENSOR_SIDE, Coordinates, Events, Polarities, Times
from evhdr_ros.jit import index, kernel, trailing_zeros

TIME_HIGH, TIME_LOW, COLUMN, SINGLE, VECTOR_BASE, VECTOR_8 = range(6)  # word types of libcaer_cmp


def decode_libcaer_cmp(words: NDArray[np.uint16], time_base: int) -> Events:
    """Return the events of one `libcaer_cmp` packet; `time_base` is in nanoseconds."""
    buffer = Events.empty(_count_cmp_events(words) + 1)  # the branchless loop writes one slot past the last event
    _decode_cmp_words(words, time_base, *buffer.columns)
    return buffer[:-1]


def decode_libcaer(words: NDArray[np.int64], time_base: int) -> Events:
    """Return the events of one `libcaer` packet; `time_base` is in nanoseconds."""
    events = Events.empty(len(words))
    _decode_words(words, time_base, *events.columns)
    return events


@kernel
def _count_cmp_events(words: NDArray[np.uint16]) -> int:
    count = 0
    for word in words:
        count += word >> 12 == SINGLE
        for bit in range(8):
            count += (word >> 12 == VECTOR_8) & (word >> bit)
    return count


@kernel
def _decode_cmp_words(
    words: NDArray[np.uint16], time_base: int, ts: Times, xs: Coordinates, ys: Coordinates, ps: Polarities
) -> None:
    high = low = x = base = polarity = count = 0
    for word in words:
        word_type, value = int(word) >> 12, int(word) & 0xFFF
        high = value if word_type == TIME_HIGH else high
        low = value if word_type == TIME_LOW else low
        x = value & 0x7FF if word_type == COLUMN else x
        t, slot = time_base + 1000 * (high << 12 | low), index(count)
        ts[slot], xs[slot], ys[slot], ps[slot] = t, x, value & 0x7FF, value >> 11
        count += word_type == SINGLE
        if word_type == VECTOR_BASE:
            base, polarity = value & 0x7FF, value >> 11
        elif word_type == VECTOR_8:
            bits = value & 0xFF
            while bits:
                ts[count], xs[count], ys[count], ps[count] = t, x, base + trailing_zeros(bits), polarity
                count += 1
                bits &= bits - 1
            base = min(base + 8, MAX_SENSOR_SIDE)


@kernel
def _decode_words(
    words: NDArray[np.int64], time_base: int, ts: Times, xs: Coordinates, ys: Coordinates, ps: Polarities
) -> None:
    for slot, word in enumerate(words):
        # The counter wraps at 2^31. Comparing with the first event prevents one outlier from counting as a wrap.
        first_us, time_us = words[0] >> 32, word >> 32
        if first_us - time_us > 1 << 30:
            time_us += 1 << 31
        ts[slot] = time_base + 1000 * time_us
        xs[slot], ys[slot], ps[slot] = word >> 17 & 0x7FFF, word >> 2 & 0x7FFF, word >> 1 & 1
