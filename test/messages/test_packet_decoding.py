from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from event_encoders import list_rows
from evhdr_ros.events import MILLISECOND, SECOND, Events, StreamError
from evhdr_ros.messages import event_messages
from evhdr_ros.messages.decoder import MessageDecoder
from support import (
    ARRAY,
    HOST_OFFSET_NS,
    PACKET,
    assert_same_events,
    create_packet,
    create_packets,
    create_random_events,
    encode_evt3_time,
    pack_words,
    shift_events,
)


def decode_messages(messages, message_type=PACKET):
    decoder = MessageDecoder(message_type)
    return [decoder.decode(data) for data in messages]


def decode_events(messages, message_type=PACKET):
    return Events.concatenate([result.events for result in decode_messages(messages, message_type)])


def test_evt3_packet_decodes_every_word_type():
    stream = pack_words(
        0x2001, 0x8001, 0x2002, 0x6005, 0x0007, 0x2803, 0x3810, 0x4801, 0x5F81, 0x9999, 0xA101, 0x6006, 0xA000
    )
    (decoded,) = decode_messages([create_packet(stream, "evt3")])
    t = (4096 + 5) * 1000
    assert list_rows(decoded.events) == [(t, x, 7, 1) for x in (3, 16, 27, 28, 35)]
    assert decoded.triggers.t.tolist() == [t, t + 1000]
    assert decoded.triggers.rising.tolist() == [True, False]


@pytest.mark.parametrize("outlier", [0x8005, 0x8063, 0x8700, 0x8FFF])
def test_time_high_outlier_is_not_a_wrap(outlier):
    stream = pack_words(0x8064, 0x6000, 0x2001, outlier, 0x8065, 0x6001, 0x2001)
    assert decode_events([create_packet(stream, "evt3")]).t.tolist() == [100 * 4096_000, 101 * 4096_000 + 1000]


@pytest.mark.parametrize("gap", [3, 10, 16.777216, 17, 40, 3600])
@pytest.mark.parametrize("lost", [0, 7])
def test_evt3_keeps_time_across_a_gap(gap, lost):
    before = create_random_events(100, seconds=0.01)
    after = shift_events(before, round(gap * 1e6 + 10_000) * 1000)
    decoded = decode_messages([*create_packets(before, "evt3"), *create_packets(after, "evt3", seq=1 + lost)])
    assert_same_events(Events.concatenate([result.events for result in decoded[1:]]), after)
    assert (decoded[1].lost_packet_count, decoded[1].is_restart) == (lost, False)


def test_evt3_time_unwraps_for_hours():
    times = SECOND + np.arange(3000) * 4 * SECOND
    events = Events.of(times, times % 2, times % 2, times % 2)
    assert_same_events(decode_events(create_packets(events, "evt3")), events)


@pytest.mark.parametrize("host_time_advances", [False, True])
def test_bag_loop_or_driver_restart_is_not_a_forward_jump(host_time_advances):
    events = create_random_events(500, seconds=1)
    first = list(create_packets(events, "evt3"))
    decoded = decode_messages(
        [*first, *create_packets(events, "evt3", host=HOST_OFFSET_NS + 5 * SECOND * host_time_advances)]
    )
    assert [position for position, result in enumerate(decoded) if result.is_restart] == [len(first)]
    assert_same_events(Events.concatenate([result.events for result in decoded[len(first) :]]), events)


def test_event_array_restart_is_detected_but_outlier_is_not():
    events = create_random_events(5000)
    events.t[[0, 999, 2500]] += [-SECOND, 9 * SECOND, -SECOND]
    messages = [
        event_messages.serialize_message(
            event_messages.EventArray(int(events.t[position + 499]), "", 64, 48, events[position : position + 500])
        )
        for position in range(0, 5000, 500)
    ]
    assert [position for position, result in enumerate(decode_messages(messages * 2, ARRAY)) if result.is_restart] == [
        10
    ]


@pytest.mark.parametrize(
    "corruption", [{"seq": 0}, {"seq": 1 << 60}, {"stamp": 5}, {"stamp": HOST_OFFSET_NS + 3600 * SECOND}]
)
def test_one_corrupt_header_does_not_change_events(corruption):
    events = create_random_events(500)
    messages = list(create_packets(events, "evt3"))
    messages[7] = event_messages.serialize_message(
        event_messages.parse_message(messages[7], PACKET)._replace(**corruption)
    )
    decoded = decode_messages(messages)
    assert not any(result.is_restart for result in decoded)
    assert_same_events(Events.concatenate([result.events for result in decoded]), events)


