"""The level and the message of diagnostics reports."""

import pytest
from diagnostic_msgs.msg import DiagnosticStatus

from evhdr_ros.node.health import HealthMonitor, InputState
from evhdr_ros.realtime.statistics import Counters, ErrorRecord, Statistics, Timings


def create_reports(counter_name="", totals=(0,), publisher_count=1, **fields):
    """Return one report a second of a node that publishes frames, while `counter_name` takes the values `totals`."""
    monitor, reports = HealthMonitor(0), []
    for second, total in enumerate(totals, 1):
        counters = Counters(packets=100 * second, frames=30 * second, **({counter_name: total} if total else {}))
        input_state = InputState(publisher_count=publisher_count)
        reports.append(monitor.create_report(Statistics(counters, **fields), input_state, second))
    return reports


@pytest.mark.parametrize(
    ("counter_name", "totals", "message"),
    [
        ("lost_packets", [0, 0, 0, 20, 40], "40 packets were lost in transport in 5 s"),
        ("restarts", [0, 0, 0, 1, 80], "sensor time restarted 80 times in 5 s"),
    ],
)
def test_repeated_fault_raises_the_level_until_it_stops(counter_name, totals, message):
    reports = create_reports(counter_name, totals + totals[-1:] * 5)
    assert reports[3][:2] == reports[-1][:2] == (DiagnosticStatus.OK, "publishing")
    assert reports[4][:2] == (DiagnosticStatus.WARN, message)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"publisher_count": 2}, "the event topic has 2 publishers"),
        ({"latency": Timings(1, (2.0,))}, "latency is 2.0 s"),
        ({"backlog_seconds": 3.0}, "latency is 3.0 s"),
        ({"last_error": ErrorRecord("bad packet: truncated", 0)}, "bad packet: truncated"),
        ({"is_preparing": True, "is_stale": True}, "preparing the network"),
    ],
)
def test_warning_names_its_cause(state, message):
    (report,) = create_reports(**state)
    assert report.level == DiagnosticStatus.WARN
    assert report.message.startswith(message)


def test_timings_cover_the_interval_and_percentile_covers_recent_frames():
    monitor = HealthMonitor(0)
    monitor.create_report(Statistics(latency=Timings(1, (0.25,))), InputState(), 1)
    values = monitor.create_report(Statistics(latency=Timings(3, (0.25, 0.01, 0.03))), InputState(), 2).values
    assert [values[f"latency{suffix}_ms"] for suffix in ("", "_max", "_p99")] == pytest.approx([20, 30, 250])
