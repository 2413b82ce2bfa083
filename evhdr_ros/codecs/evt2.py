"""Prophesee's EVT2 and EVT2.1. An EVT2.1 word is an EVT2 word and a mask of the 32 pixels that start at its x."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.codecs.counters import UNKNOWN, unwrap_counter
from evhdr_ros.events.batch import Events, Triggers
from evhdr_ros.jit import count_ones, index, kernel, trailing_zeros

EVENT_ON, TIME_HIGH, TRIGGER = 0x1, 0x8, 0xA  # word types; 0x0 is an OFF event

Words = NDArray[np.uint32]


class Evt2Decoder:
    """Decodes one EVT2 stream, which may be split at any word. Events before the first time-high are dropped."""

    def __init__(self) -> None:
        self._time_high = UNKNOWN

    def decode(self, words: NDArray) -> tuple[Events, Triggers]:
        """Return the events and triggers of the next `words`, with timestamps in nanoseconds."""
        typed_words, masks = self._split_words(words)
        events = Events.empty(_count_mask_bits(masks))
        edges = Triggers(np.empty(len(words), np.int64), np.empty(len(words), np.bool_))
        self._time_high, event_count, trigger_count = _decode_words(
            typed_words, masks, self._time_high, *events.columns, *edges
        )
        return events[:event_count], Triggers(edges.t[:trigger_count].copy(), edges.rising[:trigger_count].copy())

    def _split_words(self, words: NDArray) -> tuple[Words, Words]:
        return words, np.ones_like(words)


class Evt21Decoder(Evt2Decoder):
    """Decodes uint64 EVT2.1 words. With `legacy_order`, the typed 32 bits precede the mask in memory."""

    def __init__(self, legacy_order: bool = False) -> None:
        super().__init__()
        self._legacy_order = legacy_order

    def _split_words(self, words: NDArray) -> tuple[Words, Words]:
        first_halves, second_halves = words.view(np.uint32).reshape(-1, 2).T
        return (first_halves, second_halves) if self._legacy_order else (second_halves, first_halves)


@kernel
def _count_mask_bits(masks: Words) -> int:
    count = 0
    for offset in range(len(masks)):
        count += count_ones(np.int64(masks[offset]))
    return count


@kernel
def _decode_words(
    words: Words,
    masks: Words,
    time_high: int,
    ts: NDArray,
    xs: NDArray,
    ys: NDArray,
    ps: NDArray,
    trigger_ts: NDArray,
    rising: NDArray,
) -> tuple[int, int, int]:
    """Fill the output arrays. Returns the new time-high, the event count and the trigger count."""
    event_count = trigger_count = 0
    for offset in range(len(words)):
        word, bits = np.int64(words[offset]), np.int64(masks[offset])
        word_type, time_ns = word >> 28, 1000 * (time_high << 6 | word >> 22 & 0x3F)
        if word_type == TIME_HIGH:
            time_high = unwrap_counter(word & 0xFFFFFFF, time_high, 28)
        elif word_type == TRIGGER and time_high >= 0:
            trigger_ts[trigger_count], rising[trigger_count] = time_ns, word & 1
            trigger_count += 1
        elif word_type <= EVENT_ON and time_high >= 0:
            while bits:
                slot, x = index(event_count), (word >> 11 & 0x7FF) + trailing_zeros(bits)
                ts[slot], xs[slot], ys[slot], ps[slot] = time_ns, x, word & 0x7FF, word_type
                event_count, bits = event_count + 1, bits & (bits - 1)
    return time_high, event_count, trigger_count
