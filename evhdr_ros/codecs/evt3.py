"""Prophesee's EVT3: 16-bit words, with decoder state that persists between packets."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events.batch import Events, Triggers
from evhdr_ros.jit import count_ones, index, kernel, trailing_zeros
from evhdr_ros.jit.simd import (
    LANE_COUNT,
    MATCH_WORD_COUNT,
    Uint16x8,
    broadcast_word,
    create_shuffle_control,
    get_last_lane,
    load_vector,
    match_bytes,
    or_vectors,
    shuffle_lanes,
    store_vector,
)

ROW, SINGLE, VECTOR_BASE, VECTOR_12, VECTOR_8, TIME_LOW, TIME_HIGH, TRIGGER = 0x0, 0x2, 0x3, 0x4, 0x5, 0x6, 0x8, 0xA
TYPE_MASK, VECTOR_TYPE_MASK = 0xF0, 0xE0  # of a word's upper byte; the second matches both vector types
WRAP_PERIOD_NS = 1000 << 24  # nanoseconds after which the timestamp wraps
RESERVED_TYPES, MAX_RESERVED_WORDS = (0x1, 0xB, 0xC, 0xD), 4
MAX_STEP_BACK = 10  # a larger decrease of time-high is a wrap
BLOCK_LENGTH = 2048  # words; small enough for 16-bit counters

HIGH, PREVIOUS_HIGH, LOW, Y, BASE, POLARITY, SYNC = range(7)  # indices into the state array
UNSYNCHRONIZED, AWAITING_LOW, SYNCHRONIZED = range(3)  # values of state[SYNC]

# Shuffle tables, with one row for each 8-bit lane mask.
_LANE_IS_SET = np.arange(1 << LANE_COUNT)[:, None] >> np.arange(LANE_COUNT) & 1
_LAST_SET_LANE = np.maximum.accumulate(np.where(_LANE_IS_SET, np.arange(LANE_COUNT), -1), 1)
COMPACT_ORDER = create_shuffle_control(
    np.argsort(1 - _LANE_IS_SET, kind="stable")
).ravel()  # moves the set lanes to the front
FILL_ORDER = create_shuffle_control(_LAST_SET_LANE).ravel()  # gives each lane the nearest set lane at or before it
CARRY_ORDER = create_shuffle_control(
    np.where(_LAST_SET_LANE < 0, LANE_COUNT - 1, -1)
).ravel()  # or else the previous group's last lane

Words = NDArray[np.uint16]
State = NDArray[np.int64]


class Evt3Decoder:
    """Decodes one EVT3 stream, which may be split at any word.

    Events are dropped until a time-high word and then a time-low word have arrived, because a live stream is joined at
    an arbitrary position. With `require_time_low=False`, as for a file, time-low is 0 until its first word.
    """

    def __init__(self, require_time_low: bool = True) -> None:
        self._state = np.zeros(SYNC + 1, np.int64)
        self._state[[HIGH, PREVIOUS_HIGH]] = -1
        self._require_time_low = require_time_low
        self.clock: int | None = None  # the latest sensor time in nanoseconds; it also advances without events

    def decode(self, words: Words) -> tuple[Events, Triggers]:
        """Return the events and triggers of the next `words`, with timestamps in nanoseconds."""
        t, x, y, p, edges, self.clock = _decode_words(words, self._state, self._require_time_low)
        return Events(t, x, y, p), Triggers(edges >> 1, edges & 1 > 0) if len(edges) else Triggers.get_empty()

    def resynchronize(self) -> None:
        """Drop events until the next time words. Call after words were lost."""
        self._state[SYNC], self.clock = UNSYNCHRONIZED, None

    def add_wraps(self, wrap_count: int) -> None:
        """Shift the decoder's time by `wrap_count` times `WRAP_PERIOD_NS`."""
        self._state[[HIGH, PREVIOUS_HIGH]] = self._state[HIGH] + (wrap_count << 12)
        self.clock = None if self.clock is None else self.clock + wrap_count * WRAP_PERIOD_NS


def has_reserved_words(words: Words) -> bool:
    """Return whether over `MAX_RESERVED_WORDS` words have a reserved type, as a quarter of random words do."""
    return int(np.isin(words >> 12, RESERVED_TYPES).sum()) > MAX_RESERVED_WORDS


@kernel
def _get_time_ns(state: State) -> int:
    return ((state[HIGH] << 12) + (state[LOW] & 0xFFF)) * 1000


