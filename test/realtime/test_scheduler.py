"""The scheduler's threads and queues, without ROS."""

import copy
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from driver_packets import create_driver_packets
from evhdr_ros.events import MILLISECOND, SECOND, windowing
from evhdr_ros.pipeline import Pipeline
from evhdr_ros.pipeline.reconstructor import Reconstructor
from evhdr_ros.realtime.bounded_queue import ITEM_OVERHEAD_BYTES, BoundedQueue
from scheduler_harness import SchedulerHarness, wait_until
from support import (
    HOST_OFFSET_NS,
    ROOT,
    create_moving_square,
    create_packets,
    create_random_events,
    merge_in_order,
    run_command,
    shift_events,
)


def copy_backend(backend, on_gpu):
    """Return a backend that is scheduled like a GPU's or a CPU's, whichever device runs it."""
    result = copy.copy(backend)
    result.on_gpu = on_gpu
    return result


def assert_same_images(frames, expected_frames):
    np.testing.assert_array_equal([frame.log_image for frame in frames], [frame.log_image for frame in expected_frames])


@pytest.mark.parametrize("on_gpu", [False, True])
def test_frames_equal_those_of_the_pipeline(backend, on_gpu):
    hot_pixel = create_random_events(400, 1, 1, seconds=2)
    events = merge_in_order(create_moving_square(0.6), hot_pixel, create_moving_square(0.4, start=2_500_000_000))
    expected = list(Pipeline(64, 48, backend=copy_backend(backend, False)).run([events]))
    with SchedulerHarness(copy_backend(backend, on_gpu), width=0, height=0) as scheduler:
        scheduler.submit_packets(create_packets(events))
        scheduler.flush_frames(len(expected))
    assert_same_images(scheduler.frames, expected)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_partial_windows_do_not_change_frames(backend, on_gpu, monkeypatch):
    segments, partial_windows = [create_moving_square(0.6), create_moving_square(0.31)], []
    expected = list(Pipeline(64, 48, backend=backend).run(segments))
    accumulate = Reconstructor.accumulate_partial_window
    monkeypatch.setattr(windowing, "MIN_PARTIAL_EVENTS", 1)
    monkeypatch.setattr(
        Reconstructor, "accumulate_partial_window", lambda *arguments: partial_windows.append(accumulate(*arguments))
    )
    with SchedulerHarness(copy_backend(backend, on_gpu)) as scheduler:
        for data in [data for events in segments for data in create_packets(events)]:
            scheduler.submit_packets([data])
            time.sleep(0.005)
            wait_until(lambda: not scheduler.get_statistics().backlog_seconds)
        scheduler.flush_frames(len(expected))
    assert partial_windows
    assert_same_images(scheduler.frames, expected)


def release_after_backlog(scheduler):
    """Unblock publication once all packets are decoded and their windows are overdue."""
    wait_until(lambda: scheduler.get_statistics().is_stale)
    time.sleep(0.1)
    scheduler.can_publish.set()


def test_backlog_is_merged_without_losing_events(backend):
    events = create_moving_square(1.0)
    with SchedulerHarness(backend, max_wait=0.03, stale_after=0.2) as scheduler:
        scheduler.can_publish.clear()
        scheduler.submit_packets(list(create_packets(events)))
        release_after_backlog(scheduler)
        wait_until(lambda: len(scheduler.frames) + scheduler.counters.merged_windows == 30)
    assert len(scheduler.frames) <= 5
    assert sum(scheduler.window_sizes) == events.nbytes
    assert scheduler.stamps[-1] == HOST_OFFSET_NS + 2 * SECOND
    assert (np.diff(scheduler.stamps) > 0).all()


def test_merging_keeps_the_newest_synchronized_frame(backend):
    stamps = [HOST_OFFSET_NS + SECOND + index * 100 * MILLISECOND for index in range(1, 9)]
    with SchedulerHarness(backend, max_wait=0.03, stale_after=0.2, sync="topic") as scheduler:
        scheduler.can_publish.clear()
        for stamp in stamps:
            scheduler.submit_sync_time(stamp)
        scheduler.submit_packets(list(create_packets(create_moving_square(1.0))))
        release_after_backlog(scheduler)
        wait_until(lambda: stamps[-1] in scheduler.stamps)
    assert len(scheduler.frames) <= 4


def test_packets_are_dropped_only_when_both_queues_are_full(backend):
    capacity_bytes, events = 1 << 20, create_random_events(600_000, seconds=3)
    messages = iter(create_packets(events))
    window_bytes = events.nbytes / 90

    def count_event_bytes():
        return scheduler.counters.events * events.nbytes / len(events)

    with SchedulerHarness(backend, queue_megabytes=1) as scheduler:
        scheduler.can_publish.clear()
        decoded_count = 0
        while count_event_bytes() < capacity_bytes:  # each packet is decoded at once while the window queue has space
            scheduler.submit_packets([next(messages)])
            wait_until(lambda previous=decoded_count: scheduler.counters.events > previous)
            decoded_count = scheduler.counters.events
        accepted_bytes = 0
        while not scheduler.counters.dropped_packets:
            scheduler.submit_packets([data := next(messages)])
            accepted_bytes += len(data) + ITEM_OVERHEAD_BYTES
        assert accepted_bytes > capacity_bytes
        scheduler.submit_packets(messages)
        assert count_event_bytes() < capacity_bytes + 5 * window_bytes
        assert "dropping packets" in scheduler.get_statistics().last_error.message
        scheduler.can_publish.set()
        wait_until(lambda: count_event_bytes() > 2 * capacity_bytes)  # the accepted packets were kept


