import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from event_encoders import encode_aedat3_packet, encode_ecf, encode_evt4, list_rows
from evhdr_ros.codecs import mono
from evhdr_ros.codecs.aedat3 import decode_aedat3
from evhdr_ros.codecs.ecf import decode_ecf
from evhdr_ros.codecs.evt3 import WRAP_PERIOD_NS, Evt3Decoder
from evhdr_ros.codecs.evt3_encoder import encode_evt3
from evhdr_ros.codecs.registry import STREAM_CODECS
from evhdr_ros.events import MILLISECOND, Events, StreamError
from support import assert_same_events, create_random_events


def test_bounds_checks_are_enabled():
    with pytest.raises(IndexError):
        mono._decode_words(np.zeros(2, np.int64), 0, *Events.empty(1).columns)


@given(st.integers(0, 999), st.lists(st.integers(0, 6000), max_size=6))
def test_evt3_is_independent_of_split_points_across_wrap(seed, split_points):
    events = create_random_events(2000, 16, 2, seconds=0.0005, start=WRAP_PERIOD_NS - 200_000, seed=seed)
    decoder = Evt3Decoder()
    parts = [decoder.decode(part)[0] for part in np.split(encode_evt3(events), sorted(split_points))]
    assert_same_events(Events.concatenate(parts), events)


def test_evt3_matches_independent_decoder(tmp_path):
    evt3 = pytest.importorskip("evt3")
    stream = encode_evt3(create_random_events(50_000, 40, 3, seconds=0.02))
    assert (stream >> 12 == 4).sum() > 1000
    (tmp_path / "a.raw").write_bytes(b"% evt 3.0\n% format EVT3;height=720;width=1280\n% end\n" + stream.tobytes())
    reference = evt3.decode_file(str(tmp_path / "a.raw"))
    assert_same_events(
        Evt3Decoder().decode(stream)[0],
        Events.of(reference.timestamp * 1000, reference.x, reference.y, reference.polarity),
    )


def test_coordinates_never_wrap_into_the_sensor():
    assert Events.of([MILLISECOND] * 3, [-1, 65_540, 4], [0] * 3, [-1, 0, 1]).x.tolist() == [0xFFFF, 0xFFFF, 4]


def test_evt3_file_keeps_event_before_first_time_low():
    stream = np.array([0x8001, 0x0007, 0x2803, 0x6005, 0x2004], np.uint16)
    events, _ = STREAM_CODECS["EVT3"].create_decoder().decode(stream)
    assert list_rows(events) == [(4096_000, 3, 7, 1), (4101_000, 4, 7, 0)]
    assert len(Evt3Decoder().decode(stream)[0]) == 1


def test_evt4_decodes_every_word_type():
    fields = 5 << 22 | 64 << 11 | 7
    stream = [
        0xB << 28,
        0xE << 28 | 2,
        0xA << 28 | fields,
        0xF << 28,
        0xD << 28 | fields,
        0xE0000001,
        0x9 << 28 | fields,
    ]
    events, triggers = STREAM_CODECS["EVT4"].create_decoder().decode(np.array(stream, np.uint32))
    assert list_rows(events) == [(133_000, 64, 7, 0), *((133_000, x, 7, 1) for x in (64, 93, 94, 95))]
    assert (triggers.t.tolist(), triggers.rising.tolist()) == ([133_000], [True])


@given(st.lists(st.integers(0, 300), max_size=20))
def test_evt4_is_independent_of_split_points(split_points):
    events, decoder = create_random_events(200, seconds=0.002), STREAM_CODECS["EVT4"].create_decoder()
    blocks = np.split(np.frombuffer(encode_evt4(events), np.uint32), sorted(split_points))
    assert_same_events(Events.concatenate([decoder.decode(block)[0] for block in blocks]), events)


@pytest.mark.parametrize("layout", [0, 1, 2])
@given(st.integers(1, 600), st.sampled_from([1e-6, 1e-3, 100]), st.sampled_from([1, 8, 2048]))
def test_ecf_round_trip(layout, count, seconds, side):
    events = create_random_events(count, max(side, 8), side, seconds, seed=count)
    events.p[count // 2 :] = 1
    decoded = decode_ecf(encode_ecf(events, layout))
    decoded.t[:] *= 1000
    assert_same_events(decoded, events)


@pytest.mark.parametrize("name", STREAM_CODECS)
@given(st.lists(st.integers(0, 9999), min_size=1, max_size=3))
def test_stream_codecs_stay_in_bounds_on_arbitrary_bytes(name, seeds):
    codec = STREAM_CODECS[name]
    decoder = codec.create_decoder()
    for seed in seeds:
        data = np.random.default_rng(seed).bytes(8 * (seed % 300))
        events, triggers = decoder.decode(np.frombuffer(data, codec.word_dtype))
        assert len(events) + len(triggers.t) <= 8 * len(data)
        assert set(events.p.tolist()) <= {0, 1}


def corrupt_bytes(data, changes, length):
    corrupt = bytearray(data)
    for offset, value in changes:
        corrupt[offset % len(data)] = value
    return bytes(corrupt[:length])


CHANGES = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=20)


@pytest.mark.parametrize("layout", [0, 1, 2])
@given(CHANGES, st.integers(0, 600), st.integers(0, 9999))
def test_ecf_stays_in_bounds_on_arbitrary_bytes(layout, changes, length, seed):
    corrupt = corrupt_bytes(encode_ecf(create_random_events(60, 8, 2, 1e-4), layout), changes, length)
    random = struct.pack("<I", seed % 50 << 2 | layout) + np.random.default_rng(seed).bytes(length)
    for chunk in (corrupt, random):
        with suppress(StreamError):
            assert len(decode_ecf(chunk)) == int.from_bytes(chunk[:4], "little") >> 2


@given(CHANGES, st.integers(0, 400), st.binary(max_size=100))
def test_aedat3_stays_in_bounds_on_arbitrary_bytes(changes, length, random):
    for data in (corrupt_bytes(encode_aedat3_packet(create_random_events(5)) * 4, changes, length), random):
        with suppress(StreamError):
            events, triggers, consumed_size = decode_aedat3(np.frombuffer(data, np.uint8), 1)
            assert 8 * (len(events) + len(triggers.t)) <= consumed_size <= len(data)
