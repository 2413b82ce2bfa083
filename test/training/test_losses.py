"""Each loss term and optimizer against a direct statement of its equation, or a reference implementation."""

import copy
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from evhdr_ros.network import Architecture
from evhdr_ros.network.model import Network
from evhdr_training.data.clip import Clip
from evhdr_training.data.streams import StreamSampler
from evhdr_training.errors import TrainingError
from evhdr_training.losses.consistency import EventPredictor, compute_consistency_loss, pretrain_predictor
from evhdr_training.losses.objective import Objective
from evhdr_training.losses.perceptual import PerceptualDistance, save_lpips_weights
from evhdr_training.optimizer import Optimizer, compute_learning_rate
from evhdr_training.recipe import LossConfig, TrainingConfig, load_recipe
from evhdr_training.simulator.sensor_simulator import BatchShape
from evhdr_training.simulator.texture_bank import TextureBank
from evhdr_training.unroll import SequenceUnroller

torch.manual_seed(0)
SHAPE = 4, 2, 32, 64
OUTPUT, THRESHOLDS = 3 * torch.randn(SHAPE) + 1, torch.tensor([0.2, 0.4])
TARGETS = torch.randn(SHAPE) * torch.tensor([0.5, 3])[:, None, None] + torch.linspace(5, 6, 64)
CLIP = Clip(torch.randn(4, 2, 5, 32, 64), TARGETS, torch.ones(SHAPE))
SIMULATED, RECORDED = torch.tensor(False), torch.tensor(True)


def center_frames(images):
    return images - images.mean((2, 3), keepdim=True)


RADIANCE = OUTPUT * THRESHOLDS[:, None, None]
PREDICTION, TARGET = center_frames(RADIANCE), center_frames(TARGETS)
CONTRAST = (TARGET.square().mean((0, 2, 3), keepdim=True) + 0.09).sqrt()
LOCAL_CONTRAST = torch.minimum(CONTRAST, CONTRAST.sqrt())


def sum_gradients(error):
    scales = [F.avg_pool2d(error, 2**index) for index in range(5)]
    return sum(scale.diff(dim=axis).abs().mean() for scale in scales for axis in (2, 3))


def test_perceptual_distance_matches_lpips_package(lpips_path, tmp_path):
    import lpips

    weights = load_file(lpips_path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # lpips uses deprecated torchvision arguments
        reference = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False).eval()
    reference.net.load_state_dict(
        {key: weights[f"features.{key.partition('.')[2]}"] for key in reference.net.state_dict()}
    )
    reference.load_state_dict(
        {f"lin{stage}.model.1.weight": weights[f"linear.{stage}"] for stage in range(5)}, strict=False
    )
    images = PREDICTION[0].tanh(), TARGET[0].tanh()
    _, stage_distances = reference(*(batch[:, None] for batch in images), retPerLayer=True)
    expected = reference(*(batch[:, None] for batch in images)).flatten()

    released_path, shallow_path = tmp_path / "released.safetensors", tmp_path / "shallow.safetensors"
    save_file({name: tensor for name, tensor in weights.items() if name.startswith("features.")}, released_path)
    for path in (lpips_path, released_path):
        torch.testing.assert_close(PerceptualDistance(path)(*images), expected, rtol=1e-3, atol=0)
    save_lpips_weights(shallow_path, 4)
    assert shallow_path.stat().st_size < 16e6
    shallow_distance = PerceptualDistance(shallow_path, 4)(*images)
    torch.testing.assert_close(shallow_distance, expected - stage_distances[4].flatten(), rtol=1e-3, atol=0)
    with pytest.raises(TrainingError, match="cannot load 5 stages"):
        PerceptualDistance(shallow_path)


def test_paper_loss(lpips_path):
    predictor, perceptual = EventPredictor(), PerceptualDistance(lpips_path)
    terms = Objective(load_recipe("paper").loss, perceptual, predictor)(OUTPUT, CLIP, THRESHOLDS, SIMULATED)
    squared_errors = [
        (CLIP.voxels[index] - predictor(*OUTPUT[index - 1 : index + 1])).square().mean() for index in (1, 2, 3)
    ]
    tone_mapped = (torch.tanh(0.55 * images / CONTRAST).flatten(0, 1) for images in (PREDICTION, TARGET))
    expected = {
        "l1": (PREDICTION - TARGET).abs().mean(),
        "lpips": 2 * perceptual(*tone_mapped).mean(),
        "consistency": 0.2 * sum(squared_errors) / 3,
    }
    torch.testing.assert_close(terms, expected, rtol=1e-4, atol=0)


