import gc
import sys
import threading
import weakref
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from evhdr_ros.backends import BackendError, BackendOptions, open_backend, validation
from evhdr_ros.backends.cache import CacheEntry
from evhdr_ros.backends.cuda.background_build import BuildProcess, FallbackSession
from evhdr_ros.backends.cuda.session import DeviceSession
from evhdr_ros.backends.cuda.voxelizer import MAX_CHUNK_SIZE, DeviceVoxelizer
from evhdr_ros.backends.pytorch import load_step
from evhdr_ros.events.voxel_grid import SensorRegion
from evhdr_ros.events.windowing import Window
from evhdr_ros.network import Architecture, save_network
from evhdr_ros.network.elementwise import MEAN_DECAY
from evhdr_ros.network.model import Network
from support import create_random_events, run_command

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="tests the behavior without a GPU")

SIZE = 32, 64


def run_clip(session, step_count=6):
    log_images = []
    for grid in islice(validation.generate_oscillating_grids(*session.grid_size), step_count):
        session.write_voxels(grid)
        log_images.append(session.run_step(session.create_update_mask(1)))
    return np.array(log_images)


def create_torch_session(size=SIZE):
    return open_backend("torch", BackendOptions()).create_session(*size)


def create_multi_graph_session():
    """The graph rotation that the Triton backend uses, with PyTorch's operators."""
    step = load_step(BackendOptions(), "float32")
    return DeviceSession(step, step.create_zero_state(*SIZE), step.ring.history_length, "4 graphs", graph_count=4)


def start_triton_build():
    pytest.importorskip("triton", "3.6")
    backend = SimpleNamespace(name="triton", artifact_name="the kernels", options=BackendOptions(), precision="float16")
    return BuildProcess(backend, SIZE, CacheEntry("triton", BackendOptions()))


def create_build_stub(create_session=None):
    """A build that runs until the test sets its `is_finished`."""
    build = SimpleNamespace(
        artifact_name="a stub", is_finished=False, create_session=create_session, close=lambda: None
    )
    build.has_exited = lambda: build.is_finished
    return build


@pytest.fixture(params=["numba", "onnx", "torch", "multi_graph", "fallback", pytest.param("triton", marks=needs_gpu)])
def session(request):
    if request.param == "multi_graph":
        new_session = create_multi_graph_session()
    elif request.param == "fallback":
        new_session = FallbackSession(create_torch_session(), create_build_stub())
    else:
        new_session = open_backend(request.param, BackendOptions()).create_session(*SIZE)
    with new_session:
        yield new_session


@pytest.mark.parametrize(
    ("name", "precision", "tolerance", "size"), [("onnx", "float32", 1e-3, (32, 96)), ("numba", "int8", 0.1, (160, 64))]
)
def test_cpu_backends_match_pytorch(name, precision, tolerance, size):
    with open_backend(name, BackendOptions()).create_session(*size) as session:
        assert session.description == f"{name}, CPU, {precision}"
        assert max(validation.compare_with_reference(session, BackendOptions(), 60)) < tolerance


def test_zero_update_mask_holds_image_and_reset_restores_initial_state(session):
    log_images = run_clip(session)
    np.testing.assert_array_equal(session.run_step(session.create_update_mask(0)), log_images[-1])
    session.reset_state()
    np.testing.assert_array_equal(run_clip(session), log_images)


def test_written_log_image_replaces_only_the_image_until_reset(session):
    original_images = run_clip(session, 5)
    next_images = run_clip(session, 3)

    # Writing the image that the state holds already changes nothing.
    session.reset_state()
    session.write_log_image(run_clip(session, 5)[-1])
    np.testing.assert_array_equal(run_clip(session, 3), next_images)

    expected = 10 * np.random.default_rng(0).standard_normal(SIZE, np.float32)
    written = expected.copy()
    session.write_log_image(written)
    written[:] = 0  # the session has a copy
    np.testing.assert_array_equal(session.run_step(session.create_update_mask(0)), expected)

    # The layers get a zero-mean image, so a constant only passes through, with its decay.
    session.reset_state()
    session.write_log_image(np.full(SIZE, 16, np.float32))
    np.testing.assert_allclose(run_clip(session, 1)[0], original_images[0] + 16 * MEAN_DECAY, atol=1e-3)

    session.reset_state()
    np.testing.assert_array_equal(run_clip(session, 5), original_images)


