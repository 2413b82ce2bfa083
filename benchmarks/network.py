"""Times the network beside E2VID and FireNet, in milliseconds per step from a voxel grid to an image.

On a GPU all use float16, channels-last and a CUDA graph, with and without torch.compile; ours also copies its state.
On a CPU each baseline runs in PyTorch (float32, bfloat16) and in ONNX Runtime (float32, int8).
"""

import argparse
import importlib.util
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnxruntime import quantization
from torch import Tensor, nn

from common import (
    Size,
    add_sizes_option,
    format_size,
    get_shared_path,
    measure_median_seconds,
    print_table_header,
    print_table_row,
)
from evhdr_ros.backends import BackendError, BackendOptions, InferenceSession, open_backend, validation
from evhdr_ros.backends.cuda.graphs import capture_graphs
from evhdr_ros.backends.cuda.session import DeviceSession
from evhdr_ros.events import BINS, TILE
from evhdr_ros.network import get_padded_size

StepFunction = Callable[[], object]
Case = tuple[str, str, Callable[[], StepFunction]]  # the network, the runtime, and a factory of the step

CPU_BACKENDS = (("numba", "int8"), ("onnx", "float32"), ("torch", "float32"))
GPU_BACKENDS = (("triton", False), ("tensorrt", False), ("torch", False), ("torch", True))  # and `compile`
GPU_STEPS_PER_SYNCHRONIZATION = 100


class Baseline(NamedTuple):
    name: str
    create_model: Callable[[], Any]
    stride: int  # its input's sides are padded to a multiple of this


class CalibrationReader(quantization.CalibrationDataReader):
    """Gives ONNX Runtime's quantizer one set of inputs."""

    def __init__(self, inputs: dict[str, NDArray]) -> None:
        self._remaining_inputs = iter([inputs])

    def get_next(self) -> dict[str, NDArray] | None:
        return next(self._remaining_inputs, None)


def load_baselines() -> list[Baseline]:
    spec = importlib.util.spec_from_file_location("baselines", get_shared_path("prototype/baselines.py"))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return [Baseline("E2VID", module.E2Vid, 8), Baseline("FireNet", module.FireNet, 1)]


def create_model_and_inputs(
    baseline: Baseline, size: Size, dtype: torch.dtype, device: str = "cpu"
) -> tuple[nn.Module, Tensor, list[Tensor]]:
    """Return the model with random weights, a random voxel grid and a random state."""
    model = baseline.create_model().to(device, dtype, memory_format=torch.channels_last)
    width, height = (side + -side % baseline.stride for side in size)
    shapes = [(1, BINS, height, width), *model.state_shapes(height, width)]
    voxels, *state = (torch.rand(shape).to(device, dtype, memory_format=torch.channels_last) for shape in shapes)
    return model, voxels, state


def create_torch_step(baseline: Baseline, size: Size, dtype: torch.dtype) -> StepFunction:
    model, voxels, state = create_model_and_inputs(baseline, size, dtype)
    return partial(model, voxels, state)


def create_onnx_step(baseline: Baseline, size: Size, precision: str) -> StepFunction:
    model, voxels, state = create_model_and_inputs(baseline, size, torch.float32)
    inputs = {f"input{index}": tensor.contiguous().numpy() for index, tensor in enumerate([voxels, *state])}
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "baseline.onnx"))
        torch.onnx.export(model, (voxels, state), path, input_names=list(inputs), opset_version=19, dynamo=False)
        if precision == "int8":
            quantization.quantize_static(
                path, path, CalibrationReader(inputs), per_channel=True, activation_type=quantization.QuantType.QUInt8
            )
        return partial(onnxruntime.InferenceSession(path).run, None, inputs)


