"""Triton reads TRITON_INTERPRET on import, so each check runs in a subprocess: this file, with the check's name."""

import sys
from itertools import islice
from types import SimpleNamespace

import pytest
import torch

from evhdr_ros.backends import validation
from evhdr_ros.network import Architecture, load_network
from evhdr_ros.network.model import Network
from evhdr_ros.network.step import StreamingStep, get_input_shapes
from support import ROOT, create_triton_environment, run_command

triton = pytest.importorskip("triton", "3.6")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MIN_SHARED_MEMORY_BYTES = 99 * 1024  # among the supported GPUs


def create_triton_step(network):
    from evhdr_ros.backends.triton.operators import TritonOperators

    step = StreamingStep(Network(network.architecture))
    step.network.load_state_dict(network.state_dict())
    step.network.set_operators(TritonOperators())
    return step.to(DEVICE, torch.float16, memory_format=torch.channels_last)


def assert_step_matches_pytorch(network, height, width):
    """Compare one step, from a nonzero state and with a nonuniform update mask."""
    reference, step = StreamingStep(network), create_triton_step(network)
    grids = [
        torch.tensor(grid.copy())[None] for grid in islice(validation.generate_oscillating_grids(height, width), 8)
    ]
    state, update_mask = reference.create_zero_state(height, width), torch.rand(get_input_shapes(height, width)[1])
    for grid in grids[:-1]:
        state = reference(grid, update_mask, *state)
    triton_state = step.create_zero_state(height, width)
    for target, source in zip(triton_state, state, strict=True):
        target.copy_(source)
    actual_state = step(grids[-1].to(DEVICE), update_mask.to(DEVICE), *triton_state)
    for actual, expected in zip(actual_state, reference(grids[-1], update_mask, *state), strict=True):
        assert (actual.cpu() - expected).norm() <= 2e-3 * expected.norm()


def check_default_weights():
    assert_step_matches_pytorch(load_network(), 32, 64)


def check_two_neighbors_and_four_row_tiles():
    from evhdr_ros.backends.triton import convolution, tiling

    assert callable(convolution.select_tiling)
    convolution.select_tiling = lambda *_: tiling.Tiling(4, 64, 64, 64, False, 4, 2)
    assert_step_matches_pytorch(Network(Architecture(2, 16, 16, 48, 16, 16)), 64, 32)


def check_ablations():
    architecture = Architecture(1, 16, 16, 16, 16, 16, alignment=False, attention=False, lstm=False)
    assert_step_matches_pytorch(Network(architecture), 32, 32)


def check_nan_propagates_to_image():
    step = create_triton_step(Network(Architecture(0, 16, 16, 16, 16, 16)))
    state = step.create_zero_state(32, 32)
    state[2][0, 0, 0, 0] = torch.nan
    voxels, update_mask = torch.zeros(1, 32, 32, 5, device=DEVICE), torch.ones(1, 1, 4, 4, device=DEVICE)
    assert step(voxels, update_mask, *state)[0].isnan().any()


def check_compilation_for_ampere():
    from triton.backends.compiler import GPUTarget

    from evhdr_ros.backends.triton.kernel_cache import install_cache_manager
    from evhdr_ros.backends.triton.launcher import precompile_kernels

    install_cache_manager()
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 87, 32),
    )
    triton.runtime.driver.set_active(driver)
    step, shared_memory_sizes = create_triton_step(load_network()), []
    triton.knobs.compilation.listener = lambda metadata, **_: shared_memory_sizes.append(metadata["shared"])
    precompile_kernels(lambda: step(*map(torch.zeros, get_input_shapes(288, 352)), *step.create_zero_state(288, 352)))
    assert len(shared_memory_sizes) > 40
    assert max(shared_memory_sizes) <= MIN_SHARED_MEMORY_BYTES


def run_check(check, **environment_overrides):
    environment = create_triton_environment() | environment_overrides
    environment["PYTHONPATH"] = f"{ROOT / 'test'}:{environment.get('PYTHONPATH', '')}"
    result = run_command(sys.executable, __file__, check.__name__, env=environment, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "check",
    [check_default_weights, check_two_neighbors_and_four_row_tiles, check_ablations, check_nan_propagates_to_image],
)
def test_kernels_match_pytorch_operators(check):
    run_check(check)


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, the other tests compile the kernels")
def test_kernels_compile_without_a_gpu():
    run_check(check_compilation_for_ampere, TRITON_INTERPRET="0")


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        globals()[sys.argv[1]]()