def test_empty_packet_advances_clock():
    assert decode_messages([create_packet(pack_words(*encode_evt3_time(5 * SECOND)), "evt3")])[0].clock == 5 * SECOND
    events = create_random_events(10, seconds=0.001, start=HOST_OFFSET_NS)
    empty = event_messages.serialize_message(
        event_messages.EventArray(HOST_OFFSET_NS + SECOND, "", 64, 48, Events.empty())
    )
    assert decode_messages([*create_packets(events, "array"), empty], ARRAY)[-1].clock == HOST_OFFSET_NS + SECOND


def test_libcaer_cmp_decodes_every_word_type():
    stream = pack_words(0x0001, 0x1002, 0x2009, 0x3805, 0x4010, 0x5081, 0x5001)
    t = HOST_OFFSET_NS + 4098_000
    assert list_rows(decode_events([create_packet(stream, "libcaer_cmp", time_base=HOST_OFFSET_NS)])) == [
        (t, 9, 5, 1),
        (t, 9, 16, 0),
        (t, 9, 23, 0),
        (t, 9, 24, 0),
    ]


def test_libcaer_wraps_inside_a_packet():
    stream = np.array([[3 << 17 | 4 << 2 | 2, 2**31 - 2], [5 << 17 | 6 << 2, 1]], "<u4").tobytes()
    assert list_rows(decode_events([create_packet(stream, "libcaer", time_base=7)])) == [
        (7 + 1000 * (2**31 - 2), 3, 4, 1),
        (7 + 1000 * (2**31 + 1), 5, 6, 0),
    ]


@pytest.mark.parametrize("encoding", ["evt3", "libcaer_cmp", "libcaer", "mono"])
@given(seeds=st.lists(st.integers(0, 9999), min_size=1, max_size=4), time_base=st.integers(0, 2**62 - 1))
def test_any_payload_decodes_within_bounds(encoding, seeds, time_base):
    payloads = [np.random.default_rng(seed).bytes(8 * (seed % 300)) for seed in seeds]
    decoder = MessageDecoder(PACKET)
    for payload, seed in zip(payloads, seeds, strict=True):
        with suppress(StreamError):
            events = decoder.decode(create_packet(payload, encoding, HOST_OFFSET_NS + seed, seed, time_base)).events
            assert len(events) <= 6 * len(payload)
            assert set(events.p.tolist()) <= {0, 1}


@given(st.integers(0, 9999))
def test_corrupt_evt3_packet_is_rejected_and_time_continues(seed):
    events, decoder = create_random_events(500), MessageDecoder(PACKET)
    messages = list(create_packets(events, "evt3"))
    decoder.decode(messages[0])
    with pytest.raises(StreamError, match="corrupt"):
        decoder.decode(create_packet(np.random.default_rng(seed).bytes(600), "evt3", HOST_OFFSET_NS + SECOND, seq=1))
    later = [decoder.decode(data) for data in messages[2:]]
    assert not any(result.is_restart for result in later)
    assert_same_events(Events.concatenate([result.events for result in later]), events[events.t >= 1020 * MILLISECOND])


@pytest.mark.parametrize("encoding", ["evt3", "mono", "array"])
@given(st.lists(st.tuples(st.integers(0, 90), st.integers(0, 255)), max_size=5), st.integers(0, 400), st.booleans())
def test_corrupt_message_does_not_affect_next_message(encoding, changes, length, ros1):
    events = create_random_events(20, seconds=0.001)
    (valid_message,) = create_packets(events, encoding)
    data = bytearray(valid_message)
    for position, value in changes:
        data[position] = value
    decoder = MessageDecoder(ARRAY if encoding == "array" else PACKET)
    for candidate in (decoder, MessageDecoder(ARRAY if encoding == "array" else PACKET, ros1)):
        with suppress(StreamError):
            candidate.decode(bytes(data[:length]))
    np.testing.assert_array_equal(decoder.decode(valid_message).events.x[-5:], events.x[-5:])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (create_packet(b"", "evt21"), "EVT2.1.*set the driver to EVT3"),
        (create_packet(b"", "jpeg"), "unknown encoding 'jpeg'"),
        (create_packet(b"", "mono", width=70_000), "70000x48 is refused"),
        (create_packet(b"123", "evt3"), "not a whole number"),
        (create_packet(bytes(80), "mono")[:-9], "truncated"),
    ],
)
def test_decoder_errors_name_the_cause(data, cause):
    with pytest.raises(StreamError, match=cause):
        decode_messages([data])
