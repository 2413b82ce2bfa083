import errno
import json
import shutil

import numpy as np
import pytest

from evhdr_ros.cli.info import summarize_recording
from evhdr_ros.events import SECOND, Events
from evhdr_ros.recordings import ReadOptions, RecordingError, find_recordings, open_recording
from evhdr_ros.recordings.images import encode_image
from formats import WRITERS, format_lines, write_event_utils, write_hdf5, write_npy
from support import SHARED, assert_same_events, create_random_events, get_shared_path, read_all_events

SIZE = 64, 48
EVENTS = create_random_events(300_000, seconds=0.6)

PUBLISHED_VALUES = {
    "evt3_vga": {"size": (640, 480), "on": 125_183, "off": 218_291, "first": 7_139_845_000},
    "evt3_vga_ros1.bag": {"size": (640, 480), "on": 125_183, "off": 218_291, "first": 7_139_845_000},
    "libcaer_cmp_davis346": {"on": 211_043, "off": 360_223},
    "evt3_720p_trigger": {
        "size": (1280, 720),
        "on": 41_439,
        "x": 42_078_718,
        "y": 31_656_267,
        "t": 1_222_326_831_810_000,
        "triggers": 2,
    },
    "libcaer_rollover": {"on": 181_908, "x": 111_651_612, "y": 82_801_007, "t": 15_762_826_572_202_229_126},
    "mono_old_type": {"on": 50, "x": 34_450, "y": 26_450, "t": 4_950_000},
    "cradle.aedat4": {"size": (346, 260), "events": 319_512, "on": 166_736, "frames": 13},
    "field_evt2.raw": {"size": (640, 480), "events": 521_252, "on": 185_861},
    "mug.h5": {"size": (240, 180), "events": 6_105_796, "on": 2_978_719, "frames": 72},
    "mug_dvs_msgs": {"size": (240, 180), "events": 1_099_212, "on": 542_903, "frames": 15},
}


@pytest.mark.parametrize("name", PUBLISHED_VALUES)
def test_real_recordings_match_published_values(name):
    events = read_all_events(get_shared_path(f"recordings/{name}"))
    actual = {column: int(getattr(events, column).astype(np.uint64).sum()) for column in "txy"}
    actual |= {
        "events": len(events),
        "on": int(events.p.sum()),
        "off": int((events.p == 0).sum()),
        "first": events.t[0],
    }
    with open_recording(get_shared_path(f"recordings/{name}")) as recording:
        actual |= {"size": recording.size, "frames": recording.count_frames(), "triggers": len(recording.triggers().t)}
    assert {key: actual[key] for key in PUBLISHED_VALUES[name]} == PUBLISHED_VALUES[name]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")
    return {name: write(directory / name, EVENTS, SIZE) for name, write in WRITERS.items()}


@pytest.fixture(scope="module")
def small_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small_formats")
    return {name: write(directory / name, EVENTS[:8000], SIZE) for name, write in WRITERS.items()}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_events(files, name):
    with open_recording(files[name]) as recording:
        assert recording.size == SIZE
        assert_same_events(Events.concatenate(list(recording.events())), EVENTS)
        assert not recording.truncated


