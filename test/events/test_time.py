"""Timestamp validation and window splitting, through the `EventWindower` that combines them."""

import weakref
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evhdr_ros.events import MILLISECOND, SECOND, Events, windowing
from evhdr_ros.events.timestamp_filter import TimestampFilter
from evhdr_ros.pipeline import Settings
from evhdr_ros.pipeline.event_windower import EventWindower
from support import create_random_events, shift_events


def split_into_windows(events, batch_boundaries=(), times=None, **settings):
    windower = EventWindower(64, 48, Settings(**settings), times is not None)
    windower.add_frame_times(times or ())
    batches = (events[start:stop] for start, stop in pairwise([0, *sorted(batch_boundaries), len(events)]))
    windows = [window for batch in batches for window in windower.push_events(batch)]
    return [*windows, *windower.finish_stream()], windower


def summarize_windows(windows):
    return [
        (window.start, window.end, window.stamp, window.starts_segment, Events.concatenate(window.batches).t.tolist())
        for window in windows
    ]


def count_events(windows):
    return sum(len(batch) for window in windows for batch in window.batches)


@given(
    st.lists(
        st.tuples(st.integers(0, 999), st.integers(-40 * SECOND, 40 * SECOND), st.sampled_from([1, 3, 1000])),
        max_size=4,
    ),
    st.lists(st.integers(0, 1000), max_size=8),
    st.sampled_from(
        [{}, {"events_per_frame": 70}, {"times": [SECOND + index * 70 * MILLISECOND for index in range(-1, 9)]}]
    ),
)
def test_windows_are_independent_of_batching_with_time_jumps(jumps, batch_boundaries, options):
    events = create_random_events(1000, seconds=0.5)
    for index, jump, length in jumps:
        events.t[index : index + length] += jump
    single_batch_windows, windower = split_into_windows(events, **options)
    multi_batch_windows, _ = split_into_windows(events, batch_boundaries, **options)
    assert summarize_windows(multi_batch_windows) == summarize_windows(single_batch_windows)
    assert count_events(single_batch_windows) + windower.get_statistics().outlier_event_count == len(events)
    assert all(later.starts_segment or later.start >= earlier.end for earlier, later in pairwise(single_batch_windows))


def test_window_boundaries_do_not_drift():
    events = create_random_events(100_000, seconds=100)
    windows, _ = split_into_windows(events)
    assert windows[2999].end == events.t[0] + 100 * SECOND
    assert all(
        window.start <= batch.t[0] and batch.t[-1] < window.end for window in windows for batch in window.batches
    )


@pytest.mark.parametrize("jump", [-3600, -1, -0.06, 0.02, 0.5, 3600])
@pytest.mark.parametrize("length", [1, 40])
def test_outliers_are_dropped_without_restart(jump, length):
    events = create_random_events(5000)
    events.t[2000 : 2000 + length] += round(jump * SECOND)
    windows, windower = split_into_windows(events)
    assert (len(windows), windower.get_statistics().restart_count) == (6, 0)
    assert windower.get_statistics().outlier_event_count == (length if length == 1 or abs(jump) > 0.05 else 0)


@pytest.mark.parametrize("seconds", [0.09, 2])
def test_looped_recording_starts_new_segment(seconds):
    events = create_random_events(5000, seconds=seconds)
    windows, windower = split_into_windows(Events.concatenate([events, events]))
    assert windower.get_statistics().restart_count == 1
    assert [index for index, window in enumerate(windows) if window.starts_segment] == [len(windows) // 2]
    assert count_events(windows) == 10_000


def test_outlier_after_restart_drops_one_event():
    events = create_random_events(5000)
    looped_events = Events.concatenate([events, events])
    looped_events.t[5003] += 1000 * SECOND
    _, windower = split_into_windows(looped_events)
    assert (windower.get_statistics().restart_count, windower.get_statistics().outlier_event_count) == (1, 1)


@pytest.mark.parametrize(("gap", "fps", "expected_count"), [(3, 30, 96), (1e6, 30, 12), (9, 100_000, 40_000)])
def test_gap_gets_windows_only_within_limits(gap, fps, expected_count):
    events = create_random_events(5000)
    windows, _ = split_into_windows(Events.concatenate([events, shift_events(events, round(gap * SECOND))]), fps=fps)
    assert len(windows) == pytest.approx(expected_count, rel=0.002)
    assert count_events(windows) == 10_000


@pytest.mark.parametrize("offset", [-500 * SECOND, 500 * SECOND])
def test_initial_stale_timestamps_add_one_window(offset):
    events = create_random_events(5000, start=1000 * SECOND)
    windows, _ = split_into_windows(Events.concatenate([shift_events(events[:30], offset), events]))
    assert [window.end for window in windows[1:]] == [window.end for window in split_into_windows(events)[0]]


def test_events_outside_the_sensor_are_dropped_and_counted():
    events = create_random_events(1000, width=128)
    windows, windower = split_into_windows(events)
    assert windower.get_statistics().outside_event_count == (events.x >= 64).sum() == 1000 - count_events(windows)


def test_events_per_frame_splits_windows_by_count():
    windows, _ = split_into_windows(create_random_events(1050), events_per_frame=100)
    assert [count_events([window]) for window in windows] == [100] * 10 + [50]


def test_intervals_between_frame_times_are_split_evenly():
    events = create_random_events(5000, seconds=0.3)
    first = int(events.t[0])
    times = [first + ms * MILLISECOND for ms in (-5, 90, 90, 100, 500, 900)]
    windows, _ = split_into_windows(events, times=times)
    assert [window.stamp for window in windows if window.stamp] == times
    assert [round((window.end - first) / MILLISECOND) for window in windows[:7]] == [0, 30, 60, 90, 90, 100, 133]


def test_constant_timestamps_are_bounded_by_max_window_events(monkeypatch):
    monkeypatch.setattr(windowing, "MAX_WINDOW_EVENTS", 100)
    events = Events.of(*np.zeros((4, 1050), int))
    assert count_events(EventWindower(64, 48, Settings(), False).push_events(events)) == 1000


def test_advance_clock_completes_windows_without_events():
    windower = EventWindower(64, 48, Settings(), False)
    windows = list(windower.push_events(create_random_events(100, seconds=0.01)))
    for tick in range(1, 21):
        windows += windower.advance_clock(SECOND + tick * 100 * MILLISECOND)
    assert len(windows) >= 53
    assert count_events(windows) == 100


def test_filter_keeps_no_reference_to_validated_events():
    timestamp_filter, events = TimestampFilter(64, 48), create_random_events(1000)
    events.t[500] += SECOND
    references = [weakref.ref(result.events.t.base) for result in timestamp_filter.push_events(events)]
    assert [reference() for reference in references] == [None]
