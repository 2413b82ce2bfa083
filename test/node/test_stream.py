"""Events in and images out, through the real node over DDS."""

import os
import subprocess

import numpy as np
import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import Image

from driver_packets import create_driver_packets
from evhdr_ros.codecs.evt3 import WRAP_PERIOD_NS
from evhdr_ros.events import MILLISECOND, SECOND
from evhdr_ros.messages import event_messages
from evhdr_ros.messages.image_messages import serialize_image
from evhdr_ros.node.context import RosError
from evhdr_ros.node.sender import MAX_COPIED_BYTES, publish_serialized
from evhdr_ros.pipeline import Pipeline
from evhdr_ros.recordings import open_recording
from formats import write_event_utils
from support import (
    ARRAY,
    HOST_OFFSET_NS,
    PACKET,
    ROOT,
    create_moving_square,
    create_packet,
    create_packets,
    create_random_events,
    encode_evt3_time,
    get_shared_path,
    merge_in_order,
    pack_words,
    shift_events,
)

SQUARE = create_moving_square()


def assert_same_radiance(images, frames):
    np.testing.assert_array_equal([pixels for _, pixels in images], [frame.radiance for frame in frames])


@pytest.mark.parametrize("encoding", ["array", "evt3", "mono"])
def test_node_frames_and_stamps_equal_those_of_the_pipeline(start_node, backend, encoding):
    events = shift_events(
        SQUARE, {"array": HOST_OFFSET_NS, "evt3": WRAP_PERIOD_NS - SECOND - 200 * MILLISECOND, "mono": 0}[encoding]
    )
    harness = start_node()
    hdr_images, display_images = harness.collect_messages("image_hdr"), harness.collect_messages("image")
    harness.publish_messages(
        harness.create_publisher(message_type=ARRAY if encoding == "array" else PACKET),
        create_driver_packets(events, encoding, HOST_OFFSET_NS * (encoding != "array")),
    )
    report = harness.wait_until_stale()
    expected = list(Pipeline(64, 48, backend=backend).run([events]))
    assert_same_radiance(hdr_images, expected)
    np.testing.assert_array_equal([pixels for _, pixels in display_images], [frame.image for frame in expected])
    assert [stamp for stamp, _ in hdr_images] == [
        frame.t + HOST_OFFSET_NS * (encoding != "array") for frame in expected
    ]
    assert (report["level"], report["events"], report["frames"]) == (DiagnosticStatus.STALE, len(events), 15)
    max_latency = max(previous["latency_max_ms"] for previous in harness.reports)
    assert (report["latency_ms"], report["latency_p99_ms"]) == (
        0,
        max_latency,
    )  # only the percentile covers earlier intervals
    assert harness.interrupt_node() == 0
    assert "Traceback" not in harness.log_text


