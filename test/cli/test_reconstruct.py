"""`evhdr reconstruct`: formats, frame times, errors and signals."""

import os
import signal
import subprocess
import time

import av
import h5py
import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from evhdr_ros.events import SECOND
from evhdr_ros.pipeline import Pipeline
from evhdr_ros.recordings.images import decode_image
from evhdr_ros.recordings.sidecar_files import read_frame_times
from formats import WRITERS, write_raw_evt3
from support import create_moving_square, create_random_events, get_shared_path

EVENTS, SENSOR_SIZE = create_moving_square(), (64, 48)


@pytest.fixture(scope="module")
def expected_frames(backend):
    return list(Pipeline(*SENSOR_SIZE, backend=backend).run([EVENTS]))


def read_datasets(path):
    with h5py.File(path) as file:
        return {name: file[name][:] for name in file}


@pytest.mark.parametrize("name", WRITERS)
def test_every_input_format_gives_the_pipeline_frames(run_evhdr, expected_frames, tmp_path, name):
    input_path = WRITERS[name](tmp_path / name, EVENTS, SENSOR_SIZE)
    status, stdout = run_evhdr("reconstruct", input_path, "-o", "out.h5", "--size", "64x48")
    assert status == 0
    assert "15 frames" in stdout
    assert stdout.endswith("x real time\n")
    datasets = read_datasets("out.h5")
    assert {key: values.dtype for key, values in datasets.items()} == {"radiance": "f4", "image": "u1", "t": "f8"}
    np.testing.assert_array_equal(datasets["radiance"], [frame.radiance for frame in expected_frames])
    np.testing.assert_array_equal(datasets["image"], [frame.image for frame in expected_frames])
    np.testing.assert_array_equal(datasets["t"], [frame.t / SECOND for frame in expected_frames])


@pytest.mark.parametrize(
    ("options", "expected_times"),
    [
        (["--at", "frames"], [1.125, 1.25]),
        (["--frame-times", "times.txt"], [0.99, 1.2, 1.7]),
        (["--start", "0.1", "--end", "0.3", "--fps", "10"], [1.2, 1.3]),
        (["--events-per-frame", "960"], EVENTS.t[[959, -1]] / SECOND),
        (["--fps", "2000", "--end", "0.01"], 1 + np.arange(1, 21) / 2000),
    ],
)
def test_frame_timestamps_follow_timing_options(run_evhdr, recording_path, tmp_path, options, expected_times):
    (tmp_path / "times.txt").write_text("0.99\n1.2\n1.7\n")
    assert run_evhdr("reconstruct", recording_path, "-o", "out.h5", *options).status == 0
    np.testing.assert_allclose(read_datasets("out.h5")["t"], expected_times, atol=1e-9)


def test_frame_times_are_read_from_a_pipe(run_evhdr, recording_path):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "w") as pipe:
        pipe.write("1.1\n1.2\n")
    with os.fdopen(read_descriptor):
        result = run_evhdr("reconstruct", recording_path, "-o", "out.h5", "--frame-times", f"/dev/fd/{read_descriptor}")
    assert result.status == 0
    assert read_datasets("out.h5")["t"].tolist() == [1.1, 1.2]


@pytest.mark.parametrize("edge", ["rising", "falling"])
def test_frames_at_trigger_edges_of_a_real_recording(run_evhdr, edge):
    bag_path = get_shared_path("recordings/evt3_720p_trigger")
    assert run_evhdr("reconstruct", bag_path, "-o", "out.h5", "--at", edge, "--binning", 8).status == 0
    assert read_datasets("out.h5")["image"].shape == (1, 90, 160)


@pytest.mark.parametrize(("name", "attribute"), [("out", "image"), ("out.png16", "image16"), ("out.exr", "radiance")])
def test_image_sequence_holds_frames_and_times(run_evhdr, recording_path, expected_frames, tmp_path, name, attribute):
    assert run_evhdr("reconstruct", recording_path, "-o", name).status == 0
    assert read_frame_times(tmp_path / name / "images.txt") == [frame.t for frame in expected_frames]
    (last_path,) = (tmp_path / name).glob("frame_000014.*")
    with av.open(last_path) as file:
        actual = next(file.decode()).to_ndarray() if attribute == "radiance" else decode_image(last_path.read_bytes())
    np.testing.assert_array_equal(actual, getattr(expected_frames[-1], attribute))


