"""Prophesee RAW and the AEDAT versions."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from event_encoders import encode_aedat2, encode_aedat3_packet, pack_aedat3_packet
from evhdr_ros.events import SECOND, Events
from evhdr_ros.recordings import ReadOptions, RecordingError, open_recording
from formats import WRITERS, write_prophesee, write_raw_evt3, write_with_faery
from support import assert_same_events, create_random_events, get_shared_path, read_all_events, shift_events

SIZE = 64, 48
EVENTS = create_random_events(3000)


def encode_raw_body(directory, name):
    content = WRITERS[name](directory / name, EVENTS, SIZE).read_bytes()
    while content.startswith(b"% "):
        content = content.partition(b"\n")[2]
    return content


@pytest.mark.parametrize(
    ("name", "header", "expected_size"),
    [
        ("evt2.raw", ["system_ID 28"], (640, 480)),
        ("evt2.raw", ["evt 2.0", "system_ID 49"], (1280, 720)),
        ("evt2.raw", ["evt 2.0", "system_ID 49", "integrator_name Other"], SIZE),
        ("evt3.raw", ["system_ID 40", "plugin_integrator_name Prophesee"], (640, 480)),
        ("evt3.raw", ["evt 2.0", "format EVT3", "geometry 70x50", "system_ID 21"], (70, 50)),
        ("evt21_legacy.raw", ["evt 2.1", "system_ID 49"], (1280, 720)),
        ("evt21_legacy.raw", ["format EVT21", "endianness legacy", "system_ID 64"], SIZE),
        ("evt21_legacy.raw", ["format EVT21"], SIZE),
        ("evt21.raw", ["format EVT21", "system_ID 55"], SIZE),
        ("evt21.raw", ["format EVT21", "system_ID 49", "camera_integrator_name Other"], SIZE),
        ("evt21.raw", ["format EVT21;endianness=little", "endianness legacy", "system_ID 49"], (1280, 720)),
    ],
)
def test_raw_header_rules(tmp_path, name, header, expected_size):
    with open_recording(write_prophesee(tmp_path / "a", header, encode_raw_body(tmp_path, name))) as recording:
        assert recording.size == expected_size
        assert_same_events(Events.concatenate(list(recording.events())), EVENTS)


def test_raw_time_offset_is_added(tmp_path):
    path = write_prophesee(tmp_path / "a", ["evt 3.0", "t0 5000000"], encode_raw_body(tmp_path, "evt3.raw"))
    assert_same_events(read_all_events(path), shift_events(EVENTS, 5 * SECOND))


def test_named_pipe_allows_one_pass(tmp_path):
    content, pipe = write_raw_evt3(tmp_path / "a", EVENTS, SIZE).read_bytes(), tmp_path / "pipe"
    os.mkfifo(pipe)

    def write_in_odd_blocks():
        with pipe.open("wb", buffering=0) as file:
            for start in range(0, len(content), 333):
                file.write(content[start : start + 333])

    with ThreadPoolExecutor() as executor:
        executor.submit(write_in_odd_blocks)
        with open_recording(pipe) as recording:
            assert recording.size == SIZE
            assert_same_events(Events.concatenate(list(recording.events())), EVENTS)
            with pytest.raises(RecordingError, match="a pipe can be read once"):
                recording.triggers()


def test_info_reads_standard_input(tmp_path):
    content = b"% evt 3.0\n" + encode_raw_body(tmp_path, "evt3.raw")
    result = subprocess.run(
        ["evhdr", "info", "-", "--json"], input=content, capture_output=True, check=True, timeout=300
    )
    assert json.loads(result.stdout).items() >= {"events": len(EVENTS), "width": 64, "height": 48}.items()


@pytest.mark.parametrize(
    ("header", "size", "shifts"),
    [
        ("AEChip: eu.seebetter.ini.chips.davis.Davis346red", (346, 260), (12, 22, 11)),
        ("created by v2e", (640, 480), (1, 11, 0)),
    ],
)
def test_aedat2_skips_other_records_and_unwraps_time(tmp_path, header, size, shifts):
    events = create_random_events(3000, *size, start=(2**32 - 100_000) * 1000)
    frame_sample = np.array([1 << 31 | 5, 0], ">u4").tobytes()
    (tmp_path / "a").write_bytes(
        f"#!AER-DAT2.0\r\n# {header}\r\n".encode() + frame_sample + encode_aedat2(events, size, shifts)
    )
    assert_same_events(read_all_events(tmp_path / "a"), events)


def test_aedat3_selects_source_and_reads_triggers(tmp_path):
    events = shift_events(EVENTS, 3 * 2**31 * 1000)
    content = [
        b"#!AER-DAT3.1\r\n#Source 1: DVS128\r\n#Source 2: DAVIS346B\r\n#!END-HEADER\r\n",
        pack_aedat3_packet(2, np.ones((1, 37), "u1"), source=2),  # a frame
        encode_aedat3_packet(events[:10], source=1),
        pack_aedat3_packet(1, np.array([[4, 7]], "<u4"), source=2),  # an invalid event
        pack_aedat3_packet(0, np.array([[2 << 1 | 1, 7], [1, 8], [3 << 1 | 1, 9]], "<u4"), source=2),
        encode_aedat3_packet(events, source=2),
    ]
    (tmp_path / "a").write_bytes(b"".join(content))
    with open_recording(tmp_path / "a", ReadOptions(topic="2")) as recording:
        times, rising = recording.triggers()
        assert (recording.size, times.tolist(), rising.tolist()) == ((346, 260), [7000, 9000], [True, False])
        assert_same_events(Events.concatenate(list(recording.events())), events)


def test_stereo_aedat4_gives_each_camera_its_own_frames():
    frames = []
    for topic in "02":
        with open_recording(get_shared_path("inputs/stereo_frames.aedat4"), ReadOptions(topic)) as recording:
            frames.append([(frame.t, frame.image.tobytes()) for frame in recording.frames()])
    assert list(map(len, frames)) == [5, 5]
    assert frames[0] != frames[1]


@given(st.lists(st.tuples(st.integers(9, 1500), st.integers(0, 255)), min_size=1, max_size=4))
def test_aedat4_with_arbitrary_bytes_is_read_or_rejected(tmp_path, changes):
    path = write_with_faery(tmp_path / "a.aedat4", EVENTS[:16], SIZE, compression=None)
    content = bytearray(path.read_bytes())
    for offset, value in changes:
        content[offset % len(content)] = value
    path.write_bytes(content)
    try:
        assert len(read_all_events(path))
    except RecordingError as error:
        assert "\n" not in str(error)
