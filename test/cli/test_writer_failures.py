"""Every writer leaves its complete frames readable after SIGKILL, and when the disk is full."""

import resource
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import av
import h5py
import numpy as np
import pytest
from mcap.exceptions import EndOfFile
from mcap.records import Message
from mcap.stream_reader import StreamReader
from rosbags.highlevel import AnyReader

from evhdr_ros.events import SECOND
from evhdr_ros.recordings.images import decode_image
from evhdr_ros.recordings.output_guard import OutputError
from evhdr_ros.recordings.writers import WriteOptions, Writer, open_writer

OUTPUT_NAMES = ["out.h5", "out.mp4", "out.mcap", "out_bag", "out"]


def write_frames(writer, frame_count):
    rng = np.random.default_rng(0)
    for index in range(frame_count):
        image = rng.integers(256, size=(48, 64), dtype=np.uint8)
        writer.write_frame(SimpleNamespace(t=index * SECOND // 30, image=image, radiance=image.astype(np.float32)))


def count_readable_frames(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            (frame_count,) = {len(file[name][:]) for name in ("radiance", "image", "t")}
            return frame_count
    if path.suffix == ".mp4":
        with av.open(path) as video:
            return len(list(video.decode()))
    if path.name == "out":
        rows = (path / "images.txt").read_text().splitlines()
        return len([decode_image((path / row.split()[1]).read_bytes()) for row in rows])
    message_count = 0
    with (path / "out_bag.mcap" if path.is_dir() else path).open("rb") as file, pytest.raises(EndOfFile):
        for record in StreamReader(file).records:
            message_count += isinstance(record, Message)
    return message_count // 2


def count_finalized_frames(path):
    if path.name not in ("out.mcap", "out_bag"):
        return count_readable_frames(path)
    with AnyReader([path]) as bag:  # needs the index
        return len(list(bag.messages())) // 2


@contextmanager
def limit_file_size(size):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_unclosed_output_is_readable_and_replaceable(tmp_path, name):
    """A copy taken before the writer closes holds what SIGKILL would leave."""
    with open_writer(tmp_path / "live" / name, WriteOptions()) as writer:
        write_frames(writer, 90)
        shutil.copytree(tmp_path / "live", tmp_path / "killed")
    path = tmp_path / "killed" / name
    assert list(path.parent.iterdir()) == [path]
    assert count_readable_frames(path) >= (15 if name == "out.mp4" else 90)  # the encoder's threads buffer frames
    with open_writer(path, WriteOptions(force=True)) as writer:
        write_frames(writer, 2)
    assert count_finalized_frames(path) == 2


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_writer_stops_and_finalizes_before_the_size_limit(tmp_path, name):
    writer = open_writer(tmp_path / name, WriteOptions())
    size_limit = 100_000 if name == "out" else 300_000
    with limit_file_size(size_limit), pytest.raises(OutputError, match="File too large; stopped after"), writer:
        write_frames(writer, 1000)
    assert count_finalized_frames(tmp_path / name) == writer.frame_count > 5


@pytest.mark.parametrize("name", ["out.h5", "out.mp4", "out.mcap"])
def test_unpredicted_write_failure_names_its_cause(tmp_path, monkeypatch, name):
    """A quota, or another process that fills the disk, fails a write that the free-space check allowed."""
    monkeypatch.setattr(Writer, "_check_free_space", lambda *_: None)
    writer = open_writer(tmp_path / name, WriteOptions())
    with limit_file_size(300_000), pytest.raises(OutputError, match="File too large; stopped after"), writer:
        write_frames(writer, 1000)
    if name == "out.h5":
        assert count_readable_frames(tmp_path / name) == writer.frame_count


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_failure_of_the_first_frame_keeps_the_earlier_output(tmp_path, name):
    with open_writer(tmp_path / name, WriteOptions()) as writer:
        write_frames(writer, 3)
    writer = open_writer(tmp_path / name, WriteOptions(force=True))
    with limit_file_size(1000), pytest.raises(OutputError, match="File too large"), writer:
        write_frames(writer, 1)
    assert count_finalized_frames(tmp_path / name) == 3
    assert not list(tmp_path.rglob(".*"))
