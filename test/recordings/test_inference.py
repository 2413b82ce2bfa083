"""Time units and sensor sizes that a file does not declare."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from evhdr_ros.events import SECOND, Events
from evhdr_ros.recordings import RecordingError, open_recording
from evhdr_ros.recordings.sensor_size import CoordinateExtent
from evhdr_ros.recordings.units import UNIT_EXPONENTS, infer_time_unit
from formats import create_columns, write_event_utils, write_hdf5
from support import assert_same_events, create_random_events, get_shared_path, read_all_events


def infer_unit(unit, rate, duration_s, start_s=0, resolution_ns=1000, layout_unit=None):
    """Return the unit inferred from the first batch of a recording, or None if it is ambiguous."""
    total_count = rate * duration_s
    count = int(min(total_count, 10_000))
    times_ns = np.cumsum(np.random.default_rng(0).exponential(SECOND / rate, count)).astype(np.int64)
    times = (times_ns // resolution_ns * resolution_ns + start_s * SECOND) / 10 ** UNIT_EXPONENTS[unit]
    try:
        return infer_time_unit(Path(), [(times, count / total_count)], unit == "s", layout_unit)
    except RecordingError as error:
        assert "--time-unit" in str(error)
        return None


@pytest.mark.parametrize("unit", UNIT_EXPONENTS)
@pytest.mark.parametrize("resolution_ns", [1, 1000])
def test_unit_is_never_wrong_for_usual_recordings(unit, resolution_ns):
    for rate in (5e3, 1e5, 1e6, 8e6):
        for duration_s in (0.2, 2, 20, 80):
            for start_s in (0, 40, 1_700_000_000):
                actual = infer_unit(unit, rate, duration_s, start_s, resolution_ns)
                assert actual in (unit, None), (rate, duration_s, start_s)


@pytest.mark.parametrize("unit", UNIT_EXPONENTS)
@pytest.mark.parametrize(("rate", "duration_s"), [(12_000, 0.5), (1e5, 10), (8e5, 7), (5e6, 60), (2e5, 600)])
def test_unit_is_inferred_for_sensor_recordings(unit, rate, duration_s):
    assert infer_unit(unit, rate, duration_s) == unit


@pytest.mark.parametrize(("rate", "duration_s"), [(1250, 8), (12_000, 0.5), (5e5, 5)])
def test_integer_milliseconds_are_not_read_as_microseconds(rate, duration_s):
    assert infer_unit("ms", rate, duration_s, resolution_ns=10**6) in ("ms", None)


@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_short_excerpt_is_not_read_in_larger_unit(unit):
    assert infer_unit(unit, 1e6, 0.005) is None


@pytest.mark.parametrize(("unit", "resolution_ns"), [("s", 10**7), ("us", 10**6)])
def test_sparse_synthetic_times_keep_default_unit(unit, resolution_ns):
    assert infer_unit(unit, 100, 2, resolution_ns=resolution_ns) == unit


@pytest.mark.parametrize("unit", UNIT_EXPONENTS)
def test_text_and_hdf5_infer_same_unit(tmp_path, unit):
    events = create_random_events(6000, seconds=0.5)
    columns = create_columns(events) | {"t": events.t / 10 ** UNIT_EXPONENTS[unit]}
    np.savetxt(tmp_path / "a.txt", np.stack(list(columns.values()), 1), "%.12g")
    assert_same_events(read_all_events(tmp_path / "a.txt"), events)
    assert_same_events(read_all_events(write_hdf5(tmp_path / "a.h5", columns)), events)


def test_hdf5_unit_attribute_resolves_ambiguity(tmp_path):
    events = create_random_events(10_000, seconds=8)
    path = write_hdf5(tmp_path / "a.h5", create_columns(events) | {"t": events.t // 10**6})
    with pytest.raises(RecordingError, match="--time-unit"):
        read_all_events(path)
    with h5py.File(path, "a") as file:
        file["t"].attrs["units"] = "milliseconds"
    np.testing.assert_array_equal(read_all_events(path).t, events.t // 10**6 * 10**6)


@pytest.mark.parametrize("name", ["comment_ms.txt", "header_msec.txt"])
def test_stated_milliseconds_are_used(name):
    assert read_all_events(get_shared_path(f"inputs/{name}")).t[1] == 385_000


@pytest.mark.parametrize("size", [(240, 180), (346, 260), (64, 48)])
@pytest.mark.parametrize("outlier", [(639, 479), (400, 5), (5, 9000), (-5, -5)])
def test_one_outlier_does_not_set_size(size, outlier):
    extent = CoordinateExtent()
    extent.add_events(create_random_events(3000, *size))
    extent.add_events(Events.of([0], outlier[:1], outlier[1:], [1]))
    assert extent.infer_size() == size


def test_sparse_noise_extends_size():
    extent = CoordinateExtent()
    extent.add_events(create_random_events(50_000, 240, 180))
    extent.add_events(create_random_events(200, 346, 260))
    assert extent.infer_size() == (346, 260)


@pytest.mark.parametrize(("stored", "expected"), [((63, 47), (64, 48)), ((64, 48), (64, 48)), ((70, 50), (70, 50))])
def test_event_utils_size_is_corrected_only_if_one_too_small(tmp_path, stored, expected):
    with open_recording(write_event_utils(tmp_path / "a.h5", create_random_events(3000), stored)) as recording:
        assert recording.size == expected
