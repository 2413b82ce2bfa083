"""The node `evhdr`. Its callbacks only queue messages; the scheduler's threads process them."""

import logging
import sys
from contextlib import suppress
from pathlib import Path

from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo
from std_srvs.srv import Trigger

from evhdr_ros.errors import EvhdrError
from evhdr_ros.events import StreamError
from evhdr_ros.messages.cdr import CdrReader
from evhdr_ros.messages.event_messages import EVENT_TYPES
from evhdr_ros.node.diagnostics import DiagnosticsPublisher
from evhdr_ros.node.frame_publisher import FramePublisher
from evhdr_ros.node.health import InputState
from evhdr_ros.node.parameters import NodeParameters
from evhdr_ros.node.settings import NodeSettings
from evhdr_ros.node.subscription import SerializedSubscription
from evhdr_ros.pipeline.settings import open_configured_backend
from evhdr_ros.process import HeapTrimmer, collect_interrupts, exempt_from_collection
from evhdr_ros.realtime.scheduler import RealtimeScheduler
from evhdr_ros.realtime.statistics import Statistics
from evhdr_ros.realtime.warm_up import warm_up_kernels
from evhdr_ros.recordings.sidecar_files import read_mask

POLL_INTERVAL_SECONDS = 0.05  # of the ROS graph; Humble has no matched events
DIAGNOSTICS_INTERVAL_SECONDS = 1.0
SWITCH_INTERVAL_SECONDS = 0.0005  # Python's default of 5 ms would add to the latency at every thread switch


