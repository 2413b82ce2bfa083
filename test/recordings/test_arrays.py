"""HDF5 and NumPy layouts."""

import h5py
import numpy as np
import pytest

from evhdr_ros.events import SECOND
from evhdr_ros.recordings import RecordingError, open_recording
from formats import (
    create_columns,
    create_records,
    create_table,
    write_event_utils,
    write_evimo2,
    write_hdf5,
    write_npy,
    write_npz,
    write_prophesee_hdf5,
)
from support import assert_same_events, create_random_events, read_all_events

SIZE = 64, 48
EVENTS = create_random_events(3000)
T, X, Y, P = EVENTS.columns
TABLE = np.stack([X, Y, T / SECOND, 2.0 * P - 1], 1)
LAYOUTS = {
    "root_columns": create_columns(EVENTS),
    "nested_columns": create_columns(EVENTS, "data/cam0/")
    | {"data/cam0/ms_map_idx": np.arange(9), "imu": np.ones((9, 7))},
    "long_names": {"timestamp": T / SECOND, "x_pos": X, "y_pos": Y, "polarity": P > 0, "timestamps": np.arange(3)},
    "unit_in_name": {"t_ns": T, "xy": np.stack([X, Y]).T, "p": P[:, None]},
    "row_vectors": {name: column[None] for name, column in create_columns(EVENTS).items()},
    "fractional": create_columns(EVENTS) | {"x": np.where(X, X + 0.75, -0.5), "y": Y.astype("f4")},
    "big_endian": {name: column.astype(">i8") for name, column in create_columns(EVENTS).items()},
    "table": {"events": create_table(EVENTS), "K": np.eye(4)},
    "unnamed_table": {"arr_0": TABLE},
    "fortran_table": {"events": np.asfortranarray(TABLE)},
    "transposed_table": {"events": TABLE.T.copy()},
    "records": {"data": create_records(EVENTS)},
    "aedat_records": {"data": np.rec.fromarrays([T // 1000, X, Y, P > 0], names="t,x,y,on")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_search_finds_events_in_hdf5_and_npz(tmp_path, layout):
    assert_same_events(read_all_events(write_hdf5(tmp_path / "a", LAYOUTS[layout])), EVENTS)
    assert_same_events(read_all_events(write_npz(tmp_path / "b", LAYOUTS[layout], np.savez_compressed)), EVENTS)


def test_stereo_groups_require_topic(tmp_path):
    arrays = create_columns(EVENTS[:900], "prophesee/left/") | create_columns(EVENTS, "prophesee/right/")
    path = write_hdf5(tmp_path / "a", arrays | {"prophesee/right/calib/resolution": [70, 50]})
    with pytest.raises(RecordingError, match="--topic: prophesee/left, prophesee/right"):
        open_recording(path)
    assert_same_events(read_all_events(path, topic="right"), EVENTS)


def test_columns_option_sets_table_order(tmp_path):
    path = write_npy(tmp_path / "a", create_table(EVENTS)[:, ::-1])
    with pytest.raises(RecordingError, match="--columns"):
        read_all_events(path)
    assert_same_events(read_all_events(path, columns="p,y,x,t"), EVENTS)


def test_pickled_arrays_are_never_loaded(tmp_path):
    pickled = np.array([{"t": 1}] * 3)
    with pytest.raises(RecordingError, match="pickled"):
        read_all_events(write_npy(tmp_path / "a", pickled))
    assert_same_events(read_all_events(write_npz(tmp_path / "b", create_columns(EVENTS) | {"meta": pickled})), EVENTS)


def test_evimo2_samsung_polarity_is_inverted(tmp_path):
    np.testing.assert_array_equal(
        read_all_events(write_evimo2(tmp_path / "samsung_mono/imo/scene", EVENTS, SIZE)).p, 1 - P
    )


@pytest.mark.parametrize("ecf", [False, True])
def test_prophesee_hdf5_triggers_are_read(tmp_path, ecf):
    path = write_prophesee_hdf5(tmp_path / "a", EVENTS, (70, 50), ecf)
    with h5py.File(path, "a") as file:
        file["EXT_TRIGGER/events"] = np.array([(1, 5, 0), (0, 9, 0)], [("p", "i2"), ("t", "i8"), ("id", "i2")])
    with open_recording(path) as recording:
        times, rising = recording.triggers()
        assert (recording.size, times.tolist(), rising.tolist()) == ((70, 50), [5000, 9000], [True, False])


def test_v2e_frames_are_read(tmp_path):
    frames = {"frame": np.full((2, 50, 70), 7, "u1"), "frame_ts": np.array([10**6, 11 * 10**5], "u4")}
    with open_recording(write_hdf5(tmp_path / "a", LAYOUTS["table"] | frames)) as recording:
        assert (recording.size, [frame.t for frame in recording.frames()]) == ((70, 50), [SECOND, 1.1e9])


def test_counting_frames_does_not_decode_them(tmp_path):
    path = write_event_utils(tmp_path / "a", EVENTS, SIZE)
    with h5py.File(path, "a") as file:
        image = file.create_dataset("images/image0", (48, 64), "u1", chunks=(48, 64), compression="gzip")
        image.id.write_direct_chunk((0, 0), b"not gzip")
        image.attrs["timestamp"] = 1.0
    with open_recording(path) as recording:
        assert recording.count_frames() == 1
        with pytest.raises(RecordingError, match="damaged"):
            list(recording.frames())
