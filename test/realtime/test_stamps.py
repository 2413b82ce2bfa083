"""Frame stamps with the clocks of real drivers, and with external frame times."""

import numpy as np
import pytest

from driver_packets import create_driver_packets, serialize_batch, split_events
from evhdr_ros.events import MILLISECOND, SECOND, Events
from evhdr_ros.realtime.host_clock import ClockSource, HostClockSelector
from scheduler_harness import SchedulerHarness
from support import ARRAY, HOST_OFFSET_NS, PACKET, create_moving_square, create_random_events, shift_events

SQUARE = create_moving_square()  # 15 frames from sensor time 1 s
FRAME_TIMES = SECOND + np.rint(np.arange(1, 16) * SECOND / 30).astype(np.int64)


@pytest.mark.parametrize("encoding", ["evt3", "libcaer", "mono", "array"])
def test_stamps_are_the_host_times_of_window_ends(backend, encoding):
    with SchedulerHarness(backend) as scheduler:
        scheduler.submit_packets(create_driver_packets(SQUARE, encoding), ARRAY if encoding == "array" else PACKET)
        scheduler.flush_frames(15)
    assert scheduler.stamps == (HOST_OFFSET_NS + FRAME_TIMES).tolist()


def test_dv_ros2_frames_are_stamped_with_event_times(backend, caplog):
    batches = split_events(shift_events(SQUARE, HOST_OFFSET_NS))
    with SchedulerHarness(backend) as scheduler:
        for batch in batches:
            data = serialize_batch(batch, "array", int(batch.t[-1]) // SECOND)
            scheduler.submit_packet(data, ARRAY, int(batch.t[-1]) + 3600 * SECOND)
        scheduler.flush_frames(15)
    assert scheduler.stamps == (HOST_OFFSET_NS + FRAME_TIMES).tolist()
    assert caplog.text.count("using the events' own timestamps") == 1


@pytest.mark.parametrize(
    ("offset_ns", "source"), [(HOST_OFFSET_NS, "the node's clock"), (0, "the events' own timestamps")]
)
def test_zero_header_stamps_are_replaced(backend, caplog, offset_ns, source):
    """With `use_sim_time` and no /clock, the receive times are zero too."""
    with SchedulerHarness(backend) as scheduler:
        for seq, batch in enumerate(split_events(SQUARE)):
            scheduler.submit_packet(
                serialize_batch(batch, "evt3", 0, seq), PACKET, offset_ns and HOST_OFFSET_NS + int(batch.t[-1])
            )
        scheduler.flush_frames(15)
    assert scheduler.stamps == (offset_ns + FRAME_TIMES).tolist()
    assert caplog.text.count("header stamps do not advance") == caplog.text.count(source) == 1


def select_sources(get_header_stamp):
    selector, times = HostClockSelector(), range(0, 3 * SECOND, 10 * MILLISECOND)
    return [selector.select_host_time(t, get_header_stamp(t), HOST_OFFSET_NS + t).source for t in times]


def test_header_clock_is_replaced_while_it_is_stopped():
    sources = select_sources(lambda t: HOST_OFFSET_NS + (SECOND if SECOND < t < 2 * SECOND else t))
    assert sources == [ClockSource.HEADER] * 151 + [ClockSource.RECEIVE_TIME] * 51 + [ClockSource.HEADER] * 98


@pytest.mark.parametrize(
    "get_header_stamp",
    [
        pytest.param(lambda t: SECOND + t - t % (100 * MILLISECOND), id="10 Hz simulated time"),
        pytest.param(lambda t: 0 if t == SECOND else HOST_OFFSET_NS + t, id="one zero stamp"),
        pytest.param(lambda t: HOST_OFFSET_NS + t // 1000, id="fast playback"),
        pytest.param(lambda t: t, id="starts at zero"),
    ],
)
def test_advancing_header_clock_is_kept(get_header_stamp, caplog):
    assert set(select_sources(get_header_stamp)[1:]) == {ClockSource.HEADER}
    assert not caplog.text


@pytest.mark.parametrize("encoding", ["evt3", "mono", "array"])
@pytest.mark.parametrize(
    ("step_seconds", "step_index"), [(0.2, 0), (0.6, 30), (5, 0), (3, 30), (3600, 0), (-0.7, 0), (-0.7, 30)]
)
def test_step_of_sensor_clock_is_a_restart(backend, encoding, step_seconds, step_index):
    batches = split_events(create_random_events(4000, seconds=0.4))
    stamps = [HOST_OFFSET_NS + int(batch.t[0 if encoding == "mono" else -1]) for batch in batches]
    batches[20].t[step_index:] += round(step_seconds * SECOND)
    batches[21:] = [shift_events(batch, round(step_seconds * SECOND)) for batch in batches[21:]]
    messages = [serialize_batch(batch, encoding, stamps[seq], seq) for seq, batch in enumerate(batches)]
    with SchedulerHarness(backend) as scheduler:
        scheduler.submit_packets(messages, ARRAY if encoding == "array" else PACKET)
        scheduler.flush_frames(12)
    assert scheduler.counters.restarts == 1
    # Within an EVT3 packet, a backward step decodes as a wrap, so the rest of that packet is dropped.
    is_ambiguous = encoding == "evt3" and step_seconds < 0 < step_index
    assert scheduler.counters.outlier_events == is_ambiguous * (len(batches[20]) - step_index)
    assert 0 < np.diff(scheduler.stamps).min() <= np.diff(scheduler.stamps).max() < 45 * MILLISECOND
    assert abs(scheduler.stamps[-1] - stamps[-1]) < 70 * MILLISECOND


@pytest.mark.parametrize("disturbance", ["gap", "outlier", "host clock set back", "late packet before a gap"])
def test_other_disturbances_are_not_restarts(backend, disturbance):
    events = create_random_events(4000, seconds=0.4)
    batches = split_events(events)
    if "gap" in disturbance:
        batches[20:] = [shift_events(batch, 300 * MILLISECOND) for batch in batches[20:]]
    stamps = np.array([HOST_OFFSET_NS + int(batch.t[-1]) for batch in batches])
    if disturbance == "outlier":
        batches[20].t[-1] += 3 * SECOND
    stamps[20:] -= 5 * SECOND * (disturbance == "host clock set back")
    stamps[19] += 300 * MILLISECOND * (disturbance == "late packet before a gap")
    with SchedulerHarness(backend) as scheduler:
        scheduler.submit_packets(map(serialize_batch, batches, ["array"] * len(batches), stamps.tolist()), ARRAY)
        scheduler.flush_frames(21 if "gap" in disturbance else 12)
    assert (scheduler.counters.restarts, scheduler.counters.outlier_events) == (0, disturbance == "outlier")
    assert sum(scheduler.window_sizes) == events.nbytes - Events.empty(scheduler.counters.outlier_events).nbytes


def test_future_sync_stamp_does_not_block_earlier_ones(backend):
    stamps = (HOST_OFFSET_NS + FRAME_TIMES[2:-1:3]).tolist()
    messages = create_driver_packets(SQUARE, "evt3")
    with SchedulerHarness(backend, sync="topic") as scheduler:
        scheduler.submit_packets(messages[:2])
        scheduler.submit_sync_time(HOST_OFFSET_NS + 9 * SECOND)
        scheduler.submit_packets(messages[2:])
        for stamp in stamps:
            scheduler.submit_sync_time(stamp)
        scheduler.flush_frames(len(stamps))
    assert (scheduler.stamps, scheduler.counters.missed_syncs) == (stamps, 0)


def test_libcaer_image_stamps_are_sensor_time(backend):
    """The driver's sensor time has drifted 200 ms from host time. Another camera stamps in host time."""
    drift_ns, images = 200 * MILLISECOND, {}
    sensor_times = (HOST_OFFSET_NS + FRAME_TIMES[2:-1:3]).tolist()
    for frame_id, offset_ns in (("camera", 0), ("other_camera", drift_ns)):
        stamps = [time_ns + offset_ns for time_ns in sensor_times]
        with SchedulerHarness(backend, sync="topic") as scheduler:
            scheduler.submit_packets(create_driver_packets(shift_events(SQUARE, HOST_OFFSET_NS), "libcaer", drift_ns))
            for stamp in stamps:
                scheduler.submit_sync_time(stamp, frame_id)
            scheduler.flush_frames(len(stamps))
        assert scheduler.stamps == stamps
        images[frame_id] = [frame.log_image for frame in scheduler.frames]
    np.testing.assert_array_equal(images["camera"], images["other_camera"])
