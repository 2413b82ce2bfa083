import importlib.util
import os
import subprocess
import sys

import pytest

from evhdr_ros.node.launch_config import ARGUMENTS, create_launch_config
from evhdr_ros.pipeline import SettingError
from formats import write_ros2_bag
from support import ROOT, create_moving_square, run_command

DEFAULTS = {name: default for name, (default, _) in ARGUMENTS.items()}


@pytest.fixture
def bag(tmp_path):
    return write_ros2_bag(tmp_path / "my $(bag); 1", create_moving_square(), (64, 48))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The package as colcon installs it."""
    directory = tmp_path_factory.mktemp("workspace")
    run_command("colcon", "build", "--base-paths", ROOT, cwd=directory)
    return directory / "install/evhdr_ros"


def test_default_arguments_override_no_parameter():
    config = create_launch_config(DEFAULTS, ROOT / "config", {})
    assert (config.events_topic, config.parameters, config.play_arguments, config.start_rviz) == (
        "/event_camera/events",
        {},
        [],
        False,
    )
    assert config.environment == {"FASTRTPS_DEFAULT_PROFILES_FILE": str(ROOT / "config/fastdds.xml")}
    assert (
        create_launch_config(DEFAULTS, ROOT / "config", {"FASTRTPS_DEFAULT_PROFILES_FILE": "mine.xml"}).environment
        == {}
    )


def test_bag_argument_sets_topic_size_and_sim_time(bag):
    config = create_launch_config(DEFAULTS | {"bag": str(bag)}, ROOT / "config", {})
    assert (config.events_topic, config.parameters) == (
        "/camera/events",
        {"use_sim_time": True, "width": 64, "height": 48},
    )
    assert config.play_arguments == ["play", "--clock", "--to=/camera/events", "--", str(bag)]


@pytest.mark.parametrize("arguments", [{"params_file": "absent.yaml"}, {"rviz": "please"}])
def test_invalid_argument_is_rejected(arguments):
    with pytest.raises(SettingError, match=next(iter(arguments))):
        create_launch_config(DEFAULTS | arguments, ROOT / "config", {})


def test_colcon_installs_executable_launch_file_and_data(workspace):
    for name in ("launch/reconstruct.launch.py", "config/evhdr.rviz", "config/fastdds.xml", "package.xml"):
        assert (workspace / "share/evhdr_ros" / name).is_file()
    assert list(workspace.rglob("default.safetensors")) and list(workspace.rglob("probe.npz"))
    config = workspace / "mine.yaml"
    config.write_text((ROOT / "config/evhdr.yaml").read_text().replace("binning: 1", "binning: 0"))
    result = run_command(
        workspace / "lib/evhdr_ros/reconstruct", "--ros-args", "--params-file", config, "-r", "__ns:=/left", check=False
    )
    assert "binning must be from 1" in result.stderr


@pytest.mark.skipif(not importlib.util.find_spec("launch_ros"), reason="launch_ros is not installed")
def test_the_launch_file_plays_a_bag_into_the_node(ros, workspace, bag):
    import rclpy
    from sensor_msgs.msg import Image

    node, images = rclpy.create_node("subscriber"), []
    node.create_subscription(Image, "/front/evhdr/image", images.append, 100)
    main = "import sys; from ros2cli.cli import main; sys.exit(main())"
    command = [
        sys.executable,
        "-c",
        main,
        "launch",
        "evhdr_ros",
        "reconstruct.launch.py",
        f"bag:={bag}",
        "namespace:=front",
    ]
    prefixes = os.pathsep.join([str(workspace), os.environ["AMENT_PREFIX_PATH"]])
    with subprocess.Popen(
        command, env=os.environ | {"AMENT_PREFIX_PATH": prefixes}, stdin=subprocess.DEVNULL
    ) as launch:
        for _ in range(1000):
            if (images and images[-1].header.stamp.nanosec == 500_000_000) or launch.poll() is not None:
                break
            rclpy.spin_once(node, timeout_sec=0.1)
        launch.send_signal(2)
    assert (launch.returncode, images[-1].header.stamp.nanosec) == (0, 500_000_000)


def test_demo_saves_the_published_frames(tmp_path):
    import av

    result = run_command(
        ROOT / "scripts/demo", write_ros2_bag(tmp_path / "bag", create_moving_square(), (64, 48)), "-o", tmp_path
    )
    assert "15 frames from the node" in result.stdout
    with av.open(tmp_path / "demo.mp4") as video:
        assert [(frame.width, frame.height) for frame in video.decode()] == [(128, 48)] * 15
