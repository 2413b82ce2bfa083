"""Prophesee's Event Compression Format, the filter of its HDF5 files. Each chunk decodes independently.

A chunk is a header, run-length coded timestamps, and the coordinates and polarities in one of three layouts. Each
section's kernel returns the offset of the next section, or `INVALID` if the data ends early or a run is too long.
"""

import struct

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.codecs.unaligned import Bytes, load_uint8, load_uint16, load_uint32
from evhdr_ros.events.batch import Events, StreamError
from evhdr_ros.jit import index, inlined, kernel

HEADER = struct.Struct("<Iq")  # the event count with two layout flags, and the first timestamp
XP_PACKED, ALL_PACKED = 1, 2
Y_RUN_BITS, POLARITY_RUN_BITS = 5, 7
MAX_EVENT_COUNT = 65535
PADDING = 8  # slots past the event count that the kernels may write
INVALID = -1


def decode_ecf(chunk: bytes) -> Events:
    """Return the events of one chunk, with `t` in microseconds as stored. Raises `StreamError` on invalid data."""
    if len(chunk) < HEADER.size:
        raise StreamError(f"invalid ECF chunk: {len(chunk)} bytes are shorter than its header")
    flags, start_us = HEADER.unpack_from(chunk)
    count, data = flags >> 2, np.frombuffer(chunk, np.uint8)
    if count > MAX_EVENT_COUNT:
        raise StreamError(f"invalid ECF chunk: {count} events exceed the limit of {MAX_EVENT_COUNT}")
    events = Events.empty(count + PADDING)
    offset = _decode_timestamps(data, HEADER.size, count, start_us, events.t)
    if flags & ALL_PACKED:
        offset = _unpack_yxp(data, offset, count, events.x, events.y, events.p)
    else:
        offset = _decode_runs(data, offset, count, Y_RUN_BITS, events.y)
        if flags & XP_PACKED:
            offset = _unpack_xp(data, offset, count, events.x, events.p)
        else:
            offset = _decode_x_masks(data, offset, count, events.x)
            offset = _decode_runs(data, offset, count, POLARITY_RUN_BITS, events.p)
    if offset == INVALID:
        raise StreamError(f"invalid ECF chunk: its {len(chunk)} bytes do not encode {count} events")
    return events[:count]


@inlined
def _fill_run(values: NDArray, slot: int, run_length: int, value: int) -> int:
    # Most runs are short, and a fixed-length write avoids a mispredicted branch for each.
    for run_index in range(PADDING):
        values[index(slot + run_index)] = value
    for run_index in range(PADDING, run_length):
        values[index(slot + run_index)] = value
    return slot + run_length


@kernel
def _decode_timestamps(data: Bytes, offset: int, count: int, time_us: int, ts: NDArray) -> int:
    slot = shift = 0
    while slot < count:
        if offset >= len(data):
            return INVALID
        byte, offset = load_uint8(data, offset), offset + 1
        step, run_length = byte >> 4, byte & 0xF
        if step == 0xF:  # one nibble of a long step, least significant first
            time_us, shift = time_us + (run_length << min(shift, 60)), shift + 4
            continue
        if run_length == 0xF:
            if offset + 2 > len(data):
                return INVALID
            run_length, offset = load_uint16(data, offset), offset + 2
        if slot + run_length > count:
            return INVALID
        time_us, shift = time_us + step, 0
        slot = _fill_run(ts, slot, run_length, time_us)
    return offset


@kernel
def _unpack_yxp(data: Bytes, offset: int, count: int, xs: NDArray, ys: NDArray, ps: NDArray) -> int:
    """Three uint32 hold four 24-bit values."""
    if offset == INVALID or offset + (count + 3) // 4 * 12 > len(data):
        return INVALID
    for start in range(0, count, 4):
        first, second, third = load_uint32(data, offset), load_uint32(data, offset + 4), load_uint32(data, offset + 8)
        values = first >> 8, first & 0xFF | second >> 16 << 8, second & 0xFFFF | third >> 24 << 16, third
        for lane in range(4):
            slot, value = index(start + lane), values[lane]
            xs[slot], ys[slot], ps[slot] = value >> 1 & 0x7FF, value >> 12 & 0x7FF, value & 1
        offset += 12
    return offset


@kernel
def _unpack_xp(data: Bytes, offset: int, count: int, xs: NDArray, ps: NDArray) -> int:
    """Three uint16 hold four 12-bit values."""
    if offset == INVALID or offset + (count + 3) // 4 * 6 > len(data):
        return INVALID
    for start in range(0, count, 4):
        first, second, third = load_uint16(data, offset), load_uint16(data, offset + 2), load_uint16(data, offset + 4)
        values = first >> 4, first & 0xF | second >> 8 << 4, second & 0xFF | third >> 12 << 8, third & 0xFFF
        for lane in range(4):
            xs[index(start + lane)], ps[index(start + lane)] = values[lane] >> 1, values[lane] & 1
        offset += 6
    return offset


@kernel
def _decode_runs(data: Bytes, offset: int, count: int, length_bits: int, values: NDArray) -> int:
    """Each word, of the size of one of `values`, holds a value above a run length of `length_bits` bits."""
    slot, word_size, length_mask = 0, values.itemsize, (1 << length_bits) - 1
    while slot < count:
        if offset == INVALID or offset + word_size > len(data):
            return INVALID
        word = load_uint16(data, offset) if word_size == 2 else load_uint8(data, offset)
        run_length, offset = word & length_mask, offset + word_size
        if run_length == length_mask:
            if offset + 2 > len(data):
                return INVALID
            run_length, offset = load_uint16(data, offset), offset + 2
        if slot + run_length > count:
            return INVALID
        slot = _fill_run(values, slot, run_length, word >> length_bits)
    return offset


@kernel
def _decode_x_masks(data: Bytes, offset: int, count: int, xs: NDArray) -> int:
    """Each uint16 holds an x, and mask bits 4..0 for further events at x+1..x+5."""
    slot = 0
    while slot < count:
        if offset == INVALID or offset + 2 > len(data):
            return INVALID
        word, offset = load_uint16(data, offset), offset + 2
        for distance in range(6):
            xs[index(slot)] = (word >> 5) + distance
            slot += (word | 0x20) >> (5 - distance) & 1
    return offset
