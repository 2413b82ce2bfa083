"""Sends 1280x720 float images at 30 Hz between two processes, and counts those that arrive intact.

Run it with and without FASTRTPS_DEFAULT_PROFILES_FILE=config/fastdds.xml.
"""

import argparse
import multiprocessing
import os
import time

import numpy as np
import rclpy
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image

from common import FPS, sleep_until
from evhdr_ros.messages.image_messages import parse_image, serialize_image
from evhdr_ros.node.frame_publisher import HISTORY_DEPTH
from evhdr_ros.node.sender import publish_serialized

PIXELS = np.random.default_rng(0).random((720, 1280), np.float32)
QOS_BY_TOPIC = {
    "reliable": QoSProfile(depth=HISTORY_DEPTH, reliability=ReliabilityPolicy.RELIABLE),
    "best_effort": QoSProfile(depth=HISTORY_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT),
}
DISCOVERY_SECONDS = 0.5  # the subscriber's side of a match may complete later than the publisher's
DELIVERY_SECONDS = 1.0  # after the last image


def publish_images(topic: str, frame_count: int, domain_id: str) -> None:
    os.environ["ROS_DOMAIN_ID"] = domain_id  # importing `common` selected a domain from this process's ID
    rclpy.init()
    node = rclpy.create_node("sender")
    publisher = node.create_publisher(Image, topic, QOS_BY_TOPIC[topic])
    while not publisher.get_subscription_count():
        time.sleep(0.05)
    start_time = time.monotonic() + DISCOVERY_SECONDS
    for index in range(frame_count):
        sleep_until(start_time + index / FPS)
        publish_serialized(publisher, serialize_image(time.time_ns(), "", PIXELS))
    time.sleep(DELIVERY_SECONDS)


def measure_latencies_ms(node: Node, topic: str, frame_count: int) -> list[float]:
    """Return the time from sending to receiving of each image that arrived intact."""
    latencies_ms = []

    def receive_image(data: bytes) -> None:
        receive_time_ns = time.time_ns()
        stamp_ns, pixels = parse_image(data)
        if np.array_equal(pixels, PIXELS):
            latencies_ms.append((receive_time_ns - stamp_ns) / 1e6)

    node.create_subscription(Image, topic, receive_image, QOS_BY_TOPIC[topic], raw=True)
    sender_arguments = topic, frame_count, os.environ["ROS_DOMAIN_ID"]
    sender = multiprocessing.get_context("spawn").Process(target=publish_images, args=sender_arguments)
    sender.start()
    while sender.is_alive():
        rclpy.spin_once(node, timeout_sec=0.1)
    return latencies_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=150, help="images to send with each reliability policy")
    frame_count = parser.parse_args().frames

    rclpy.init()
    node = rclpy.create_node("receiver")
    for topic in QOS_BY_TOPIC:
        latencies_ms = measure_latencies_ms(node, topic, frame_count)
        median_ms = np.median(latencies_ms or np.nan)
        print(f"{topic}: {len(latencies_ms)} of {frame_count} intact, median latency {median_ms:.1f} ms")


if __name__ == "__main__":
    main()
