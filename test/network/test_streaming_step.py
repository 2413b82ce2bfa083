import ast
from graphlib import TopologicalSorter
from itertools import islice

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from evhdr_ros.backends import validation
from evhdr_ros.network import Architecture, RingLayout
from evhdr_ros.network.deformable import deform_conv
from evhdr_ros.network.model import Network
from evhdr_ros.network.step import StreamingStep, get_input_shapes
from support import ROOT, get_shared_path, import_prototype

SMALL_CHANNEL_COUNTS = {"features": 8, "width4": 16, "width8": 12, "width16": 20, "memory": 4}


def compute_reference_frame(network, grids, state):
    """Return the state after one frame, computed from all 2N+1 `grids` without a ring buffer."""
    features = [network.extract(grid) for grid in grids]
    center = features[network.architecture.neighbours]
    fused = network.fuse_pyramids([grid_features.pyramid for grid_features in features])
    return network.reconstruct(fused, center.detail, center.total, state)


@torch.no_grad()
def run_streaming_steps(network, grids, lookahead):
    """Return the log images for `grids`, (windows, bins, height, width), computed as a backend does."""
    step, size = StreamingStep(network, lookahead), grids.shape[2:]
    history_length, output_delay = step.ring.history_length, step.ring.output_delay
    padded_grids = [*[torch.zeros_like(grids[0])] * history_length, *grids, *[grids[-1]] * output_delay]
    state, log_images = step.create_zero_state(*size), []
    for index, grid in enumerate(padded_grids):
        has_output = index >= history_length + output_delay
        state = step(grid.permute(1, 2, 0)[None], torch.full(get_input_shapes(*size)[1], float(has_output)), *state)
        if has_output:
            log_images.append(state[0][0, 0])
    return torch.stack(log_images)


@pytest.mark.parametrize("lookahead", [True, False])
def test_network_matches_prototype_over_100_steps(lookahead):
    prototype_module, weights = import_prototype("network"), load_file(get_shared_path("prototype/weights.safetensors"))
    reference, network = prototype_module.Network(), Network(Architecture())
    reference.load_state_dict(weights)
    network.load_state_dict(weights)
    grids = torch.tensor(np.stack(list(islice(validation.generate_oscillating_grids(64, 64), 100)))).permute(0, 3, 1, 2)
    expected = prototype_module.reconstruct(reference, grids, lookahead)
    assert expected.std() > 1
    torch.testing.assert_close(run_streaming_steps(network, grids, lookahead), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("lookahead", [True, False])
@pytest.mark.parametrize(
    "overrides", [{"neighbours": 0}, {}, {"neighbours": 3}, {"alignment": False, "attention": False, "lstm": False}]
)
@torch.no_grad()
def test_ring_buffer_matches_recomputing_every_grid(overrides, lookahead):
    torch.manual_seed(0)
    network, grids = Network(Architecture(**SMALL_CHANNEL_COUNTS, **overrides)), torch.randn(7, 5, 32, 64)
    radius, state, expected = network.architecture.neighbours, network.create_initial_state(1, 32, 64), []
    for center_index in range(len(grids)):
        last_index = len(grids) - 1 if lookahead else center_index
        indices = [min(center_index + offset, last_index) for offset in range(-radius, radius + 1)]
        state = compute_reference_frame(network, [grids[index][None] * (index >= 0) for index in indices], state)
        expected.append(state.image[0, 0])
    torch.testing.assert_close(run_streaming_steps(network, grids, lookahead), torch.stack(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("radius", "lookahead", "expected"),
    [(0, True, (0, 0, [0])), (2, True, (2, 4, [0, 1, 2, 3, 4])), (2, False, (0, 2, [0, 1, 2, 2, 2]))],
)
def test_ring_layout_indices(radius, lookahead, expected):
    ring = RingLayout(radius, lookahead)
    assert (ring.output_delay, ring.history_length, ring.input_indices) == expected


def test_deformable_convolution_matches_torchvision():
    from torchvision.ops import deform_conv2d

    torch.manual_seed(0)
    x, offsets, masks = torch.randn(2, 6, 9, 13), 3 * torch.randn(2, 18, 9, 13), torch.rand(2, 9, 9, 13)
    projection = torch.nn.Conv2d(54, 5, 1)
    yx_offsets = torch.stack([offsets[:, 9:], offsets[:, :9]], 2).flatten(1, 2)
    expected = deform_conv2d(x, yx_offsets, projection.weight.view(5, 6, 3, 3), projection.bias, padding=1, mask=masks)
    torch.testing.assert_close(deform_conv(x, offsets, masks, projection), expected, atol=1e-5, rtol=0)


def test_network_modules_have_no_import_cycle():
    imports = {}
    for path in (ROOT / "evhdr_ros/network").glob("[a-z]*.py"):
        statements = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        imports[f"evhdr_ros.network.{path.stem}"] = {statement.module for statement in statements}
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError
    assert order.index("evhdr_ros.network.operators") < order.index("evhdr_ros.network.layers")