def test_images_published_without_a_copy_equal_those_of_the_pipeline(start_node, backend):
    size, events = (640, MAX_COPIED_BYTES // 640 + 1), create_moving_square(0.15)
    expected, harness = list(Pipeline(*size, backend=backend).run([events])), start_node()
    hdr_images, display_images = harness.collect_messages("image_hdr"), harness.collect_messages("image")
    harness.publish_messages(harness.create_publisher(), create_packets(events, "evt3", *size))
    harness.wait_until(lambda: len(hdr_images) == len(display_images) == len(expected))
    assert_same_radiance(hdr_images, expected)
    np.testing.assert_array_equal([pixels for _, pixels in display_images], [frame.image for frame in expected])


def test_rcl_publish_error_names_its_cause():
    rclpy.init(context=(context := rclpy.Context()))
    node = rclpy.create_node("sender", context=context)
    publisher = node.create_publisher(Image, "nowhere", 1)
    context.shutdown()
    with pytest.raises(RosError, match="failed: publisher's context is invalid"):
        publish_serialized(publisher, serialize_image(0, "", np.zeros((1, MAX_COPIED_BYTES), np.uint8)))
    node.destroy_node()


def test_both_images_decode_with_cv_bridge(start_node):
    from cv_bridge import CvBridge

    harness = start_node()
    hdr_images, display_images = (harness.collect_messages(topic, deserialize=True) for topic in ("image_hdr", "image"))
    harness.publish_messages(harness.create_publisher(), create_packets(SQUARE))
    harness.wait_until(lambda: len(hdr_images) == len(display_images) == 15)
    radiance, image = (CvBridge().imgmsg_to_cv2(messages[-1]) for messages in (hdr_images, display_images))
    assert (hdr_images[-1].encoding, radiance.dtype, radiance.shape) == ("32FC1", np.float32, (48, 64))
    assert (display_images[-1].encoding, image.dtype, display_images[-1].header.frame_id) == (
        "mono8",
        np.uint8,
        "camera",
    )
    assert radiance[20, 30] > 1.5 * radiance[20, 19] > 0
    assert image[20, 30] > image[20, 19] + 50


def test_mug_bag_frames_resemble_its_reference_images(start_node):
    from evhdr_training.evaluation.metrics import compute_image_scores, fit_gain_and_offset

    path, harness = get_shared_path("recordings/mug_dvs_msgs"), start_node(use_sim_time=True)
    images = harness.collect_messages("image")
    subprocess.run(["evhdr", "play", path, "--clock", "--to", f"{harness.namespace}/events"], check=True, timeout=120)
    harness.wait_until_stale()
    assert len(images) == 45
    with open_recording(path) as recording:
        pairs = [
            (min(images, key=lambda message: abs(message[0] - t))[1] / 255, image / 255)
            for t, image in recording.frames()
        ]
    assert np.mean([compute_image_scores(fit_gain_and_offset(*pair), pair[1])["ssim"] for pair in pairs[6:]]) > 0.6


def test_play_publishes_any_file_as_a_live_camera_and_loops(start_node, backend, tmp_path):
    harness = start_node()
    hdr_images, start_time = harness.collect_messages("image_hdr"), harness.node.get_clock().now().nanoseconds
    command = ["evhdr", "play", write_event_utils(tmp_path / "a.h5", SQUARE, (64, 48)), "--loop", "--rate", "2"]
    with subprocess.Popen([*command, "--to", f"{harness.namespace}/events"]) as player:
        try:
            harness.wait_until(lambda: len(hdr_images) >= 30)
        finally:
            player.terminate()
    assert player.returncode == 0
    assert_same_radiance(hdr_images[:30], list(Pipeline(64, 48, backend=backend).run([SQUARE])) * 2)
    assert start_time < hdr_images[0][0] < harness.node.get_clock().now().nanoseconds


@pytest.mark.parametrize("encoding", ["evt3", "array"])
def test_loop_and_driver_restart_reset_the_image_but_gap_and_outlier_do_not(start_node, backend, encoding):
    with_outliers = shift_events(SQUARE, 0)
    with_outliers.t[[500, 900]] += [-SECOND // 2, 3 * SECOND]
    without_outliers = with_outliers[(with_outliers.t == SQUARE.t)]
    # In evt3 a single event cannot jump, only the events between two time words.
    first = list(create_packets(with_outliers if encoding == "array" else without_outliers, encoding, span=10**12))
    harness = start_node()
    hdr_images, publisher = (
        harness.collect_messages("image_hdr"),
        harness.create_publisher(message_type=ARRAY if encoding == "array" else PACKET),
    )
    harness.publish_messages(publisher, first)
    harness.publish_messages(publisher, create_packets(without_outliers, encoding, host=HOST_OFFSET_NS - MILLISECOND))
    harness.publish_messages(publisher, create_packets(without_outliers, encoding, host=HOST_OFFSET_NS + 9 * SECOND))
    report = harness.wait_until_stale()
    assert_same_radiance(hdr_images, list(Pipeline(64, 48, backend=backend).run([without_outliers])) * 3)
    assert (report["restarts"], report["outlier_events"]) == (2, 2 * (encoding == "array"))
    harness.publish_messages(
        publisher,
        create_packets(
            shift_events(create_random_events(30, seconds=0.1), SECOND),
            encoding,
            host=HOST_OFFSET_NS + 9 * SECOND,
            seq=50,
        ),
    )
    assert harness.wait_until_stale()["restarts"] == 2
    np.testing.assert_array_equal(hdr_images[-1][1], hdr_images[44][1])


def test_empty_packets_produce_frames_across_a_wrap_and_a_gap(start_node):
    harness = start_node()
    hdr_images, publisher = harness.collect_messages("image_hdr"), harness.create_publisher()
    events = shift_events(SQUARE, 15 * SECOND)
    moving_packets = create_driver_packets(events, "evt3")
    times = [
        *range(16_500 * MILLISECOND, 17_500 * MILLISECOND, 10 * MILLISECOND),
        *range(60 * SECOND, 61 * SECOND, 10 * MILLISECOND),
    ]
    static_packets = [
        create_packet(pack_words(*encode_evt3_time(t)), "evt3", HOST_OFFSET_NS + t, seq)
        for seq, t in enumerate(times, len(moving_packets))
    ]
    harness.publish_messages(publisher, moving_packets + static_packets)
    assert harness.wait_until_stale()["restarts"] == 0
    stamps = np.array([stamp for stamp, _ in hdr_images]) - HOST_OFFSET_NS
    assert (np.diff(stamps) > 0).all()
    assert [((stamps > a * SECOND) & (stamps < b * SECOND)).sum() for a, b in ((16.51, 17.49), (18, 60), (60, 61))] == [
        29,
        0,
        27,
    ]
    np.testing.assert_array_equal(hdr_images[-1][1], hdr_images[14][1])


@pytest.mark.parametrize("rate", [0.5, 4])
def test_stamps_are_uniform_across_the_libcaer_wrap_at_any_playback_rate(start_node, rate):
    path, harness = get_shared_path("recordings/libcaer_rollover"), start_node(binning=4)
    images = harness.collect_messages("image")
    command = ["evhdr", "play", path, "--clock", "--rate", str(rate), "--to", f"{harness.namespace}/events"]
    subprocess.run(command, check=True, timeout=120)
    assert harness.wait_until_stale()["restarts"] == 0
    assert len(images) == 60
    np.testing.assert_allclose(np.diff([stamp for stamp, _ in images]), SECOND / 30, atol=MILLISECOND)


def test_stale_times_at_the_start_do_not_shift_the_stamps(start_node):
    harness, events = start_node(), shift_events(SQUARE, 500 * SECOND)
    hdr_images, stale = (
        harness.collect_messages("image_hdr"),
        create_packets(SQUARE[:20], host=HOST_OFFSET_NS + 500 * SECOND),
    )
    harness.publish_messages(harness.create_publisher(), [*stale, *create_packets(events, seq=1)])
    harness.wait_until_stale()
    assert [stamp for stamp, _ in hdr_images[-15:]] == [
        HOST_OFFSET_NS + 501 * SECOND + round(k * SECOND / 30) for k in range(1, 16)
    ]


def test_invalid_packets_loss_and_resolution_change_are_handled_and_counted(start_node):
    harness = start_node()
    hdr_images, publisher = harness.collect_messages("image_hdr"), harness.create_publisher()
    valid_messages = list(create_packets(merge_in_order(SQUARE, create_random_events(9, width=4000, seed=1))))
    rng = np.random.default_rng(0)
    invalid_messages = [
        create_packet(b"", "evt21", seq=9),
        create_packet(b"123", "mono", seq=9),
        create_packet(b"", "mono", width=99_999),
        create_packet(b"", "mono", width=4000, height=4000, seq=9),
        valid_messages[9][:-20],
        *(valid_messages[9][:4] + rng.bytes(200) for _ in range(50)),
    ]
    harness.publish_messages(
        publisher,
        [
            create_packet(bytes(8), "mono", width=4000, height=4000),
            *valid_messages[:10],
            *invalid_messages,
            *valid_messages[10:20],
            *valid_messages[23:],
        ],
    )
    report = harness.wait_until_stale()
    assert (len(hdr_images), report["bad_packets"], report["lost_packets"], report["restarts"]) == (15, 55, 3, 0)
    assert report["outside_events"] >= 7
    assert harness.log_text.count("bad packet") == 1
    assert "4000x4000 sensor" not in harness.log_text
    assert "set the driver to EVT3" in harness.log_text
    harness.publish_messages(publisher, create_packets(SQUARE, width=100, height=70))
    harness.wait_until_stale()
    assert [pixels.shape for _, pixels in hdr_images] == [(48, 64)] * 15 + [(70, 100)] * 15
    assert all(np.isfinite(pixels).all() and pixels.min() > 0 for _, pixels in hdr_images)


def test_overload_merges_windows_and_drops_no_packet(start_node):
    harness = start_node(max_wait=0, fps=20_000, width=64, height=48)
    hdr_images, events = harness.collect_messages("image_hdr"), create_random_events(200_000, seconds=0.5)
    harness.publish_messages(harness.create_publisher(), create_packets(events))
    report = harness.wait_until_stale()
    assert 10_000 <= report["frames"] + report["merged_windows"] <= 10_200  # the last window may be 10 ms long
    assert report["merged_windows"] > 0
    assert (report["events"], report["dropped_packets"]) == (len(events), 0)
    assert hdr_images[-1][0] >= HOST_OFFSET_NS + events.t[-1]


def test_frames_by_event_count(start_node):
    harness = start_node(events_per_frame=192)
    hdr_images = harness.collect_messages("image_hdr")
    harness.publish_messages(harness.create_publisher(), create_packets(SQUARE))
    harness.wait_until_stale()
    assert len(hdr_images) == 10
    assert hdr_images[2][0] == HOST_OFFSET_NS + SQUARE.t[3 * 192 - 1]


def test_frames_at_sync_stamps_that_arrive_after_the_events(start_node):
    from rclpy.time import Time

    harness = start_node(sync="topic", sync_topic="color")
    hdr_images, camera, events = (
        harness.collect_messages("image_hdr"),
        harness.create_publisher("color", "sensor_msgs/msg/Image"),
        harness.create_publisher(),
    )
    stamps = [HOST_OFFSET_NS + SECOND + ms * MILLISECOND + 7 for ms in (70, 190, 310, 430)]
    harness.publish_messages(events, create_packets(SQUARE))
    for stamp in [*stamps, HOST_OFFSET_NS - 5 * SECOND]:
        image = Image()
        image.header.stamp = Time(nanoseconds=stamp).to_msg()
        camera.publish(image)
    assert harness.wait_until_stale()["missed_syncs"] == 1
    assert [stamp for stamp, _ in hdr_images] == stamps


def test_frames_at_hardware_triggers(start_node):
    harness = start_node(sync="rising")
    hdr_images, messages = harness.collect_messages("image_hdr"), create_driver_packets(SQUARE, "evt3")
    expected = []
    for index, edge in ((10, 1), (15, 0), (30, 1)):
        message = event_messages.parse_message(messages[index], PACKET)
        t = SECOND + (10 * index + 9) * MILLISECOND + 999_000
        messages[index] = event_messages.serialize_message(
            message._replace(payload=bytes(message.payload) + pack_words(*encode_evt3_time(t), 0xA000 | edge))
        )
        expected += [HOST_OFFSET_NS + t] * edge
    harness.publish_messages(harness.create_publisher(), messages)
    harness.wait_until_stale()
    assert [stamp for stamp, _ in hdr_images] == expected


def test_720p_float_images_are_delivered_with_the_shared_memory_profile(backend):
    """Both processes need the profile at start-up, so the subscriber is a subprocess too."""
    environment = os.environ | {"FASTRTPS_DEFAULT_PROFILES_FILE": str(ROOT / "config/fastdds.xml")}
    result = subprocess.run(
        ["python", ROOT / "benchmarks/transport.py", "--frames", "20"],
        env=environment,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.stdout.count("20 of 20") == 2, result.stdout + result.stderr
