import numpy as np
import pytest
from rosbags import rosbag2
from rosbags.typesys import Stores

from event_encoders import encode_image_message, get_fields
from evhdr_ros.events import MILLISECOND, SECOND, Events
from evhdr_ros.messages import event_messages
from evhdr_ros.recordings import RecordingError, open_recording
from formats import WRITERS, create_typestore, get_storage_file, write_ros2_bag
from support import (
    ARRAY,
    HOST_OFFSET_NS,
    PACKET,
    assert_same_events,
    create_packet,
    create_packets,
    create_random_events,
    get_shared_path,
    read_all_events,
)

SIZE = 64, 48
EVENTS = create_random_events(3000)


def test_bag_frames_match_source_file_in_event_clock():
    with (
        open_recording(get_shared_path("recordings/mug_dvs_msgs")) as bag,
        open_recording(get_shared_path("recordings/mug.h5")) as file,
    ):
        originals = {t // 1000: image for t, image in file.frames()}
        for t, image in bag.frames():
            np.testing.assert_array_equal(image, originals[round(t / 1000) - 1_600_000_000 * 10**6])


def test_multiple_topics_require_selection(tmp_path):
    path = write_ros2_bag(tmp_path / "stereo", EVENTS[:500], SIZE, topics=("/left/events", "/right/events"))
    with pytest.raises(RecordingError, match="--topic: /left/events, /right/events"):
        open_recording(path)
    assert_same_events(read_all_events(path, topic="right/events"), EVENTS[:500])


def test_split_bag_opens_without_metadata_in_path_with_uri_characters(tmp_path):
    directory = tmp_path / "run #1 (50%) ?"
    directory.mkdir()
    for index in range(11):
        part = write_ros2_bag(
            tmp_path / f"part{index}", EVENTS[100 * index : 100 * index + 100], SIZE, storage="SQLITE3"
        )
        next(part.glob("*.db3")).rename(directory / f"run_{index}.db3")
    assert_same_events(read_all_events(directory), EVENTS[:1100])


def write_bag(path, messages):
    """`messages` has a topic, a type and serialized data for each message."""
    typestore, connections = create_typestore(Stores.ROS2_HUMBLE), {}
    with rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin.MCAP) as writer:
        for index, (topic, message_type, data) in enumerate(messages):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, typestore=typestore)
            writer.write(connections[topic], index, data)
    return path


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("damaged_index", [0, 1, 2])
@pytest.mark.parametrize("kept_size", [0, 100])
def test_split_bag_keeps_intact_files_and_names_damaged_one(tmp_path, caplog, storage, damaged_index, kept_size):
    parts = [EVENTS[start : start + 1000] for start in (0, 1000, 2000)]
    (tmp_path / "bag").mkdir()
    for index, part in enumerate(parts):
        file = get_storage_file(write_ros2_bag(tmp_path / f"part{index}", part, SIZE, "array", storage))
        content = file.read_bytes()[: kept_size if index == damaged_index else None]
        (tmp_path / f"bag/run_{index}{file.suffix}").write_bytes(content)
    del parts[damaged_index]
    assert_same_events(read_all_events(tmp_path / "bag"), Events.concatenate(parts))
    assert [f"run_{index}." in caplog.text for index in range(3)] == [index == damaged_index for index in range(3)]


def test_chunks_after_a_damaged_chunk_are_read(tmp_path, caplog):
    events = create_random_events(20_000)
    path = WRITERS["bz2.bag"](tmp_path / "a.bag", events, SIZE)
    content = bytearray(path.read_bytes())
    content[content.index(b"BZh", len(content) // 3) + 100] ^= 0xFF
    path.write_bytes(content)
    actual = read_all_events(path)
    assert len(actual) < len(events)
    assert_same_events(actual[-100:], events[-100:])
    assert "skipped 1 damaged chunks" in caplog.text


def test_lost_packets_are_counted_in_one_warning(tmp_path, caplog):
    messages = [("/events", PACKET, data) for data in create_packets(EVENTS)]
    with open_recording(write_bag(tmp_path / "bag", messages[:3] + messages[5:9] + messages[12:])) as recording:
        assert list(recording.events()) and list(recording.events())
    assert caplog.text.count("5 packets were lost") == 1


def test_lossy_sample_reports_its_missing_packets(caplog):
    read_all_events(get_shared_path("inputs/lossy.mcap"))
    assert "40 packets were lost" in caplog.text


@pytest.mark.parametrize("name", ["array_mcap", "array.bag"])
def test_zero_sensor_size_is_inferred(tmp_path, name):
    path = WRITERS[name](tmp_path / name, EVENTS, (7, 9))
    path.write_bytes(path.read_bytes().replace(np.array([9, 7], "<u4").tobytes(), bytes(8)))
    with open_recording(path) as recording:
        assert recording.size == SIZE
        assert_same_events(Events.concatenate(list(recording.events())), EVENTS)


def serialize_packet(driver, events, seq):
    last_ns = int(events.t[-1])
    if driver == "dv-ros2":  # seconds in the nanoseconds field
        return ARRAY, event_messages.serialize_message(event_messages.EventArray(last_ns // SECOND, "", *SIZE, events))
    if driver == "libcaer":  # stamped on arrival
        t, x, y, p = get_fields(events)
        payload = np.stack([x << 17 | y << 2 | p << 1 | 1, t - HOST_OFFSET_NS // 1000], 1).astype("<u4").tobytes()
        return PACKET, create_packet(payload, "libcaer", last_ns + 3 * MILLISECOND, seq, HOST_OFFSET_NS)
    return PACKET, next(create_packets(events, "evt3", seq=seq))


@pytest.mark.parametrize("driver", ["libcaer", "dv-ros2", "metavision"])
def test_frame_times_are_in_event_clock(tmp_path, driver):
    start_ns, image_offset_ns = (SECOND, HOST_OFFSET_NS) if driver == "metavision" else (HOST_OFFSET_NS, 0)
    frame_times, messages = [start_ns + index * 10 * MILLISECOND + 4000 for index in range(20)], []
    for seq, time_ns in enumerate(frame_times):
        image = encode_image_message(time_ns + image_offset_ns, "8UC3", np.full((48, 64, 3), (1, 2, 3), "u1"))
        events = create_random_events(50, seconds=0.0002 if driver == "metavision" else 0.009, start=time_ns, seed=seq)
        messages.append(("/camera/image_raw", "sensor_msgs/msg/Image", image))
        messages.append(("/camera/events", *serialize_packet(driver, events, seq)))
    with open_recording(write_bag(tmp_path / "bag", messages)) as recording:
        frames = list(recording.frames())
        assert recording.count_frames() == len(frames)
    tolerance_ns = MILLISECOND if driver == "metavision" else 0
    assert np.abs(np.array([frame.t for frame in frames]) - frame_times).max() <= tolerance_ns
    assert (frames[0].image == (1, 2, 3)).all()