@kernel
def _update_time_high(state: State, value: int) -> None:
    high, previous_high = state[HIGH], state[PREVIOUS_HIGH]
    step = ((value - high + MAX_STEP_BACK) & 0xFFF) - MAX_STEP_BACK
    step_from_previous = (value - previous_high) & 0xFFF
    if state[SYNC] == UNSYNCHRONIZED and previous_high < 0:
        state[HIGH] = state[PREVIOUS_HIGH] = value
    elif step:
        # After one corrupt word, time-high returns to its previous value; that is not a wrap.
        follows_outlier = step > MAX_STEP_BACK and step_from_previous <= 1
        state[HIGH] = previous_high + step_from_previous if follows_outlier else high + step
        state[PREVIOUS_HIGH], state[LOW] = high, 0


@kernel
def _synchronize_time(words: Words, state: State, require_time_low: bool) -> int:
    """Consume words until the time is known, and return their count."""
    offset = 0
    while state[SYNC] != SYNCHRONIZED and offset < len(words):
        word_type, value = words[offset] >> 12, np.int64(words[offset] & 0xFFF)
        if word_type == TIME_HIGH:
            _update_time_high(state, value)
            state[SYNC] = AWAITING_LOW if require_time_low else SYNCHRONIZED
        elif word_type == TIME_LOW and state[SYNC] == AWAITING_LOW:
            state[LOW], state[SYNC] = value, SYNCHRONIZED
        elif word_type == ROW:
            state[Y] = value
        offset += 1
    return offset


@kernel
def _count_outputs(words: Words) -> tuple[int, int]:
    """Return an upper bound of the event count, and the exact trigger count."""
    event_count = trigger_count = 0
    for start in range(0, len(words), BLOCK_LENGTH):
        block = words[start : start + BLOCK_LENGTH]
        singles = vectors = triggers = np.uint16(0)  # 16-bit counters vectorize to 16 words per instruction
        for offset in range(len(block)):
            word_type = np.uint16(block[offset] >> 12)
            singles = np.uint16(singles + (word_type == SINGLE))
            triggers = np.uint16(triggers + (word_type == TRIGGER))
            vectors = np.uint16(vectors + (np.uint16(word_type | 1) == VECTOR_8))
        event_count += int(singles) + 12 * int(vectors)
        trigger_count += int(triggers)
    return event_count, trigger_count


@kernel
def _decode_words(
    packet: Words, state: State, require_time_low: bool
) -> tuple[NDArray, NDArray, NDArray, NDArray, NDArray, int | None]:
    """Return t, x, y, p, the triggers as `time_ns << 1 | rising`, and the latest sensor time."""
    packet = packet[_synchronize_time(packet, state, require_time_low) :]
    capacity, trigger_count = _count_outputs(packet)
    ts, ps, edges = np.empty(capacity, np.int64), np.empty(capacity, np.uint8), np.empty(trigger_count, np.int64)
    xs, ys = np.empty(capacity + LANE_COUNT, np.uint16), np.empty(capacity + LANE_COUNT, np.uint16)
    words = np.empty(BLOCK_LENGTH + MATCH_WORD_COUNT + 1, np.uint16)
    lows = np.empty(min(capacity, 12 * BLOCK_LENGTH) + LANE_COUNT, np.uint16)
    count = trigger_count = 0
    for start in range(0, len(packet), BLOCK_LENGTH):
        block = packet[start : start + BLOCK_LENGTH]
        for offset in range(len(block)):
            words[offset] = block[offset]
        words[len(block)] = TRIGGER << 12  # a sentinel that stops _scan_words
        offset, unpacked = 0, count
        while offset <= len(block):
            offset, scanned_count = _scan_words(words, offset, state, xs[count:], ys[count:], lows[count - unpacked :])
            count += scanned_count
            if offset < len(block) and words[offset] >> 12 == TRIGGER:
                edges[trigger_count] = _get_time_ns(state) << 1 | words[offset] & 1
                trigger_count += 1
            else:
                high_ns = state[HIGH] * 4096_000
                _unpack_fields(high_ns, lows, ts[unpacked:count], xs[unpacked:], ys[unpacked:], ps[unpacked:])
                unpacked = count
                if offset < len(block):
                    _update_time_high(state, np.int64(words[offset] & 0xFFF))
            offset += 1
    time_ns = _get_time_ns(state) if state[SYNC] == SYNCHRONIZED else None
    return ts[:count], xs[:count], ys[:count], ps[:count], edges, time_ns


