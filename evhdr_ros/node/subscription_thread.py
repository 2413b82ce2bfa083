"""A subscription to serialized messages that has its own thread.

An executor rebuilds its wait set for every message, and holds the GIL for longer than a packet takes to decode. This
module makes the same calls as `rclpy.wait_for_message`.
"""

import threading
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import QoSProfile

from evhdr_ros.events import MILLISECOND

WAIT_TIMEOUT_NS = 50 * MILLISECOND  # bounds the duration of `close`


class SubscriptionThread:
    """Calls `callback` with the bytes of each message on `topic`, until `close`."""

    def __init__(
        self, node: Node, message_class: Any, topic: str, callback: Callable[[Any], None], qos: QoSProfile
    ) -> None:
        self._node = node
        self._message_class = message_class
        self._callback = callback
        self._is_closed = False
        self._subscription = node.create_subscription(
            message_class, topic, callback, qos, callback_group=_DisabledCallbackGroup(), raw=True
        )
        self._thread = threading.Thread(target=self._receive_messages, name="subscription", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        self._thread.join()
        self._node.destroy_subscription(self._subscription)

    def _receive_messages(self) -> None:
        handle = self._subscription.handle
        wait_set = rclpy_implementation.WaitSet(1, 0, 0, 0, 0, 0, self._node.context.handle)
        while not self._is_closed:
            try:
                wait_set.clear_entities()
                wait_set.add_subscription(handle)
                wait_set.wait(WAIT_TIMEOUT_NS)
                if message_and_info := handle.take_message(self._message_class, True):
                    self._callback(message_and_info[0])
            except (RuntimeError, MemoryError) as error:
                self._node.get_logger().error(f"cannot take a message: {error!r}", throttle_duration_sec=5)


class _DisabledCallbackGroup(ReentrantCallbackGroup):
    """Excludes its entities from the executor's wait set."""

    def can_execute(self, entity: Any) -> bool:
        return False
