"""Runs the node in a subprocess, and communicates with it over DDS. The benchmarks use this too."""

import itertools
import json
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from sensor_msgs.msg import Image

from evhdr_ros.messages.image_messages import parse_image
from evhdr_ros.node.context import import_message_class
from support import PACKET

NODE_MODULE = "evhdr_ros.node"
NAMESPACES = (f"/harness{index}" for index in itertools.count())
DISCOVERY_SECONDS = 0.3  # the node's side of a match may complete later than ours


def create_node_command(namespace, module=NODE_MODULE, **parameters):
    arguments = [part for name, value in parameters.items() for part in ("-p", f"{name}:={json.dumps(value)}")]
    return [sys.executable, "-m", module, "--ros-args", "-r", f"__ns:={namespace}", *arguments]


class NodeHarness(ExitStack):
    """`reports` holds each diagnostics report as a dict of its values, "message" and "level"."""

    def __init__(self, env=None, **parameters):
        super().__init__()
        self.namespace, self.reports = next(NAMESPACES), []
        self._log_path = Path(self.enter_context(tempfile.TemporaryDirectory()), "log")
        command = create_node_command(self.namespace, **parameters)
        with self._log_path.open("w") as log_file:
            self.process = subprocess.Popen(command, stdout=log_file, stderr=log_file, env=env)
        self.callback(self.process.kill)
        self.callback(self.interrupt_node)  # a killed process leaks shared-memory ports, which stall the next one
        self.node, executor = rclpy.create_node("harness", namespace=self.namespace), SingleThreadedExecutor()
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 100)
        executor.add_node(self.node)
        stop_event = threading.Event()

        def spin_executor():
            while not stop_event.is_set():
                executor.spin_once(0.05)

        thread = threading.Thread(target=spin_executor)
        thread.start()
        for cleanup in (self.node.destroy_node, thread.join, stop_event.set):
            self.callback(cleanup)

    @property
    def log_text(self):
        return self._log_path.read_text()

    def wait_until(self, condition, timeout=120):
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            assert self.process.poll() is None, f"the node exited:\n{self.log_text}"
            assert time.monotonic() < deadline, f"timed out; last report {self.reports[-1:]}\n{self.log_text}"
            time.sleep(0.005)
        return result

    def collect_messages(self, topic, message_class=Image, deserialize=False):
        """Return a list that receives the messages of `topic`. Unless `deserialize`, an Image is (stamp, pixels)."""
        is_serialized, messages = message_class is Image and not deserialize, []

        def append_message(message):
            messages.append(parse_image(message) if is_serialized else message)

        subscription = self.node.create_subscription(
            message_class, f"evhdr/{topic}", append_message, 1000, raw=is_serialized
        )
        self.wait_until(lambda: self.node.count_publishers(subscription.topic_name))
        return messages

    def create_publisher(self, topic="events", message_type=PACKET, wait=True):
        publisher = self.node.create_publisher(import_message_class(message_type), topic, 1000)
        if wait:
            self.wait_until(publisher.get_subscription_count)
            time.sleep(DISCOVERY_SECONDS)
        return publisher

    def publish_messages(self, publisher, messages, interval_seconds=0.002):
        for message in messages:
            publisher.publish(message)
            time.sleep(interval_seconds)

    def call_service(self, name, service_class, **fields):
        client = self.node.create_client(service_class, f"evhdr/{name}")
        self.wait_until(client.service_is_ready)
        time.sleep(0.2)  # for the match of the response topic
        future = client.call_async(service_class.Request(**fields))
        self.wait_until(future.done)
        return future.result()

    def set_parameter(self, name, value):
        parameter = Parameter(name, value=value).to_parameter_msg()
        return self.call_service("set_parameters", SetParameters, parameters=[parameter]).results[0]

    def wait_for_report(self):
        """Return the next diagnostics report."""
        report_count = len(self.reports)
        return self.wait_until(lambda: self.reports[report_count:])[0]

    def wait_until_stale(self):
        """Wait until the camera is stale and the last frames are published, and return the last report."""
        report_count = len(self.reports)

        def get_final_report():  # two reports, because the last frames follow the change to stale
            reports = self.reports[report_count:][-2:]
            idle_count = sum(
                report["level"] == DiagnosticStatus.STALE and not report["frame_rate"] for report in reports
            )
            return idle_count == 2 and reports[-1]

        return self.wait_until(get_final_report)

    def interrupt_node(self):
        """Send SIGINT, and return the exit status."""
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(30)

    def _on_diagnostics(self, message):
        for status in message.status:
            if status.hardware_id == f"{self.namespace}/evhdr":
                values = {
                    pair.key: pair.value if pair.key == "backend" else float(pair.value) for pair in status.values
                }
                self.reports.append(values | {"message": status.message, "level": status.level})
