"""Prophesee's DAT version 2: one 64-bit word for each event."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.codecs.counters import UNKNOWN, unwrap_counter
from evhdr_ros.events.batch import Events, Triggers
from evhdr_ros.jit import kernel


class DatDecoder:
    """Decodes one DAT stream, and unwraps its 32-bit microsecond counter."""

    def __init__(self) -> None:
        self._time_us = UNKNOWN

    def decode(self, words: NDArray[np.int64]) -> tuple[Events, Triggers]:
        """Return the events of the next `words`, with timestamps in nanoseconds. DAT has no triggers."""
        events = Events.empty(len(words))
        self._time_us = _decode_words(words, self._time_us, *events.columns)
        return events, Triggers.get_empty()


@kernel
def _decode_words(words: NDArray[np.int64], time_us: int, ts: NDArray, xs: NDArray, ys: NDArray, ps: NDArray) -> int:
    for slot, word in enumerate(words):
        time_us = unwrap_counter(word & 0xFFFFFFFF, time_us, 32)
        ts[slot], ps[slot] = 1000 * time_us, word >> 60 & 1
        xs[slot], ys[slot] = word >> 32 & 0x3FFF, word >> 46 & 0x3FFF
    return time_us