@kernel
def _fill_forward(group: Uint16x8, lane_mask: int, previous: Uint16x8) -> Uint16x8:
    """Give each lane the last word of `group` at or before it that `lane_mask` selects, or else that of `previous`."""
    row = LANE_COUNT * lane_mask
    return or_vectors(
        shuffle_lanes(group, load_vector(FILL_ORDER, row)), shuffle_lanes(previous, load_vector(CARRY_ORDER, row))
    )


@kernel
def _scan_words(words: Words, offset: int, state: State, xs: Words, ys: Words, lows: Words) -> tuple[int, int]:
    """Store each event's x, y and time-low words, up to the next trigger or changed time-high.

    Returns the offset of that word, and the event count. Row, time-low and single-event words come in an unpredictable
    order, so they are separated eight at a time without branches.
    """
    low, y, base, polarity = broadcast_word(state[LOW]), broadcast_word(state[Y]), state[BASE], state[POLARITY]
    data, high_word, count = words.view(np.uint8), TIME_HIGH << 12 | state[HIGH] & 0xFFF, 0
    while True:
        type_byte = 2 * offset + 1
        same_high = match_bytes(data, type_byte, 0xFF, high_word >> 8)
        same_high &= match_bytes(data, type_byte - 1, 0xFF, high_word & 0xFF)
        scalar_mask = match_bytes(data, type_byte, TYPE_MASK, TIME_HIGH << 4) ^ same_high
        scalar_mask |= match_bytes(data, type_byte, TYPE_MASK, TRIGGER << 4)
        scalar_mask |= match_bytes(data, type_byte, TYPE_MASK, VECTOR_BASE << 4)
        scalar_mask |= match_bytes(data, type_byte, VECTOR_TYPE_MASK, VECTOR_12 << 4)
        simd_mask = ~scalar_mask & (scalar_mask - 1)  # the lanes before the first word that needs scalar code
        single_mask = match_bytes(data, type_byte, TYPE_MASK, SINGLE << 4) & simd_mask
        row_mask = match_bytes(data, type_byte, TYPE_MASK, ROW << 4) & simd_mask
        low_mask = match_bytes(data, type_byte, TYPE_MASK, TIME_LOW << 4) & simd_mask
        for lane in range(0, MATCH_WORD_COUNT, LANE_COUNT):
            if not simd_mask >> lane:
                break
            group, event_mask = load_vector(words, offset + lane), single_mask >> lane & 0xFF
            y = _fill_forward(group, row_mask >> lane & 0xFF, y)
            low = _fill_forward(group, low_mask >> lane & 0xFF, low)
            order = load_vector(COMPACT_ORDER, LANE_COUNT * event_mask)
            store_vector(xs, count, shuffle_lanes(group, order))
            store_vector(ys, count, shuffle_lanes(y, order))
            store_vector(lows, count, shuffle_lanes(low, order))
            count += count_ones(event_mask)
        if not scalar_mask:
            offset += MATCH_WORD_COUNT
            continue
        offset += trailing_zeros(scalar_mask)
        if not VECTOR_BASE <= words[offset] >> 12 <= VECTOR_8:
            state[LOW], state[Y], state[BASE], state[POLARITY] = get_last_lane(low), get_last_lane(y), base, polarity
            return offset, count
        while VECTOR_BASE <= words[index(offset)] >> 12 <= VECTOR_8:
            word, offset = np.int64(words[index(offset)]), offset + 1
            if word >> 12 == VECTOR_BASE:
                base, polarity = word & 0x7FF, word & 0x800
                continue
            length = 12 if word >> 12 == VECTOR_12 else 8
            bits = word & ((1 << length) - 1)
            while bits:
                slot = index(count)
                xs[slot], ys[slot], lows[slot] = (
                    polarity | min(base + trailing_zeros(bits), 0x7FF),
                    get_last_lane(y),
                    get_last_lane(low),
                )
                count, bits = count + 1, bits & (bits - 1)
            base = min(base + length, 0x7FF)


@kernel
def _unpack_fields(high_ns: int, lows: Words, ts: NDArray, xs: Words, ys: Words, ps: NDArray) -> None:
    """Convert the words that `_scan_words` stored to column values, in separate loops so that each vectorizes."""
    for slot in range(len(ts)):
        ts[slot] = high_ns + np.int64(np.int32(lows[slot] & 0xFFF) * np.int32(1000))
    for slot in range(len(ts)):
        ps[slot] = xs[slot] >> 11 & 1
        xs[slot] &= 0x7FF
    for slot in range(len(ts)):
        ys[slot] &= 0x7FF
