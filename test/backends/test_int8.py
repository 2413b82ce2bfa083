import os
import sys
import threading
from itertools import islice

import numba
import numpy as np
import pytest
import torch
from llvmlite import ir

from evhdr_ros.backends import BackendError, BackendOptions, open_backend, validation
from evhdr_ros.backends.int8 import codegen, tensor_access, vector_math
from evhdr_ros.backends.int8.calibration import create_candidate_plans
from evhdr_ros.backends.int8.instruction_sets import detect_instruction_sets
from evhdr_ros.backends.int8.plan import IMAGE_TENSOR, Extent
from evhdr_ros.backends.int8.program import Program
from evhdr_ros.backends.int8.quantization import compute_activation_scales, quantize_weights
from evhdr_ros.backends.int8.tracing import StepTrace
from evhdr_ros.backends.int8.vectors import LANE_COUNT
from evhdr_ros.network import Architecture
from evhdr_ros.network.model import Network
from evhdr_ros.network.step import StreamingStep
from support import run_command

SMALL_ARCHITECTURE = {"features": 8, "width4": 48, "width8": 20, "width16": 8, "memory": 24}


def generate_inputs(height, width, step_count):
    """Yield voxel grids with update masks that mix 0, 1 and fractional values."""
    rng = np.random.default_rng(0)
    for voxels in islice(validation.generate_oscillating_grids(height, width), step_count):
        yield voxels, rng.uniform(-0.5, 1.5, (height // 8, width // 8)).clip(0, 1).astype(np.float32)


def run_program_step(program, voxels, update_mask):
    program.voxels[:] = voxels
    program.update_mask[:] = update_mask
    program.run_step()
    return program.image.copy()


def create_random_step(architecture_overrides, lookahead=True):
    """Enlarge the parameters that are initialized near zero, so that a wrong offset or gate changes the output."""
    torch.manual_seed(0)
    network = Network(Architecture(**SMALL_ARCHITECTURE, **architecture_overrides)).requires_grad_(False)
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 3 if "predict" in name else 0.3)
        elif name.endswith(".2.weight"):
            parameter *= 10
    return StreamingStep(network, lookahead)


def read_tensor(program, tensor_index, spec):
    """Return a tensor of `program`, dequantized and without padding, as (channels, rows, columns)."""
    tensor, base_address = program.plan.tensors[tensor_index], program.memory.ctypes.data
    is_quantized = tensor["element_size"] == 1
    size = tensor["row_count"], tensor["column_count"]
    elements = np.ndarray(
        (*size, tensor["channel_count"]),
        np.uint8 if is_quantized else np.float32,
        program.memory,
        offset=tensor["address"] - base_address,
        strides=(tensor["row_pitch"], tensor["channel_count"] * tensor["element_size"], tensor["element_size"]),
    )
    groups = (elements - tensor["zero_point"]).reshape(*size, spec.group_count, -1)
    if is_quantized:
        groups *= np.ndarray(groups.shape[3], np.float32, program.memory, offset=tensor["scales"] - base_address)
    values = groups[..., : spec.value.shape[1] // spec.group_count].reshape(*size, -1)
    return values.transpose((2, 1, 0) if spec.extent == Extent.COLUMN_PROFILE else (2, 0, 1))


def compute_rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize(
    ("architecture_overrides", "lookahead"),
    [
        ({}, True),
        ({}, False),
        ({"neighbours": 0, "lstm": False}, True),
        ({"neighbours": 2}, True),
        ({"alignment": False, "attention": False}, True),
    ],
)
def test_every_tensor_matches_pytorch(architecture_overrides, lookahead):
    step, size = create_random_step(architecture_overrides, lookahead), (64, 96)
    inputs = list(generate_inputs(*size, step_count=5))
    plan = create_candidate_plans(step, np.array([[voxels for voxels, _ in inputs]]))[-1]
    plan.tensors["persistent"] = True  # disables memory reuse, so every tensor is readable after the step
    program, state = Program(plan, *size, thread_count=2), step.create_zero_state(*size)
    for voxels, update_mask in inputs:
        run_program_step(program, voxels, update_mask)
        trace = StepTrace(step, torch.tensor(voxels[None]), torch.tensor(update_mask[None, None]), state)
        state = trace.next_state

    specs = list(trace.tensor_specs.values())
    expected_tensors = [spec.value for spec in specs]
    expected_tensors[IMAGE_TENSOR : IMAGE_TENSOR + len(state)] = state  # the program updates its state in place
    assert len(specs) > 25
    for tensor_index, spec in enumerate(specs):
        actual, expected = read_tensor(program, tensor_index, spec), expected_tensors[tensor_index][0].numpy()
        assert compute_rms(actual - expected) <= 0.06 * compute_rms(expected), tensor_index


@pytest.mark.parametrize("size", [(32, 32), (96, 160), (224, 32)])
def test_output_is_independent_of_thread_count_and_temporary_memory(size):
    plan, rng = open_backend("numba", BackendOptions())._plan, np.random.default_rng(0)
    serial, parallel = Program(plan, *size, thread_count=1), Program(plan, *size, thread_count=5)
    state_end = parallel.state.ctypes.data + len(parallel.state) - parallel.memory.ctypes.data
    constants_offset = parallel.memory.tobytes().rindex(plan.constants.tobytes())
    expected_constants = parallel.memory[constants_offset:].copy()
    for inputs in generate_inputs(*size, step_count=8):
        parallel.memory[state_end:constants_offset] = rng.integers(0, 256, constants_offset - state_end, np.uint8)
        np.testing.assert_array_equal(run_program_step(parallel, *inputs), run_program_step(serial, *inputs))
    assert serial.image.std() > 0.1
    np.testing.assert_array_equal(parallel.memory[constants_offset:], expected_constants)


def test_close_joins_worker_threads():
    backend = open_backend("numba", BackendOptions(threads=3))
    existing_threads = set(threading.enumerate())
    session = backend.create_session(32, 32)
    workers = set(threading.enumerate()) - existing_threads
    assert workers

    session.close()
    assert not any(worker.is_alive() for worker in workers)
    session.close()  # idempotent


def test_nan_state_raises_and_reset_recovers():
    session = open_backend("numba", BackendOptions()).create_session(32, 64)
    session.write_voxels(np.full(session.voxels.shape, np.nan, np.float32))
    with pytest.raises(BackendError, match="finite"):
        for _ in range(2):
            session.run_step(np.ones((4, 8), np.float32))
    session.reset_state()
    assert validation.compare_with_reference(session, BackendOptions(), 10).passed


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_calibration_rejects_overflowing_weights():
    step = create_random_step({})
    for layer in (step.network.extract.to2, step.network.extract.to4):
        layer.weight *= 1e30
    with pytest.raises(BackendError, match="not finite"):
        create_candidate_plans(step, validation.load_clips("check")[:, :2])


def test_sessions_are_ranked_by_error_against_float32():
    clips = validation.load_clips("calibration")[:2, :4]
    backends = [
        open_backend("numba", BackendOptions()),
        open_backend("onnx", BackendOptions()),
        open_backend("onnx", BackendOptions(lookahead=False)),
    ]
    sessions = [backend.create_session(*clips.shape[2:4]) for backend in backends]
    assert validation.rank_sessions(sessions, BackendOptions(), clips) == [1, 0, 2]


def test_activation_scales_follow_channel_ranges_without_clipping():
    minimum, maximum = np.float32([-51, -17, 0, 0]), np.float32([204, 17, 102, 0])
    scales, zero_point = compute_activation_scales(minimum, maximum)
    assert zero_point == 51
    np.testing.assert_allclose(scales, [1, 1 / 3, 1 / 2, 1 / 8])


def test_pair_saturation_halves_only_weights_of_equal_sign():
    weight = np.float32([[1, -1], [1, 1]])[..., None, None]
    quantized, _scales, _bias = quantize_weights(weight, np.zeros(2), saturates_pairs=True)
    assert quantized.reshape(2, 2).tolist() == [[127, -127], [63, 63]]


def test_tanh_approximation_is_within_tolerance():
    @numba.njit
    def apply_tanh_in_place(values):
        for address in range(values.ctypes.data, values.ctypes.data + values.nbytes, values.itemsize * LANE_COUNT):
            tensor_access.store_vector(address, vector_math.apply_tanh(tensor_access.load_vector(address)))

    inputs = np.float32([-np.inf, *np.linspace(-20, 20, 4094), np.inf])
    actual = inputs.copy()
    apply_tanh_in_place(actual)
    np.testing.assert_allclose(actual, np.tanh(inputs), atol=1e-5)


@pytest.mark.parametrize("instruction_set", detect_instruction_sets(), ids=lambda instruction_set: instruction_set.name)
def test_dot_product_is_exact_for_maximum_weights(instruction_set):
    lane_count = instruction_set.lane_count

    @numba.extending.intrinsic
    def add_dot_product(_typing_context, sums, inputs, weights):
        def generate_code(_context, builder, _signature, addresses):
            register_type = ir.VectorType(codegen.INT32, lane_count)
            operands = (codegen.emit_load(builder, address, register_type) for address in addresses)
            codegen.emit_store(builder, addresses[0], instruction_set.emit_dot_product(builder, *operands))

        return numba.void(sums, inputs, weights), generate_code

    @numba.njit
    def run_instruction(sums_address, inputs_address, weights_address):
        add_dot_product(sums_address, inputs_address, weights_address)

    rng = np.random.default_rng(0)
    for _ in range(50):
        inputs = rng.choice(np.uint8([0, 1, 128, 255, 255, 255]), (lane_count, 4))
        float_weights = rng.uniform(0.9, 1, (lane_count, 4, 3, 3)) * rng.choice([-1, 0.03, 1], (lane_count, 4, 1, 1))
        quantized, _scales, _bias = quantize_weights(float_weights, np.zeros(4), instruction_set.saturates_pairs)
        weights = quantized[..., 1, 1].copy()
        sums = np.full(lane_count, 7, np.int32)
        expected = sums + ((inputs.astype(int) - instruction_set.input_offset) * weights).sum(1)
        run_instruction(sums.ctypes.data, inputs.ctypes.data, weights.ctypes.data)
        np.testing.assert_array_equal(sums, expected)


@pytest.mark.skipif(torch.cuda.is_available(), reason="requires a machine without a GPU")
@pytest.mark.parametrize(
    ("cpu_features", "expected_description"), [("+avx2,+fma", "numba, CPU, int8"), ("", "onnx, CPU, float32")]
)
def test_auto_backend_follows_cpu_features(cpu_features, expected_description):
    if "avx2" not in [instruction_set.name for instruction_set in detect_instruction_sets()]:
        pytest.skip("requires AVX2")
    script = "from evhdr_ros.pipeline import Pipeline; print(Pipeline(64, 48).backend_description)"
    environment = os.environ | {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": cpu_features}
    assert run_command(sys.executable, "-c", script, env=environment).stdout == expected_description + "\n"