def create_cuda_graph_step(baseline: Baseline, size: Size, use_compile: bool) -> StepFunction:
    torch.backends.cudnn.benchmark = True
    model, voxels, state = create_model_and_inputs(baseline, size, torch.float16, "cuda")
    run_model = partial(torch.compile(model, dynamic=False) if use_compile else model, voxels, state)
    (replay_graph,) = capture_graphs(torch.device("cuda"), run_model)
    return lambda _keep_alive=run_model: replay_graph()  # type: ignore[misc]  # a graph does not own its tensors


def create_session(backend_name: str, size: Size, options: BackendOptions) -> InferenceSession:
    """Return a session whose voxel grid holds a window of the validation clip."""
    width, height = size
    padded_shape = get_padded_size(height, width)
    session = open_backend(backend_name, options).create_session(*padded_shape)
    session.write_voxels(next(validation.generate_oscillating_grids(*padded_shape)))
    return session


def create_host_step(backend_name: str, size: Size, precision: str) -> StepFunction:
    session = create_session(backend_name, size, BackendOptions(precision=precision))
    update_mask = np.ones([side // TILE for side in session.voxels.shape[:2]], np.float32)
    return partial(session.run_step, update_mask)


def create_device_step(backend_name: str, size: Size, use_compile: bool) -> StepFunction:
    """Return the step without its transfers between host and device."""
    session = create_session(backend_name, size, BackendOptions(compile=use_compile))
    assert isinstance(session, DeviceSession)
    return session.replay_graph


def generate_cpu_cases(size: Size, baselines: Sequence[Baseline]) -> Iterator[Case]:
    for backend_name, precision in CPU_BACKENDS:
        yield "evhdr", f"{backend_name} {precision}", partial(create_host_step, backend_name, size, precision)
    has_native_bfloat16 = any(flag in Path("/proc/cpuinfo").read_text() for flag in ("bf16", "amx"))
    for baseline in baselines:
        yield baseline.name, "torch float32", partial(create_torch_step, baseline, size, torch.float32)
        if has_native_bfloat16:
            yield baseline.name, "torch bfloat16", partial(create_torch_step, baseline, size, torch.bfloat16)
        for precision in ("float32", "int8"):
            yield baseline.name, f"onnx {precision}", partial(create_onnx_step, baseline, size, precision)


def generate_gpu_cases(size: Size, baselines: Sequence[Baseline]) -> Iterator[Case]:
    for backend_name, use_compile in GPU_BACKENDS:
        runtime = f"{backend_name}, compiled" if use_compile else backend_name
        yield "evhdr", runtime, partial(create_device_step, backend_name, size, use_compile)
    for baseline, use_compile in product(baselines, (False, True)):
        runtime = "torch, compiled" if use_compile else "torch"
        yield baseline.name, runtime, partial(create_cuda_graph_step, baseline, size, use_compile)


def measure_step_seconds(run_step: StepFunction, duration_s: float) -> float:
    if not torch.cuda.is_available():
        return measure_median_seconds(run_step, duration_s, min_call_count=2)

    def run_steps() -> None:
        for _ in range(GPU_STEPS_PER_SYNCHRONIZATION):
            run_step()
        torch.cuda.synchronize()

    return measure_median_seconds(run_steps, duration_s) / GPU_STEPS_PER_SYNCHRONIZATION


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sizes_option(parser)
    parser.add_argument("--seconds", type=float, default=1, help="duration of each measurement")
    parser.add_argument("--no-baselines", action="store_true", help="skip E2VID and FireNet")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)

    baselines = [] if arguments.no_baselines else load_baselines()
    has_gpu = torch.cuda.is_available()
    generate_cases = generate_gpu_cases if has_gpu else generate_cpu_cases
    print_table_header("sensor", "network", f"runtime on {torch.cuda.get_device_name() if has_gpu else 'CPU'}", "ms")
    for size in arguments.sizes:
        for network_name, runtime, create_step in generate_cases(size, baselines):
            try:
                result: object = 1000 * measure_step_seconds(create_step(), arguments.seconds)
            except BackendError as error:
                result = error
            print_table_row(format_size(size), network_name, runtime, result)


if __name__ == "__main__":
    main()