@pytest.mark.parametrize("name", ["out_bag", "out.mcap"])
def test_bag_has_the_node_topics(run_evhdr, recording_path, expected_frames, tmp_path, name):
    assert run_evhdr("reconstruct", recording_path, "-o", name).status == 0
    with AnyReader([tmp_path / name]) as bag:
        last_messages = {
            connection.topic: bag.deserialize(data, connection.msgtype) for connection, _, data in bag.messages()
        }
        assert bag.message_count == 30
    hdr_message, image_message = last_messages["/evhdr/image_hdr"], last_messages["/evhdr/image"]
    np.testing.assert_array_equal(hdr_message.data.view("f4"), expected_frames[-1].radiance.ravel())
    assert (image_message.encoding, image_message.header.stamp.nanosec) == ("mono8", SECOND // 2)


def test_video_is_h264_with_slow_motion_and_events(run_evhdr, recording_path, expected_frames, tmp_path):
    path = tmp_path / "rtmp:a 'b'.mp4"
    options = "--slow-motion", 4, "--side-by-side", "--roi", "63x47+0+0"
    assert run_evhdr("reconstruct", recording_path, "-o", path, *options).status == 0
    with path.open("rb") as file, av.open(file) as video:
        stream, video_frames = video.streams.video[0], list(video.decode())
        assert (stream.codec_context.name, stream.codec_context.pix_fmt, stream.frames) == ("h264", "yuv420p", 15)
    assert video_frames[-1].time == pytest.approx(4 * 14 / 30, abs=1e-3)
    image = video_frames[-1].to_ndarray(format="gray")
    assert image.shape == (48, 126)
    assert np.abs(image[:47, 63:].astype(int) - expected_frames[-1].image[:47, :63]).mean() < 8


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "a.gif"], "unknown output format"),
        (["-o", "a.h5", "--format", "gif"], "--format must be one of"),
        (["-o", "a.h5", "--fps", "0"], "fps must be"),
        (["-o", "a.h5", "--at", "rising"], "no rising triggers"),
        (["-o", "a.h5", "--start", "9"], "no events lie between"),
        (["-o", "a.h5", "--size", "5000x9"], "5000x9 is refused"),
        (["-o", "a.h5", "--weights", "in.h5"], "safetensors"),
        (["-o", "a.h5", "--frame-times", "early.txt"], "end long before the first event"),
        (["-o", "a.h5", "--frame-times", "microseconds.txt"], "start long after the last event"),
        (["-o", "a.h5", "--pixel-mask", "-", "--frame-times", "-"], "standard input"),
        (["-o", "a.h5", "--pixel-mask", "mask.txt"], "x=64, y=3"),
    ],
)
def test_user_error_is_one_line_and_creates_no_output(run_evhdr, recording_path, tmp_path, options, cause):
    (tmp_path / "early.txt").write_text("-500\n")
    (tmp_path / "microseconds.txt").write_text("1100000\n1200000\n")
    (tmp_path / "mask.txt").write_text("64 3\n")
    message = run_evhdr("reconstruct", recording_path, *options).status
    assert cause in message
    assert "\n" not in message
    assert not list(tmp_path.glob("a.*"))


@pytest.mark.parametrize(("name", "signal_number"), [("a.h5", signal.SIGINT), ("a.mp4", signal.SIGTERM)])
def test_signal_finalizes_the_partial_output(backend, tmp_path, name, signal_number):
    input_path = write_raw_evt3(tmp_path / "a.raw", create_random_events(3_000_000, seconds=100), SENSOR_SIZE)
    output_path = tmp_path / name
    command = ["evhdr", "reconstruct", input_path, "-o", output_path, "--fps", "300"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (output_path.exists() and output_path.stat().st_size > 60_000):
            time.sleep(0.05)
        process.send_signal(signal_number)
        stderr = process.stderr.read()
    assert process.returncode == 128 + signal_number
    if name.endswith(".h5"):
        (frame_count,) = {len(values) for values in read_datasets(output_path).values()}
    else:
        with av.open(output_path) as video:
            frame_count = len(list(video.decode()))
    assert stderr.endswith(f"holds the first {frame_count} frames\n")