@pytest.mark.parametrize("session", ["numba", "onnx", "torch", "multi_graph", "fallback"], indirect=True)
def test_close_releases_buffers_and_keeps_outputs_valid(session):
    run_clip(session, 3)
    log_image = session.run_step(session.create_update_mask(1))
    expected, voxels_reference = log_image.copy(), weakref.ref(session.voxels)
    session.close()
    gc.collect()
    assert voxels_reference() is None
    assert session.description
    np.testing.assert_array_equal(log_image, expected)


def test_close_joins_the_device_voxelizer_threads():
    grid, events = torch.zeros(48, 64, 5), create_random_events(2 * MAX_CHUNK_SIZE)
    voxelizer, previous_threads = DeviceVoxelizer(SensorRegion(0, 0, 64, 48), grid), set(threading.enumerate())
    voxelizer.fill_grid(grid, Window(int(events.t[0]), int(events.t[-1]) + 1, (events,), stamp=None))
    worker_threads = set(threading.enumerate()) - previous_threads
    assert worker_threads
    voxelizer.close()
    assert not any(thread.is_alive() for thread in worker_threads)


@needs_no_gpu
def test_weights_with_excessive_int8_error_run_in_float32(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(validation, "TOLERANCE", 1e-6)
    weights_path = tmp_path / "weights.safetensors"
    save_network(Network(Architecture(0, 8, 8, 8, 8, 8)), weights_path)
    assert open_backend("auto", BackendOptions(weights_path)).name == "onnx"
    with pytest.raises(BackendError, match=r"weights\.safetensors.* int8"):
        open_backend("numba", BackendOptions(weights_path))


@needs_no_gpu
def test_cached_start_does_not_import_pytorch(backend):
    program = "import sys; from evhdr_ros.pipeline import *\n"
    program += "print(Pipeline(64, 48).backend_description, 'torch' in sys.modules)"
    assert run_command(sys.executable, "-c", program).stdout == "numba, CPU, int8 False\n"


@needs_no_gpu
@pytest.mark.parametrize(
    ("name", "precision", "remedy"),
    [
        ("tensorrt", "auto", "backend"),
        ("triton", "auto", "backend"),
        ("numba", "float16", "use precision auto or int8"),
        ("onnx", "int8", "use backend numba for int8"),
    ],
)
def test_unusable_backend_error_names_the_remedy(name, precision, remedy):
    with pytest.raises(BackendError, match=remedy):
        open_backend(name, BackendOptions(precision=precision))


@needs_no_gpu
def test_failed_build_continues_with_pytorch(caplog):
    """The build subprocess runs, and fails because there is no GPU."""
    build = start_triton_build()
    session = FallbackSession(create_torch_session(), build)
    assert "while building the kernels" in session.description
    log_images = run_clip(session)
    build._process.wait()
    session.reset_state()
    np.testing.assert_array_equal(run_clip(session), log_images)
    assert "continuing with PyTorch" in caplog.text
    assert "needs a CUDA GPU" in caplog.text


def test_close_terminates_a_running_build():
    torch_session, build = create_torch_session(), start_triton_build()
    FallbackSession(torch_session, build).close()
    assert build.has_exited()
    assert not build._log_path.parent.exists()


@needs_no_gpu
def test_fallback_switch_preserves_recurrent_state_and_voxels():
    build = create_build_stub(create_multi_graph_session)
    session, reference = FallbackSession(create_torch_session(), build), create_torch_session()
    np.testing.assert_array_equal(run_clip(session), run_clip(reference))
    build.is_finished = True
    update_mask = session.create_update_mask(1)
    np.testing.assert_array_equal(session.run_step(update_mask), reference.run_step(update_mask))
    assert session.description == "4 graphs"
    np.testing.assert_array_equal(run_clip(session), run_clip(reference))


@needs_gpu
@pytest.mark.parametrize(
    ("name", "use_compiler"), [("triton", False), ("torch", False), ("torch", True), ("tensorrt", False)]
)
def test_gpu_backends_match_float32(name, use_compiler):
    pytest.importorskip(name)
    options = BackendOptions(compile=use_compiler)
    with open_backend(name, options).create_session(288, 352) as session:
        assert session.description.startswith(name)
        assert validation.compare_with_reference(session, options, 2000).passed


@needs_gpu
@pytest.mark.parametrize("name", ["triton", "tensorrt"])
def test_gpu_fallback_switch_preserves_recurrent_state(name, tmp_path, monkeypatch):
    pytest.importorskip(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    session = open_backend(name, BackendOptions(build_in_background=True)).create_session(96, 128)
    reference = create_torch_session((96, 128))
    run_clip(session)
    run_clip(reference)
    assert "while building" in session.description
    session._build._process.wait()
    np.testing.assert_allclose(run_clip(session, 9), run_clip(reference, 9), atol=0.1)
    assert session.description.startswith(name)
