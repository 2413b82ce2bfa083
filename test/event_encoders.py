"""Encoders for the formats that no installed library writes. They follow the specifications, not the decoders."""

import struct

import numpy as np

from evhdr_ros.messages.cdr import UINT8, UINT32, CdrWriter


def list_rows(events):
    return list(zip(*(column.tolist() for column in events.columns), strict=True))


def get_fields(events):
    """Return microseconds, x, y and p as int64."""
    return (column.astype(np.int64) for column in (events.t // 1000, events.x, events.y, events.p))


def encode_evt4(events):
    """Every fifth event is a vector word and its mask."""
    t, x, y, p = get_fields(events)
    is_vector = np.arange(len(t)) % 5 == 0
    event_words = (0xA + 2 * is_vector + p) << 28 | (t & 63) << 22 | np.where(is_vector, x & ~31, x) << 11 | y
    words = np.stack([0xE << 28 | t >> 6, event_words, 1 << (x & 31)], 1)
    is_present = np.stack([np.diff(t >> 6, prepend=-1) != 0, np.ones_like(is_vector), is_vector], 1)
    return words[is_present].astype("<u4").tobytes()


def encode_aedat2(events, size, shifts=(12, 22, 11)):
    t, x, y, p = get_fields(events)
    addresses = (size[0] - 1 - x) << shifts[0] | (size[1] - 1 - y) << shifts[1] | p << shifts[2]
    return np.stack([addresses, t], 1).astype(">u4").tobytes()


def pack_aedat3_packet(packet_type, records, source=1, overflow=0):
    count, event_size = len(records), records[0].nbytes
    return struct.pack("<hh6i", packet_type, source, event_size, 4, overflow, count, count, count) + records.tobytes()


def encode_aedat3_packet(events, source=1):
    t, x, y, p = get_fields(events)
    records = np.stack([x << 17 | y << 2 | p << 1 | 1, t & 0x7FFFFFFF], 1).astype("<u4")
    return pack_aedat3_packet(1, records, source, int(t[0]) >> 31)


def find_runs(values):
    starts = np.flatnonzero(np.diff(values, prepend=values[0] - 1))
    return zip(values[starts].tolist(), np.diff(starts, append=len(values)).tolist(), strict=True)


def encode_run(value, length, length_bits, code):
    limit = (1 << length_bits) - 1
    word = struct.pack(code, value << length_bits | min(length, limit))
    return word + struct.pack("<H", length) if length >= limit else word


def pack_values(values, word_bits):
    """Pack four values into three words."""
    first, second, third, fourth = np.pad(values, (0, -len(values) % 4)).reshape(-1, 4).T
    quarter, half = word_bits // 4, word_bits // 2
    words = [
        first << quarter | second & (1 << quarter) - 1,
        second >> quarter << half | third & (1 << half) - 1,
        third >> half << 3 * quarter | fourth,
    ]
    return np.stack(words, 1).astype(f"<u{word_bits // 8}").tobytes()


def encode_ecf(events, layout=2):
    """`layout` is the header's flags: 2 packs y, x and p; 1 packs x and p; 0 uses x masks and polarity runs."""
    t, x, y, p = get_fields(events)
    parts, previous = [struct.pack("<Iq", len(t) << 2 | layout, t[0])], int(t[0])
    for time, length in find_runs(t):
        step, previous = time - previous, time
        if step >= 15:
            parts.append(bytes(0xF0 | step >> shift & 0xF for shift in range(0, step.bit_length(), 4)))
        parts.append(encode_run(step if step < 15 else 0, length, 4, "<B"))
    if layout == 2:
        return b"".join([*parts, pack_values(y << 12 | x << 1 | p, 32)])
    parts += [encode_run(value, length, 5, "<H") for value, length in find_runs(y)]
    if layout == 1:
        return b"".join([*parts, pack_values(x << 1 | p, 16)])
    words, previous = [], 0
    for value in x.tolist():
        if words and previous < value <= (words[-1] >> 5) + 5:
            words[-1] |= 0x20 >> value - (words[-1] >> 5)
        else:
            words.append(value << 5)
        previous = value
    parts.append(np.array(words, "<u2").tobytes())
    return b"".join(parts + [encode_run(value, length, 7, "<B") for value, length in find_runs(p)])


def encode_image_message(stamp_ns, encoding, pixels, row_padding=0):
    """Return a CDR sensor_msgs/Image of any encoding."""
    rows = b"".join(row.tobytes() + bytes(row_padding) for row in pixels)
    writer = CdrWriter(stamp_ns, "camera", *pixels.shape[:2])
    writer.write_string(encoding)
    writer.write_struct(UINT8, pixels.dtype.byteorder == ">", alignment=1)
    writer.write_struct(UINT32, len(rows) // len(pixels))
    return writer.finish_with_sequence(len(rows), rows)