class ReconstructionNode(LifecycleNode):
    """Configuring loads the network. Only an active node subscribes. Raises `EvhdrError` for an invalid parameter."""

    def __init__(self) -> None:
        super().__init__("evhdr")
        logging.getLogger("evhdr_ros").addHandler(_RosLogHandler(self))
        logging.getLogger("evhdr_ros").setLevel(logging.INFO)
        self.configuration_error = ""
        self._scheduler: RealtimeScheduler | None = None
        self._is_active = False
        self._is_subscribed = False
        self.parameters = NodeParameters(self, self._apply_settings)
        settings = self.parameters.settings
        self._frame_publisher = FramePublisher(self, settings)
        self._diagnostics = DiagnosticsPublisher(self)
        self._inputs = [SerializedSubscription(self, "events", self._on_events, EVENT_TYPES, settings.event_type)]
        self._event_topic = self._inputs[0].resolved_topic
        if settings.sync_topic:
            self._inputs.append(SerializedSubscription(self, settings.sync_topic, self._on_sync))
        if not settings.calibration_file:
            self._subscribe_to_camera_info()
        self.create_service(Trigger, "~/reset", self._on_reset)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time does not advance until a bag plays
        self.create_timer(POLL_INTERVAL_SECONDS, self._update_subscriptions, clock=steady_clock)
        self.create_timer(DIAGNOSTICS_INTERVAL_SECONDS, self._publish_diagnostics, clock=steady_clock)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        settings = self.parameters.settings
        try:
            pixel_mask = read_mask(Path(settings.pixel_mask).expanduser()) if settings.pixel_mask else None
            backend = open_configured_backend(settings, build_in_background=True)
            warm_up_kernels(backend)
            self._scheduler = RealtimeScheduler(
                settings,
                backend,
                self._frame_publisher.publish_frame,
                pixel_mask=pixel_mask,
                on_window_processed=HeapTrimmer().observe_window,
            )
            exempt_from_collection()
        except Exception as error:  # rclpy would discard it
            self.configuration_error = str(error) if isinstance(error, EvhdrError) else repr(error)
            if not settings.autostart:  # otherwise `run_node` raises it
                self.get_logger().error(self.configuration_error)
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._scheduler is not None
        self._is_active = self._frame_publisher.is_enabled = True
        backend_description = self._scheduler.get_statistics().backend
        self.get_logger().info(f"ready, with the {backend_description} backend; waiting for {self._event_topic}")
        self._update_subscriptions()
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._is_active = self._frame_publisher.is_enabled = False
        self._update_subscriptions()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.stop_threads()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_cleanup

    def stop_threads(self) -> None:
        """Close the subscriptions and the scheduler."""
        for subscription in self._inputs:
            subscription.close()
        scheduler, self._scheduler, self._is_active = self._scheduler, None, False
        if scheduler:
            scheduler.close()

    def _subscribe_to_camera_info(self) -> None:
        """Use the event topic's namespace, unless `camera_info` is remapped."""
        is_remapped = self.resolve_topic_name("camera_info") != self.resolve_topic_name("camera_info", only_expand=True)
        topic = "camera_info" if is_remapped else f"{self._event_topic.rpartition('/')[0]}/camera_info"
        self.create_subscription(CameraInfo, topic, self._frame_publisher.set_calibration, qos_profile_sensor_data)

    def _get_idle_reason(self) -> str:
        if not self._is_active:
            return "not active"
        if self.parameters.settings.lazy and not self._frame_publisher.has_subscribers():
            return "lazy, and no output topic has a subscriber"
        return ""

    def _update_subscriptions(self) -> None:
        should_subscribe = not self._get_idle_reason()
        for subscription in self._inputs:
            if should_subscribe:
                subscription.poll_graph()
            else:
                subscription.close()
        if self._scheduler:
            self._scheduler.set_draw_events(self._frame_publisher.has_subscribers("image_events"))
            if self._is_subscribed and not should_subscribe:
                self._scheduler.pause_stream()
        self._is_subscribed = should_subscribe

    def _publish_diagnostics(self) -> None:
        connection_error = next(filter(None, (subscription.connection_error for subscription in self._inputs)), "")
        input_state = InputState(self._get_idle_reason(), connection_error, self.count_publishers(self._event_topic))
        statistics = self._scheduler.get_statistics() if self._scheduler else Statistics()
        self._diagnostics.publish_report(statistics, input_state)

    def _on_events(self, data: bytes, message_type: str) -> None:
        if scheduler := self._scheduler:
            scheduler.submit_packet(data, message_type, self.get_clock().now().nanoseconds)

    def _on_sync(self, data: bytes, _: str) -> None:
        if scheduler := self._scheduler:
            with suppress(StreamError):
                reader = CdrReader(data, ros1=False)
                scheduler.submit_sync_time(reader.read_stamp(), reader.read_string())

    def _on_reset(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        if self._scheduler:
            self._scheduler.reset_image()
        response.success = self._scheduler is not None
        response.message = "the image was reset" if self._scheduler else "the node is not configured"
        return response

    def _apply_settings(self, settings: NodeSettings) -> None:
        if self._scheduler:
            self._scheduler.apply_settings(settings)


class _RosLogHandler(logging.Handler):
    def __init__(self, node: LifecycleNode) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:  # rclpy allows one severity per call site
            self._logger.warning(record.getMessage())
        else:
            self._logger.info(record.getMessage())


def run_node() -> None:
    """Spin the node until SIGINT or SIGTERM. Raises `EvhdrError` if it cannot start."""
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    node, executor = ReconstructionNode(), SingleThreadedExecutor()
    try:
        if node.parameters.settings.autostart:
            if node.trigger_configure() != TransitionCallbackReturn.SUCCESS:
                raise EvhdrError(node.configuration_error)
            node.trigger_activate()
        executor.add_node(node)
        received_signals = collect_interrupts()
        while not received_signals:
            try:
                executor.spin_once()
            except RuntimeError as error:  # rclpy raises this for a lifecycle request that the state does not allow
                node.get_logger().error(" ".join(str(error).split()), throttle_duration_sec=5)
    finally:
        collect_interrupts()  # in a terminal, a launched node receives Ctrl-C twice
        node.stop_threads()
        node.destroy_node()
