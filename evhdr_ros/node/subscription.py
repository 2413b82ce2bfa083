"""Subscriptions to serialized messages, whose type is read from the ROS graph."""

from collections.abc import Callable, Collection
from functools import partial

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from evhdr_ros.messages.event_messages import EVENT_TYPES
from evhdr_ros.node.context import RosError, import_message_class
from evhdr_ros.node.subscription_thread import SubscriptionThread

HISTORY_DEPTH = 1000


class SerializedSubscription:
    """A best-effort subscription, which matches every publisher. `callback` takes a message's bytes and type name.

    `accepted_types` is empty to accept all. With `default_type`, it subscribes before a publisher exists.
    Raises `RosError` for an invalid `topic` or `default_type`.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        callback: Callable[[bytes, str], None],
        accepted_types: Collection[str] = (),
        default_type: str = "",
    ) -> None:
        try:
            self.resolved_topic = node.resolve_topic_name(topic)
        except Exception as error:
            raise RosError(f"{topic!r} is not a valid topic name") from error
        if default_type:
            if default_type not in accepted_types:
                raise RosError(f"event_type must be one of {', '.join(accepted_types)}, not {default_type!r}")
            import_message_class(default_type)
        self.connection_error = ""  # why no message can arrive
        self._node = node
        self._topic = topic
        self._callback = callback
        self._accepted_types = accepted_types
        self._default_type = default_type
        self._thread: SubscriptionThread | None = None
        self._message_type = ""
        self._message_received = False

    def poll_graph(self) -> None:
        """Subscribe with the type of the current publisher, and update `connection_error`."""
        if self._message_received:  # reading the graph would hold the GIL needlessly
            self._message_received, self.connection_error = False, ""
            return
        published_types = [info.topic_type for info in self._node.get_publishers_info_by_topic(self.resolved_topic)]
        usable_types = [name for name in published_types if name in self._accepted_types or not self._accepted_types]
        if usable_types:
            self.connection_error = ""
            if self._message_type not in usable_types:
                self._create_subscription(usable_types[0])
            return
        if published_types:
            self.connection_error = f"{self.resolved_topic} has type {published_types[0]}, which is not an event type"
        else:
            self.connection_error = f"{self.resolved_topic} has no publisher"
        if self._default_type and not self._message_type:
            self._create_subscription(self._default_type)

    def close(self) -> None:
        """Unsubscribe until the next `poll_graph`."""
        if self._thread:
            self._thread.close()
        self._thread, self._message_type, self._message_received = None, "", False

    def _create_subscription(self, message_type: str) -> None:
        self.close()
        try:
            message_class = import_message_class(message_type)
        except RosError as error:
            self.connection_error = f"{self.resolved_topic} has type {message_type}, but {error}"
            return
        qos = QoSProfile(depth=HISTORY_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)
        callback = partial(self._forward_message, message_type)
        self._thread = SubscriptionThread(self._node, message_class, self._topic, callback, qos)
        self._message_type = message_type
        self._node.get_logger().info(f"subscribed to {self.resolved_topic} ({message_type})")

    def _forward_message(self, message_type: str, data: bytes) -> None:
        self._message_received = True
        self._callback(data, message_type)


def list_event_topics(node: Node) -> list[str]:
    """Return the topics of an event type that have a publisher."""
    topics = node.get_topic_names_and_types()
    return [name for name, types in topics if set(types) & set(EVENT_TYPES) and node.count_publishers(name)]
