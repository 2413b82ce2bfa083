"""Each Triton kernel against its CPU reference: on a GPU if there is one, and otherwise in Triton's interpreter."""

import sys

import pytest

from support import create_triton_environment, run_command

DEFORMABLE_CONVOLUTION_CHECK = """
import torch
from evhdr_ros.network.operators import Operators
from evhdr_training.deformable_triton import TritonSampling
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
inputs = [(2 * torch.randn(2, channels, 5, 7, device=device)).requires_grad_() for channels in (16, 18, 9)]
mix = torch.nn.Conv2d(144, 16, 1).to(device)
expected, actual = (operators.deform_conv(*inputs, mix) for operators in (Operators, TritonSampling))
tolerance = {"atol": 2e-2, "rtol": 1e-2} if device == "cuda" else {"atol": 5e-4, "rtol": 0}
torch.testing.assert_close(actual, expected, **tolerance)
gradients = (torch.autograd.grad(result.sin().sum(), [*inputs, mix.weight]) for result in (actual, expected))
torch.testing.assert_close(*gradients, **tolerance)
"""
SIMULATOR_CHECK = """
from evhdr_training.simulator.config import SimulatorConfig
from evhdr_training.simulator.cuda_kernel import launch_kernel
from evhdr_training.simulator.scene_simulator import SceneSimulator
from evhdr_training.simulator.sensor import SensorParameters
from evhdr_training.simulator.sensor_simulator import BatchShape, SensorSimulator
from evhdr_training.simulator.texture_bank import TextureBank
config = SimulatorConfig(sparse=0, wide_range=1, changing_light=1, flicker=1, slowest=4, objects=2, substeps=1)
sensor = SensorParameters(
    threshold=0.1, mismatch=0.1, jitter=0.1, refractory_time=0.02, resets_reference=[0, 1], time_constant=0.1,
    tail_fraction=0.2, noise_rate=0.5, noise_pair_fraction=0.5, leak_rate=0.1, hot_pixel_fraction=0.1,
    dead_pixel_fraction=0.1, event_loss_fraction=0.1, crosstalk_probability=0.2,
)
def simulate_two_windows(device):
    simulator = SceneSimulator(TextureBank(2, device=device), config, BatchShape(2, 4, 7), [3], sensor)
    return [torch.cat(parts).cpu() for parts in zip(simulator.simulate_windows(1), simulator.simulate_windows(1))]
expected_voxels, expected_targets = simulate_two_windows("cpu")
if device == "cpu":
    SensorSimulator._run_kernel = lambda self, inputs, outputs, sizes, _: launch_kernel((*inputs, *outputs), sizes)
voxels, targets = simulate_two_windows(device)
assert expected_voxels.abs().sum((0, 2, 3, 4)).min() > 50
torch.testing.assert_close(targets, expected_targets, atol=2e-3, rtol=0)
assert ((voxels - expected_voxels).abs() > 0.02).float().mean() < 0.01  # float32 rounding can move a crossing
"""


def test_triton_kernels_match_cpu_references():
    pytest.importorskip("triton")
    result = run_command(
        sys.executable, "-c", DEFORMABLE_CONVOLUTION_CHECK + SIMULATOR_CHECK, env=create_triton_environment()
    )
    assert result.returncode == 0