def test_queue_is_bounded_in_bytes():
    queue = BoundedQueue(10_000)
    assert [queue.try_put("oversized", 10**6), queue.try_put("small", 1)] == [True, False]
    assert queue.get().item == "oversized"
    assert sum(queue.try_put("empty") for _ in range(100)) == 10


@pytest.mark.parametrize("settings", [{"fps": 100_000}, {"events_per_frame": 1}])
def test_overload_bounds_the_number_of_windows_created(backend, settings, monkeypatch):
    events, merged_counts = create_random_events(300_000, seconds=3), []

    def merge_and_count(windows):
        merged_counts.append(len(windows))
        return windowing.merge_windows(windows)

    monkeypatch.setattr("evhdr_ros.realtime.scheduler.merge_windows", merge_and_count)
    with SchedulerHarness(backend, max_wait=0.03, stale_after=0.2, **settings) as scheduler:
        scheduler.can_publish.clear()
        scheduler.submit_packets(list(create_packets(events)))
        release_after_backlog(scheduler)
        wait_until(lambda: sum(scheduler.window_sizes) == events.nbytes)
    assert sum(merged_counts) < 100_000
    assert scheduler.counters.merged_windows == pytest.approx(300_000, rel=0.01)


def test_new_fps_applies_to_queued_packets(backend):
    with SchedulerHarness(backend, fps=100_000, queue_megabytes=1) as scheduler:
        scheduler.can_publish.clear()
        scheduler.submit_packets(create_packets(create_random_events(1000, seconds=2)))
        wait_until(lambda: scheduler.counters.events)
        scheduler.apply_settings(replace(scheduler.settings, fps=10, max_wait=0))
        scheduler.can_publish.set()
        scheduler.reset_image()
        wait_until(lambda: scheduler.frames and scheduler.stamps[-1] > HOST_OFFSET_NS + 2 * SECOND)
        assert scheduler.counters.frames + scheduler.counters.merged_windows < 5000


def test_stream_becomes_stale_while_sync_messages_arrive(backend):
    with SchedulerHarness(backend, sync="topic", stale_after=0.4) as scheduler:
        scheduler.submit_packets(create_packets(create_moving_square(0.1)))
        wait_until(
            lambda: scheduler.submit_sync_time(HOST_OFFSET_NS) or scheduler.get_statistics().is_stale, timeout=30
        )
        scheduler.submit_packets(create_packets(create_moving_square(0.1, start=2 * SECOND)))
        assert not scheduler.get_statistics().is_stale


@pytest.mark.parametrize(("method", "expected_count"), [("pause_stream", 0), ("reset_image", 90)])
def test_packets_skipped_during_a_pause_are_not_lost(backend, method, expected_count):
    events = create_random_events(1000, seconds=0.1)
    with SchedulerHarness(backend) as scheduler:
        scheduler.submit_packets(create_driver_packets(events, "evt3"))
        getattr(scheduler, method)()
        scheduler.submit_packets(create_driver_packets(shift_events(events, 20 * SECOND), "evt3", first_seq=100))
        scheduler.flush_frames(6)
    assert (scheduler.counters.lost_packets, scheduler.counters.restarts) == (expected_count, 0)
    assert scheduler.stamps[3:] == [stamp + 20 * SECOND for stamp in scheduler.stamps[:3]]


def test_publish_failure_is_not_a_network_fault(backend):
    class FailingHarness(SchedulerHarness):
        def collect_frame(self, *_):
            raise OSError("no buffer space")

    with FailingHarness(backend) as scheduler:
        initial_statistics = scheduler.get_statistics()
        scheduler.submit_packets(create_packets(create_moving_square(0.1)))
        scheduler.reset_image()
        wait_until(lambda: scheduler.counters.publish_failures == 3)
    assert (scheduler.counters.network_faults, scheduler.counters.frames) == (0, 0)
    assert scheduler.get_statistics().last_error.message == "cannot publish a frame: OSError('no buffer space')"
    assert not any(initial_statistics.counters)


def test_statistics_report_network_preparation(backend):
    blocking_backend, can_create = copy.copy(backend), threading.Event()
    blocking_backend.create_session = lambda *size: can_create.wait(60) and backend.create_session(*size)
    with SchedulerHarness(blocking_backend, width=0, height=0) as scheduler:
        scheduler.submit_packets(create_packets(create_moving_square(0.1)))
        wait_until(lambda: scheduler.get_statistics().is_preparing)
        can_create.set()
        scheduler.flush_frames(3)
    assert not scheduler.get_statistics().is_preparing


LIST_NEW_KERNELS = """
import sys, numba
from evhdr_ros.messages.decoder import MessageDecoder
from evhdr_ros.pipeline import Pipeline, Settings
from evhdr_ros.realtime.warm_up import warm_up_kernels
from support import *

def list_loaded_kernels():
    values = [value for name in list(sys.modules) if "evhdr" in name for value in vars(sys.modules[name]).values()]
    kernels = filter(numba.extending.is_jitted, values)
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

noise = create_random_events(30_000, start=2 * SECOND)
events = merge_in_order(create_moving_square(1), noise, create_random_events(50, start=3 * SECOND))
messages, backend, decoder = list(create_packets(events, "evt3")), Settings().open_backend(), MessageDecoder(PACKET)
warm_up_kernels(backend)
warm_kernels = list_loaded_kernels()
for frame in Pipeline(64, 48, backend=backend).run(decoder.decode(data).events for data in messages):
    frame.image, frame.radiance
print(list_loaded_kernels() - warm_kernels)
"""


def test_warm_up_loads_every_kernel_of_a_stream(backend):
    assert run_command(sys.executable, "-c", LIST_NEW_KERNELS, cwd=ROOT / "test").stdout == "set()\n"