def test_default_loss_with_distillation(lpips_path):
    perceptual, teacher_output = PerceptualDistance(lpips_path), torch.randn(SHAPE)
    objective = Objective(LossConfig(), perceptual, None)
    terms = objective(OUTPUT, CLIP, THRESHOLDS, SIMULATED, teacher_output)

    def tone_map_frames(images):
        local_mean = F.interpolate(F.avg_pool2d(images, 32), scale_factor=32.0, mode="bilinear")
        return torch.tanh(0.55 * (images - (1 - 1 / CONTRAST).relu() * local_mean) / LOCAL_CONTRAST)[1::2].flatten(0, 1)

    error, teacher_error = PREDICTION - TARGET, center_frames(RADIANCE - teacher_output * THRESHOLDS[:, None, None])
    mean_drift = ((RADIANCE - TARGETS) / CONTRAST).mean((2, 3)).diff(dim=0).abs().mean()
    expected = {
        "l1": (error / CONTRAST).abs().mean(),
        "lpips": 2 * perceptual(tone_map_frames(PREDICTION), tone_map_frames(TARGET)).mean(),
        "gradients": 0.4 * sum_gradients(error / LOCAL_CONTRAST),
        "flicker": 0.7 * ((error / LOCAL_CONTRAST).diff(dim=0).abs().mean() + 0.3 * mean_drift),
        "level": 0.01 * (RADIANCE / CONTRAST).mean((2, 3)).abs().mean(),
        "distillation": (teacher_error / CONTRAST).abs().mean() + 0.4 * sum_gradients(teacher_error / LOCAL_CONTRAST),
    }
    torch.testing.assert_close(terms, expected, rtol=1e-4, atol=0)
    assert list(terms) == objective.list_term_names(has_teacher=True)


def test_recorded_gain_offset_and_invalid_pixels_have_no_cost(lpips_path):
    valid_mask = (torch.rand(SHAPE) > 0.3).float()
    valid_mask[1] = 0
    clip = Clip(CLIP.voxels, torch.where(valid_mask > 0, 1.7 * RADIANCE + torch.randn(4, 2, 1, 1), 99), valid_mask)
    objective = Objective(LossConfig(level=0), PerceptualDistance(lpips_path), None)
    assert max(objective(OUTPUT, clip, THRESHOLDS, RECORDED).values()) < 1e-4
    assert objective(OUTPUT, clip, THRESHOLDS, SIMULATED)["l1"] > 0.1


def test_pretrained_predictor_beats_zero_prediction():
    recipe, predictor = load_recipe("smoke", ["data.size=32"]), EventPredictor()
    training, held_out = (
        StreamSampler(recipe, TextureBank(4, held_out=held_out), (), torch.device("cpu")) for held_out in (False, True)
    )
    assert np.isfinite(list(pretrain_predictor(predictor, training.cycle_streams([0]), 100))).all()
    source = held_out.create_stream([1], BatchShape(8, 32, 32)).source
    clip = source.read_windows(6)
    error = compute_consistency_loss(predictor, clip.targets / source.thresholds[:, None, None], clip.voxels)
    assert error < 0.9 * clip.voxels[1:].clamp(-16, 16).square().mean()


@pytest.mark.parametrize("is_causal", [False, True])
@torch.no_grad()
def test_unrolled_network_matches_frame_by_frame_network(is_causal):
    network, grids = Network(Architecture(2, 8, 8, 8, 8, 8)), torch.randn(7, 1, 5, 32, 32)
    state = network.create_initial_state(1, 32, 32)
    images, _ = SequenceUnroller(network).run_sequence(grids, torch.tensor([is_causal]), state)
    for frame_index, image in enumerate(images):
        last_index = frame_index + (2 if is_causal else 4)
        features = [network.extract(grids[min(index, last_index)]) for index in range(frame_index, frame_index + 5)]
        fused = network.fuse_pyramids([grid_features.pyramid for grid_features in features])
        state = network.reconstruct(fused, features[2].detail, features[2].total, state)
        torch.testing.assert_close(image, state.image[:, 0], atol=1e-4, rtol=0)


def create_network():
    return Network(Architecture(0, 8, 8, 8, 8, 8)).to(memory_format=torch.channels_last)


def test_paper_optimizer_is_adam_with_step_schedule():
    recipe, network = load_recipe("paper"), create_network()
    reference_network = copy.deepcopy(network)
    optimizer, reference = Optimizer(network, recipe.training), torch.optim.Adam(reference_network.parameters(), 1e-4)
    optimizer.learning_rate.fill_(1e-4)
    for _ in range(3):
        optimizer.gradients.normal_()
        for parameter, reference_parameter in zip(network.parameters(), reference_network.parameters(), strict=True):
            reference_parameter.grad = copy.deepcopy(parameter.grad)
        optimizer.step()
        reference.step()
    torch.testing.assert_close(network.state_dict(), reference_network.state_dict(), rtol=0, atol=1e-6)
    rates = [compute_learning_rate(recipe.training, epoch / 100) for epoch in (0, 49.9, 50, 99.9)]
    assert rates == pytest.approx([1e-4, 1e-4, 1e-5, 1e-5])
    assert (recipe.data.batch, recipe.training.epochs, recipe.training.initialisation) == (4, 100, "kaiming")


@pytest.mark.parametrize("invalid_value", [torch.nan, torch.inf])
def test_non_finite_gradient_changes_no_parameter_or_optimizer_state(invalid_value):
    network = create_network()
    optimizer = Optimizer(network, TrainingConfig())
    optimizer.learning_rate.fill_(1e-2)
    optimizer.gradients.normal_()
    optimizer.step()
    assert optimizer.gradients.norm() == pytest.approx(2, rel=1e-3)
    expected = copy.deepcopy([network.state_dict(), optimizer.state_dict()])
    optimizer.gradients[5] = invalid_value
    assert not optimizer.step().isfinite()
    torch.testing.assert_close([network.state_dict(), optimizer.state_dict()], expected, rtol=0, atol=0)
