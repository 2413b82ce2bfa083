"""Lifecycle, parameters, services, camera_info and the log."""

import os

import numpy as np
import pytest
import yaml
from diagnostic_msgs.msg import DiagnosticStatus
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import DescribeParameters
from sensor_msgs.msg import CameraInfo
from std_srvs.srv import Trigger

from evhdr_ros.events import SECOND
from evhdr_ros.node.context import RosError, import_message_class
from node_harness import create_node_command
from support import ROOT, create_moving_square, create_packets, run_command, shift_events

SQUARE = create_moving_square()
K = [50.0, 0.0, 32.0, 0.0, 50.0, 24.0, 0.0, 0.0, 1.0]


def test_lifecycle(start_node):
    harness = start_node(autostart=False)

    def change_state(name):
        transition = Transition(id=getattr(Transition, f"TRANSITION_{name}"))
        assert harness.call_service("change_state", ChangeState, transition=transition).success
        return harness.call_service("get_state", GetState).current_state.label

    hdr_images, publisher = harness.collect_messages("image_hdr"), harness.create_publisher(wait=False)
    harness.node.create_client(ChangeState, "evhdr/change_state").call_async(
        ChangeState.Request(transition=Transition(id=3))
    )
    assert harness.wait_for_report()["message"] == "not active"
    assert (change_state("CONFIGURE"), publisher.get_subscription_count()) == ("inactive", 0)
    for iteration in (1, 2):
        assert change_state("ACTIVATE") == "active"
        harness.wait_until(publisher.get_subscription_count)
        harness.wait_for_report()
        harness.publish_messages(
            publisher, create_packets(shift_events(SQUARE, iteration * SECOND), seq=100 * iteration)
        )
        harness.wait_until(lambda total=15 * iteration: len(hdr_images) == total)
        assert change_state("DEACTIVATE") == "inactive"
        harness.wait_until(lambda: not publisher.get_subscription_count())
    np.testing.assert_array_equal(hdr_images[14][1], hdr_images[29][1])
    assert harness.wait_for_report()["lost_packets"] == 0
    assert change_state("CLEANUP") == "unconfigured"
    assert harness.interrupt_node() == 0


