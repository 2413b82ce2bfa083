"""Prophesee's EVT4: 32-bit words with EVT2's fields. A vector word is followed by an untyped 32-bit mask."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.codecs.counters import UNKNOWN, unwrap_counter
from evhdr_ros.events.batch import Events, Triggers
from evhdr_ros.jit import count_ones, index, kernel, trailing_zeros

TRIGGER, EVENT_OFF, EVENT_ON, VECTOR_OFF, VECTOR_ON, TIME_HIGH = 0x9, 0xA, 0xB, 0xC, 0xD, 0xE
MASK_LENGTH = 32

Words = NDArray[np.uint32]


class Evt4Decoder:
    """Decodes one EVT4 stream, which may be split at any word. Events before the first time-high are dropped."""

    def __init__(self) -> None:
        self._time_high = UNKNOWN
        self._vector_word = 0  # a vector word whose mask has not arrived, or 0

    def decode(self, words: Words) -> tuple[Events, Triggers]:
        """Return the events and triggers of the next `words`, with timestamps in nanoseconds."""
        events = Events.empty(_bound_event_count(words))
        edges = Triggers(np.empty(len(words), np.int64), np.empty(len(words), np.bool_))
        self._time_high, self._vector_word, event_count, trigger_count = _decode_words(
            words, self._time_high, self._vector_word, *events.columns, *edges
        )
        return events[:event_count], Triggers(edges.t[:trigger_count].copy(), edges.rising[:trigger_count].copy())


@kernel
def _bound_event_count(words: Words) -> int:
    count = len(words) + MASK_LENGTH
    for offset in range(1, len(words)):
        if VECTOR_OFF <= words[offset - 1] >> 28 <= VECTOR_ON:
            count += count_ones(np.int64(words[offset]))
    return count


@kernel
def _decode_words(
    words: Words,
    time_high: int,
    vector_word: int,
    ts: NDArray,
    xs: NDArray,
    ys: NDArray,
    ps: NDArray,
    trigger_ts: NDArray,
    rising: NDArray,
) -> tuple[int, int, int, int]:
    """Fill the output arrays. Returns the new time-high and vector word, the event count and the trigger count."""
    event_count = trigger_count = 0
    for offset in range(len(words)):
        word: Any = np.int64(words[offset])
        word_type, bits = word >> 28, 1
        if vector_word:
            word, bits, vector_word = vector_word, word, 0
        elif not EVENT_OFF <= word_type <= EVENT_ON:
            if word_type == TIME_HIGH:
                time_high = unwrap_counter(word & 0xFFFFFFF, time_high, 28)
            elif VECTOR_OFF <= word_type <= VECTOR_ON:
                vector_word = word
            elif word_type == TRIGGER and time_high >= 0:
                trigger_ts[trigger_count], rising[trigger_count] = 1000 * (time_high << 6 | word >> 22 & 0x3F), word & 1
                trigger_count += 1
            continue
        time_ns = 1000 * (time_high << 6 | word >> 22 & 0x3F)
        while bits and time_high >= 0:
            slot, x = index(event_count), (word >> 11 & 0x7FF) + trailing_zeros(bits)
            ts[slot], xs[slot], ys[slot], ps[slot] = time_ns, x, word & 0x7FF, word >> 28 & 1
            event_count, bits = event_count + 1, bits & (bits - 1)
    return time_high, vector_word, event_count, trigger_count
