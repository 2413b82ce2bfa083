"""Publishes /diagnostics, and logs the cause while no frames are published."""

import time

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from evhdr_ros.node.health import HealthMonitor, HealthReport, InputState
from evhdr_ros.node.subscription import list_event_topics
from evhdr_ros.realtime.statistics import Statistics

MIN_EMPTY_REPORTS = 2  # consecutive reports without a frame and with one message, until that is logged
LOG_INTERVAL_REPORTS = 30


class DiagnosticsPublisher:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._monitor = HealthMonitor(time.monotonic())
        self._empty_report_count = 0
        self._previous_message = ""
        self._logged_text = ""

    def publish_report(self, statistics: Statistics, input_state: InputState) -> None:
        """Publish the report for the interval since the previous call."""
        report = self._monitor.create_report(statistics, input_state, time.monotonic())
        self._log_report(report)
        node_name = self._node.get_fully_qualified_name()
        values = [
            KeyValue(key=key, value=f"{value:.2f}" if isinstance(value, float) else str(value))
            for key, value in report.values.items()
        ]
        status = DiagnosticStatus(
            level=report.level,
            name=f"{node_name[1:]}: reconstruction",
            message=report.message,
            hardware_id=node_name,
            values=values,
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(array)

    def _log_report(self, report: HealthReport) -> None:
        is_repeated, self._previous_message = report.message == self._previous_message, report.message
        if report.level == DiagnosticStatus.OK or report.values["frame_rate"]:
            self._empty_report_count, self._logged_text = 0, ""
            return
        self._empty_report_count = self._empty_report_count + 1 if is_repeated else 1
        if self._empty_report_count >= MIN_EMPTY_REPORTS:
            topics = ", ".join(list_event_topics(self._node)) or "none"
            text = f"no images: {report.message}. Available event topics: {topics}"
            if text != self._logged_text or self._empty_report_count % LOG_INTERVAL_REPORTS == 0:
                self._node.get_logger().warning(text)
            self._logged_text = text
