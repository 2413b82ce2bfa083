"""Initializes and shuts down ROS, and imports message types."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from evhdr_ros.errors import EvhdrError


class RosError(EvhdrError):
    """ROS or a ROS package is missing, or a ROS call failed."""


@contextmanager
def open_ros_context(arguments: list[str] | None = None) -> Iterator[None]:
    """Initialize rclpy without its signal handlers, so that threads can stop while their publishers still exist."""
    try:
        import rclpy
        from rclpy.signals import SignalHandlerOptions
    except ImportError as error:
        raise RosError(f"this needs ROS 2 ({error}); source it first, or use scripts/run") from error
    try:
        rclpy.init(args=arguments or [], signal_handler_options=SignalHandlerOptions.NO)
    except Exception as error:
        cause = re.sub(r", at \S+:\d+", "", " ".join(str(error).split()))
        raise RosError(f"ROS rejected its arguments or the parameter file: {cause}") from error
    try:
        yield
    finally:
        rclpy.try_shutdown()


def import_message_class(type_name: str) -> Any:
    """Return the class of `type_name`, such as "dvs_msgs/msg/EventArray". Raises `RosError` if it is missing."""
    package, _, name = type_name.split("/")
    try:
        return getattr(import_module(f"{package}.msg"), name)
    except (ImportError, AttributeError) as error:
        is_bundled = package in ("dvs_msgs", "event_camera_msgs")
        remedy = f"build evhdr_ros/interfaces/{package}" if is_bundled else "source the driver's workspace"
        raise RosError(f"the message package {package} is not installed; {remedy}, and restart the node") from error
