"""`evhdr info`, `export`, `doctor`, `bench` and `--help`."""

import json
import sys

import onnx

from evhdr_ros.events import SECOND
from support import create_moving_square, run_command


def test_info_reports_size_counts_and_duration(run_evhdr, recording_path):
    summary = json.loads(run_evhdr("info", recording_path, "--json").stdout)
    times = create_moving_square().t
    expected = {"width": 64, "height": 48, "events": 1920, "on": 960, "off": 960, "frames": 2}
    assert summary.items() >= (expected | {"duration_s": (times[-1] - times[0]) / SECOND}).items()


def test_help_imports_no_slow_module():
    import_log = run_command(sys.executable, "-X", "importtime", "-m", "evhdr_ros.cli", "--help").stderr
    assert not [name for name in ("torch", "numba", "h5py", "onnxruntime", "rclpy") if f" {name}\n" in import_log]


def test_export_writes_padded_onnx_input_and_recognizes_its_output(run_evhdr):
    assert run_evhdr("export", "-o", "a.onnx", "--size", "346x260", "--precision", "float16").status == 0
    shape = onnx.load("a.onnx").graph.input[0].type.tensor_type.shape
    assert [dimension.dim_value for dimension in shape.dim] == [1, 288, 352, 5]
    assert "--force replaces it" in run_evhdr("export", "-o", "a.onnx").status
    assert "--size" in run_evhdr("export", "-o", "a.engine").status


def test_doctor_validates_the_cpu_backends(run_evhdr):
    status, stdout = run_evhdr("doctor", "--steps", 10, "--size", "32x32")
    assert status == 0
    assert stdout.count(" ok\n") >= 3
    assert "dvs_msgs" in stdout


def test_bench_times_the_stages(run_evhdr):
    report = json.loads(run_evhdr("bench", "--size", "64x48", "--event-rate", 0.1, "--seconds", 0.1, "--json").stdout)
    assert all(report["ms_per_frame"][stage] > 0 for stage in ("decode", "voxelise", "network"))