def copy_with_damage(source, target, change):
    """Copy `source`, and apply `change` to its bytes, or to those of its largest file."""
    (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
    file = max(target.iterdir(), key=lambda path: path.stat().st_size) if target.is_dir() else target
    file.write_bytes(change(file.read_bytes()))
    return target


UNRECOVERABLE = ("dsec.h5", "mvsec.hdf5", "events.zip", "columns.h5", "columns.npz")  # a column or the index is lost


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_recording_yields_intact_prefix_and_warns(files, name, tmp_path, caplog):
    path = copy_with_damage(files[name], tmp_path / name, lambda content: content[: -(len(content) // 8 | 1)])
    if name in UNRECOVERABLE:
        with pytest.raises(RecordingError, match=r"truncated|damaged"):
            read_all_events(path)
        return
    events = read_all_events(path)
    assert len(EVENTS) // 3 < len(events) < len(EVENTS)
    assert_same_events(events, EVENTS[: len(events)])
    assert f"truncated after {len(events)} events, at {events.t[-1] / SECOND:.6f} s" in caplog.text


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("offset", [0, 20, 200, 5000])
def test_corrupt_file_is_read_or_rejected_in_one_line(small_files, name, offset, tmp_path, capfd):
    noise = np.random.default_rng(offset).bytes(100)
    path = copy_with_damage(
        small_files[name], tmp_path / name, lambda content: content[:offset] + noise + content[offset + 100 :]
    )
    try:
        assert len(read_all_events(path))
    except RecordingError as error:
        assert str(error).startswith(str(path))
        assert "\n" not in str(error)
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"Dear reader,\nthis is a letter.\n", "no format that evhdr reads"),
        (encode_image(np.zeros((9, 9), np.uint8)), "no format that evhdr reads"),
        (b"#!AER-DAT1.0\r\n", "version '1.0' is not supported"),
        (b"#!AER-DAT2.0\r\n# AEChip: ch.unizh.CochleaAMS1c\r\n", "not for the sensor 'CochleaAMS1c'"),
        (b"% format HISTO3D;height=320;width=320\n% end\n\0\0", "'HISTO3D' is not supported"),
        (b"% geometry wide\n% evt 3.0\n\0\0", "geometry must be"),
        (b"% format EVT3;height=720;width=9000\n% end\n\0\0", "9000x720 is refused"),
        (b"% format EVT3;height=720;width=1280\n% end\n\0\0", "holds no events"),
        (b"0.1 5000 3 1\n0.2 7 3 0\n", "5001x4 is refused"),
    ],
)
def test_unsupported_file_error_names_the_cause(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(RecordingError, match=cause), open_recording(tmp_path / "file") as recording:
        assert recording.size and list(recording.events())


def test_float_unix_times_keep_microseconds(tmp_path):
    events = create_random_events(1000, start=1_600_000_000 * SECOND)
    assert_same_events(read_all_events(write_event_utils(tmp_path / "a.h5", events, SIZE)), events)


@pytest.mark.parametrize("name", ["mvsec.hdf5", "evreal"])
def test_image_stacks_are_read_as_reference_frames(files, name):
    with open_recording(files[name]) as recording:
        ((t, image),) = recording.frames()
    assert (t, image.shape, image.max()) == (EVENTS.t[0], SIZE[::-1], 7)


def test_event_camera_dataset_opens_as_directory_file_and_zip(tmp_path):
    directory, image = tmp_path / "set", np.arange(64 * 48, dtype=np.uint16).reshape(48, 64)
    (directory / "images").mkdir(parents=True)
    (directory / "events.txt").write_text("".join(format_lines(EVENTS[:2000])))
    (directory / "images.txt").write_text("1.001000000 images/a.png\n")
    (directory / "images/a.png").write_bytes(encode_image(image))
    for path in (directory, directory / "events.txt", shutil.make_archive(tmp_path / "a", "zip", tmp_path, "set")):
        with open_recording(path, ReadOptions(size=(70, 50))) as recording:
            ((t, actual),) = recording.frames()
            assert (t, recording.size) == (1_001_000_000, (70, 50))
            np.testing.assert_array_equal(actual, image)


EXPECTED_PATH = SHARED / "inputs/expected.json"
EXPECTED = json.loads(EXPECTED_PATH.read_text()) if EXPECTED_PATH.exists() else {"absent": {}}


@pytest.mark.parametrize("name", EXPECTED)
def test_files_from_other_tools_give_expected_values(name, caplog):
    path, expected = get_shared_path(f"inputs/{name}"), EXPECTED[name]
    arguments = dict([expected["arguments"]]) if "arguments" in expected else {}
    size = tuple(map(int, arguments["--size"].split("x"))) if "--size" in arguments else None
    options = {"topic": arguments.get("--topic"), "size": size}
    if name == "integer_milliseconds.txt":
        with pytest.raises(RecordingError, match="--time-unit"):
            read_all_events(path)
        options["time_unit"] = "ms"
    with open_recording(path, ReadOptions(**options)) as recording:
        actual = summarize_recording(recording)
    events = read_all_events(path, **options)
    actual |= {"sum_x": int(events.x.sum()), "sum_y": int(events.y.sum())}
    if name.startswith("split"):
        assert actual["events"] >= expected["events"]
        assert ("bag_2.db3" if "last" in name else "bag_1.db3") in caplog.text
        assert actual["duration_s"] >= expected["duration_s"]
        return
    for key in actual.keys() & expected.keys():
        assert expected[key] is None or actual[key] == pytest.approx(expected[key], abs=1e-6, rel=0), key


def test_find_recordings_skips_other_files(tmp_path):
    names = "array.bag", "event_utils.h5", "events.aedat4", "evreal", "mono_mcap"
    (tmp_path / "nested").mkdir()
    expected = [WRITERS[name](tmp_path / "nested" / name, EVENTS[:100], SIZE) for name in names]
    (tmp_path / "CREDITS.md").write_text("1 2 3 1")
    (tmp_path / "scene.png").write_bytes(encode_image(np.zeros((9, 9), np.uint8)))
    write_hdf5(tmp_path / "calibration.h5", {"matrix": np.eye(3)})
    write_npy(tmp_path / "mask.npy", np.zeros((48, 64)))
    assert find_recordings(tmp_path) == expected
    assert find_recordings(expected[0]) == expected[:1]
    assert find_recordings(tmp_path / "scene.png") == []
    with pytest.raises(RecordingError, match="No such file"):
        find_recordings(tmp_path / "missing")


@pytest.mark.parametrize("error_type", [AttributeError, ValueError, EOFError, MemoryError])
@pytest.mark.parametrize(
    ("name", "function"), [("events.txt", "text.parse_rows"), ("zstd_chunks", "bag.MessageDecoder.decode")]
)
def test_internal_error_is_not_reported_as_file_damage(small_files, name, function, error_type, monkeypatch):
    def raise_error(*_):
        raise error_type

    monkeypatch.setattr(f"evhdr_ros.recordings.readers.{function}", raise_error)
    with pytest.raises(error_type):
        read_all_events(small_files[name])


def test_full_disk_is_not_reported_as_file_damage(small_files, monkeypatch):
    def raise_error(*_):
        raise OSError(errno.ENOSPC, "write failed")

    monkeypatch.setattr(shutil, "copyfileobj", raise_error)
    with pytest.raises(RecordingError, match=r"evhdr-\w+: No space left on device$"):
        read_all_events(small_files["zstd_files"])