def test_reset_and_live_parameters(start_node):
    harness = start_node()
    hdr_images, display_images, publisher = (
        harness.collect_messages("image_hdr"),
        harness.collect_messages("image"),
        harness.create_publisher(),
    )
    harness.publish_messages(publisher, create_packets(SQUARE))
    harness.wait_until_stale()
    assert harness.call_service("reset", Trigger).success
    assert harness.set_parameter("tone_gamma", 2.5).successful
    harness.publish_messages(publisher, create_packets(shift_events(SQUARE, SECOND), seq=50))
    harness.wait_until_stale()
    np.testing.assert_array_equal(hdr_images[29][1], hdr_images[14][1])
    assert display_images[29][1].mean() > display_images[14][1].mean() + 20
    assert harness.set_parameter("fps", 10).successful
    assert not any(
        harness.set_parameter(*change).successful
        for change in (("fps", -1.0), ("fps", -1), ("fps", "fast"), ("binning", 2))
    )
    harness.publish_messages(publisher, create_packets(shift_events(SQUARE, 3 * SECOND // 2), seq=100))
    harness.wait_until_stale()
    assert np.diff([stamp for stamp, _ in hdr_images[29:]]).tolist() == [SECOND // 10] * 5
    (fps,) = harness.call_service("describe_parameters", DescribeParameters, names=["fps"]).descriptors
    assert (fps.floating_point_range[0].from_value, fps.read_only) == (0.1, False)
    assert "per second" in fps.description


def test_two_nodes_publish_their_own_camera_info(start_node, tmp_path):
    matrices = {
        "camera_matrix": K,
        "rectification_matrix": K,
        "projection_matrix": [*K, 0, 0, 0],
        "distortion_coefficients": [0.1] * 5,
    }
    document = {"image_width": 64, "image_height": 48} | {name: {"data": data} for name, data in matrices.items()}
    (tmp_path / "left.yaml").write_text(yaml.safe_dump(document))
    (tmp_path / "mask.txt").write_text("20 20\n")
    left = start_node(calibration_file=f"file://{tmp_path}/left.yaml", binning=2, roi="48x32+8+6")
    right = start_node(frame_id="right", pixel_mask=str(tmp_path / "mask.txt"))
    received = [
        (harness.collect_messages("camera_info", CameraInfo), harness.collect_messages("image_events"))
        for harness in (left, right)
    ]
    driver, calibration = right.create_publisher("camera_info", "sensor_msgs/msg/CameraInfo"), [2 * k for k in K]
    # Repeat it like a driver, because a best-effort subscription loses messages until its side of the match completes.
    right.node.create_timer(0.1, lambda: driver.publish(CameraInfo(width=64, height=48, k=calibration)))
    for harness, seconds in ((left, 0.5), (right, 0.4)):
        harness.publish_messages(harness.create_publisher(), create_packets(create_moving_square(seconds)))
    for harness, (infos, events), count in zip((left, right), received, (15, 12), strict=True):
        harness.wait_until_stale()
        assert [info.header.stamp.sec * SECOND + info.header.stamp.nanosec for info in infos] == [t for t, _ in events]
        assert len(infos) == count
    (left_info, (_, left_events)), (right_info, (_, right_events)) = (
        [messages[-1] for messages in pair] for pair in received
    )
    assert (list(left_info.k), left_info.binning_x, left_info.roi.x_offset, left_events.shape) == (K, 2, 8, (16, 24))
    assert (right_info.k[0], right_info.header.frame_id) == (100, "right")
    assert (right_events[20, 31] > 200, right_events[20, 19] < 50, right_events[0, 0]) == (True, True, 128)
    assert all(pixels[20, 20] == 128 for _, pixels in received[1][1])


def test_lazy_node_subscribes_only_with_output_subscribers(start_node):
    harness = start_node(lazy=True)
    publisher = harness.create_publisher(wait=False)
    assert "lazy" in harness.wait_for_report()["message"]
    assert not publisher.get_subscription_count()
    harness.collect_messages("image")
    harness.wait_until(publisher.get_subscription_count)


def test_log_names_the_cause_of_missing_frames(start_node):
    harness = start_node()
    harness.create_publisher("elsewhere", wait=False)
    harness.wait_until(
        lambda: f"{harness.namespace}/events has no publisher. Available event topics: " in harness.log_text
    )
    harness.wait_until(lambda: f"{harness.namespace}/elsewhere" in harness.log_text)
    harness.create_publisher(message_type="sensor_msgs/msg/Image", wait=False)
    harness.wait_until(lambda: "has type sensor_msgs/msg/Image, which is not an event type" in harness.log_text)


def test_second_publisher_raises_the_level(start_node):
    harness = start_node(stale_after=3600)
    publishers = [harness.create_publisher(), harness.create_publisher()]
    harness.wait_until(lambda: "has 2 publishers" in harness.wait_for_report()["message"])
    assert harness.reports[-1]["level"] == DiagnosticStatus.WARN
    harness.node.destroy_publisher(publishers.pop())
    harness.wait_until(lambda: "2 publishers" not in harness.wait_for_report()["message"])


def test_missing_message_package_is_logged_without_exit(start_node):
    paths = os.environ["PYTHONPATH"].split(os.pathsep)
    if "interfaces" not in pytest.importorskip("dvs_msgs").__file__:
        pytest.skip("dvs_msgs is the system's, and cannot be hidden")
    harness = start_node(
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path for path in paths if "interfaces" not in path)}
    )
    harness.create_publisher(message_type="dvs_msgs/msg/EventArray", wait=False)
    harness.wait_until(lambda: "dvs_msgs is not installed; build evhdr_ros/interfaces/dvs_msgs" in harness.log_text)
    with pytest.raises(RosError, match="source the driver's workspace"):
        import_message_class("no_such_msgs/msg/EventArray")


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"fps": -3}, "fps must be from 0.1"),
        ({"lookahead": "perhaps"}, "lookahead must be true or false"),
        ({"look_ahead": False}, "did you mean lookahead"),
        ({"weights": str(ROOT / "LICENSE")}, "LICENSE: not a readable safetensors file"),
        ({"calibration_file": str(ROOT / "config/evhdr.yaml")}, "camera_calibration's layout"),
        ({"event_type": "prophesee_event_msgs/msg/EventArray"}, "prophesee_event_msgs is not installed"),
    ],
)
def test_invalid_parameter_exits_with_one_line(parameters, cause):
    result = run_command(*create_node_command("/invalid", **parameters), check=False)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert cause in result.stderr
