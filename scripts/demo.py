"""The program behind scripts/demo, which provides its environment."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import numpy as np
import rclpy
import typer
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from numpy.typing import NDArray
from sensor_msgs.msg import Image

from dds_isolation import isolate_dds
from evhdr_ros.cli import console
from evhdr_ros.errors import EvhdrError
from evhdr_ros.messages.image_messages import parse_image
from evhdr_ros.node.context import open_ros_context
from evhdr_ros.node.launch_config import DEFAULT_TOPIC, PROFILE_VARIABLES
from evhdr_ros.recordings import open_recording
from evhdr_ros.recordings.images import encode_image
from evhdr_ros.recordings.output_guard import OutputGuard, OutputType
from evhdr_ros.recordings.writers import WriteOptions, Writer, open_writer

ROOT = Path(__file__).resolve().parents[1]
SIMULATION_OPTIONS = "--size", "320x240", "--seconds", "4", "--seed", "9"
FRAME_ATTRIBUTES = {"/evhdr/image": "image", "/evhdr/image_events": "events_image"}  # by topic
SPIN_TIMEOUT_SECONDS = 0.1
FIRST_FRAME_TIMEOUT_SECONDS = 30  # after the end of the playback

app = console.create_app("")


class FrameRecorder:
    """Subscribes to the node's two images, pairs them by stamp, and passes each pair to `writer`."""

    def __init__(self, writer: Writer) -> None:
        self.last_frame: SimpleNamespace | None = None
        self.is_connected = False  # a diagnostics report has arrived
        self.is_stream_finished = False  # the camera is stale, and the node has published its last frame
        self._writer = writer
        self._images_by_stamp: dict[int, dict[str, NDArray]] = {}
        self._node = rclpy.create_node("evhdr_demo")
        for topic, attribute in FRAME_ATTRIBUTES.items():
            self._node.create_subscription(Image, topic, partial(self._on_image, attribute), 1000, raw=True)
        self._node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)

    def spin_once(self) -> None:
        rclpy.spin_once(self._node, timeout_sec=SPIN_TIMEOUT_SECONDS)

    def _on_image(self, attribute: str, data: bytes) -> None:
        stamp_ns, pixels = parse_image(data)
        images = self._images_by_stamp.setdefault(stamp_ns, {})
        images[attribute] = pixels
        if len(images) == len(FRAME_ATTRIBUTES):
            self.last_frame = SimpleNamespace(t=stamp_ns, **self._images_by_stamp.pop(stamp_ns))
            self._writer.write_frame(self.last_frame)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        (status,) = message.status
        frame_rate = next(float(pair.value) for pair in status.values if pair.key == "frame_rate")
        self.is_connected = True
        self.is_stream_finished = status.level == DiagnosticStatus.STALE and not frame_rate


def start_module(stack: ExitStack, module: str, *arguments: str) -> subprocess.Popen:
    """Run `module` in a subprocess, which `stack` interrupts and waits for."""
    process = stack.enter_context(subprocess.Popen([sys.executable, "-m", module, *arguments]))
    stack.callback(process.send_signal, signal.SIGINT)
    return process


def get_simulated_recording(output_directory: Path) -> Path:
    """Return the path of the default recording, and simulate it on first use."""
    path = output_directory / "simulated.h5"
    if not path.exists():
        print("simulating an HDR recording", file=sys.stderr)
        subprocess.run(["evhdr-train", "simulate", "-o", path, *SIMULATION_OPTIONS], check=True)
    return path


def record_playback(recording_path: Path, writer: Writer) -> SimpleNamespace:
    """Play the recording into a new node, write its frames, and return the last. Raises `EvhdrError` without one."""
    with open_recording(recording_path) as recording:
        width, height = recording.size
    node_arguments = ["--ros-args", "-r", f"events:={DEFAULT_TOPIC}"]
    node_arguments += ["-p", f"width:={width}", "-p", f"height:={height}"]
    node_arguments += ["-p", "max_wait:=3600"]  # a video needs every frame, however late, so windows are never merged
    with ExitStack() as stack:
        stack.enter_context(open_ros_context())
        recorder = FrameRecorder(writer)
        node_process = start_module(stack, "evhdr_ros.node", *node_arguments)
        while not recorder.is_connected and node_process.poll() is None:  # otherwise the first frames may be lost
            recorder.spin_once()
        player_process = start_module(stack, "evhdr_ros.cli", "play", "--", str(recording_path))
        deadline = None  # for the first frame; set when the playback ends
        while deadline is None or not recorder.is_stream_finished:
            recorder.spin_once()
            if node_process.poll() is not None or player_process.poll():
                raise EvhdrError("the node or the player failed; its message is above")
            if deadline is None and player_process.returncode == 0:
                deadline = time.monotonic() + FIRST_FRAME_TIMEOUT_SECONDS
            if deadline and recorder.last_frame is None and time.monotonic() > deadline:
                break
    if recorder.last_frame is None:
        raise EvhdrError("the node published no frame; its log is above")
    return recorder.last_frame


@app.command(no_args_is_help=False)
def run_demo(
    bag: Annotated[Path | None, typer.Argument(help="Any recording; by default a simulated one.")] = None,
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", help="The directory for demo.mp4 and demo.png.")
    ] = ROOT / "demo",
) -> None:
    """Replay a recording into the real node over DDS, and save the published images beside the events."""
    isolate_dds()
    os.environ[PROFILE_VARIABLES[0]] = str(ROOT / "config" / "fastdds.xml")
    image_guard = OutputGuard(output_directory / "demo.png", OutputType.PNG, force=True, inputs=[bag])
    write_options = WriteOptions(force=True, side_by_side=True, inputs=(bag,))
    with open_writer(output_directory / "demo.mp4", write_options) as writer:
        last_frame = record_playback(bag or get_simulated_recording(output_directory), writer)
    with image_guard.stage_output() as staging_path:
        staging_path.write_bytes(encode_image(np.hstack([last_frame.events_image, last_frame.image])))
    print(f"{writer.path}: {writer.frame_count} frames from the node; the last is {image_guard.path}")


if __name__ == "__main__":
    console.run_app(app, "evhdr_ros")
