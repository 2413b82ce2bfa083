"""The conversion between sensor time and host time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evhdr_ros.events import MILLISECOND, SECOND
from evhdr_ros.events.clock_estimator import ClockOffsetEstimator
from evhdr_ros.messages.decoder import MessageDecoder
from evhdr_ros.recordings import open_recording
from support import HOST_OFFSET_NS, get_shared_path


@pytest.mark.parametrize("drift_ppm", [-100, 100])
def test_stamps_are_within_one_millisecond_over_an_hour_of_drift_and_jitter(drift_ppm):
    rng, estimator, min_delay = np.random.default_rng(drift_ppm + 100), ClockOffsetEstimator(), 2 * MILLISECOND
    sensor_times = np.arange(0, 3600 * SECOND, SECOND // 30)
    host_times = HOST_OFFSET_NS + sensor_times + np.rint(sensor_times * drift_ppm * 1e-6).astype(int)
    jitter = rng.exponential(3 * MILLISECOND, len(sensor_times))
    stalls = (rng.random(len(sensor_times)) < 0.002) * 0.4 * SECOND
    arrival_times = host_times + (min_delay + jitter + stalls).astype(int)
    stamps = []
    for sensor_time, arrival_time in zip(sensor_times.tolist(), arrival_times.tolist(), strict=True):
        estimator.add_sample(sensor_time, arrival_time)
        stamps.append(estimator.create_stamp(sensor_time))
    assert (np.diff(stamps) > 0).all()
    assert np.abs(np.array(stamps) - host_times - min_delay)[30:].max() < MILLISECOND


def test_one_early_sample_does_not_lower_the_fit():
    estimator = ClockOffsetEstimator()
    for index, t in enumerate(range(0, 2 * SECOND, 10 * MILLISECOND)):
        estimator.add_sample(t, HOST_OFFSET_NS + t - 6 * MILLISECOND * (index == 100))
    assert estimator.convert_to_host_time(t) == HOST_OFFSET_NS + t


@pytest.mark.parametrize("rate", [0.25, 0.5, 2, 5])
def test_fit_follows_playback_rate(rate):
    estimator = ClockOffsetEstimator()
    for t in range(0, 5 * SECOND, 10 * MILLISECOND):
        estimator.add_sample(t, HOST_OFFSET_NS + round(t / rate))
    assert abs(estimator.convert_to_host_time(t) - HOST_OFFSET_NS - t / rate) < MILLISECOND
    assert abs(estimator.convert_to_sensor_time(HOST_OFFSET_NS + round(t / rate)) - t) < 5 * MILLISECOND


@given(st.integers(-HOST_OFFSET_NS, HOST_OFFSET_NS).filter(lambda step: abs(step) > SECOND // 3), st.booleans())
def test_fit_follows_host_clock_step_and_ignores_one_outlier(step, is_permanent):
    estimator = ClockOffsetEstimator()
    for index, t in enumerate(range(0, 4 * SECOND, 10 * MILLISECOND)):
        estimator.add_sample(t, HOST_OFFSET_NS + t + step * (index >= 100 if is_permanent else index == 100))
    assert estimator.convert_to_host_time(t) == HOST_OFFSET_NS + t + step * is_permanent


@pytest.mark.parametrize("name", ["libcaer_cmp_davis346", "libcaer_rollover", "evt3_vga", "evt3_720p_trigger"])
def test_no_event_maps_later_than_its_packets_arrival(name):
    estimator, delays = ClockOffsetEstimator(), []
    with open_recording(get_shared_path(f"recordings/{name}")) as recording:
        decoder = MessageDecoder(recording.message_type)
        for message in recording.read_messages():
            decoded = decoder.decode(message.data)
            estimator.add_sample(decoded.stamp_sensor_time_ns, decoded.stamp)
            delays.append(decoded.stamp - estimator.convert_to_host_time(int(decoded.events.t.max())))
    assert min(delays) == 0
    assert np.median(delays) < 2 * MILLISECOND
