"""Recipes, streams and recorded data."""

import numpy as np
import pytest
import torch

from evhdr_ros.events import SECOND
from evhdr_ros.network import Architecture
from evhdr_training.data.recordings import RecordedSource, RecordingDataset
from evhdr_training.data.streams import StreamSampler
from evhdr_training.errors import TrainingError
from evhdr_training.recipe import RECIPE_DIRECTORY, load_recipe
from evhdr_training.simulator.sensor_simulator import BatchShape
from evhdr_training.simulator.texture_bank import TextureBank
from formats import write_event_utils
from support import create_moving_square

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("data: {bacth: 3}", "did you mean batch"),
        ("data: {large_width: 50}", "multiples of 32"),
        ("training: {rate: fast}", "rate must be a number"),
        ("network: {lstm: 3}", "lstm must be"),
        ("[1, 2]", "must consist of the sections"),
        ("base: absent", "neither a YAML file nor one of base, default"),
        ("base: recipe.yaml", "cyclic"),
    ],
)
def test_invalid_recipe_is_rejected(tmp_path, content, message):
    (tmp_path / "recipe.yaml").write_text(content)
    with pytest.raises(TrainingError, match=message):
        load_recipe(str(tmp_path / "recipe.yaml"))


def test_recipes_inherit_from_base(tmp_path):
    (tmp_path / "recipe.yaml").write_text("base: paper\ntraining: {rate: 3e-4}\n")
    recipe = load_recipe(str(tmp_path / "recipe.yaml"))
    assert (recipe.training.rate, recipe.training.optimiser) == (3e-4, "adam")
    shipped = {path.stem: load_recipe(path.stem) for path in RECIPE_DIRECTORY.glob("*.yaml")}
    assert shipped["small-cpu"].network == Architecture(1, 16, 32, 48, 64, 32)
    assert shipped["small"].simulator == shipped["base"].simulator


def test_large_crops_are_interleaved():
    config = load_recipe("base").data
    expected_shapes = [(4, 384, 416), (16, 192, 192), (16, 192, 192)] * 12
    assert [config.get_batch_shape(index) for index in range(config.streams)] == expected_shapes


def test_consecutive_sequences_overlap_by_their_context():
    sampler = StreamSampler(load_recipe("smoke"), TextureBank(1), (), CPU)
    stream, reference = (sampler.create_stream([0], BatchShape(2, 32, 32)) for _ in range(2))
    first, second = stream.read_sequence(), stream.read_sequence()
    assert not first.voxels[0].any() and torch.equal(first.voxels[-2:], second.voxels[:2])
    expected_targets = reference.source.read_windows(13).targets
    torch.testing.assert_close(torch.cat([first.targets[1:], second.targets[2:]]), expected_targets, atol=1e-2, rtol=0)


@pytest.mark.parametrize(("speed", "minimum", "maximum"), [(10, 0.3, 0.6), (0.05, 0, 0)])
def test_scene_cuts_lead_only_into_fast_motion(speed, minimum, maximum):
    recipe = load_recipe("smoke", ["data.scene_cuts=0.5", f"simulator.slowest={speed}", f"simulator.fastest={speed}"])
    sampler = StreamSampler(recipe, TextureBank(1), (), CPU)
    stream = sampler.create_stream([0], BatchShape(200, 32, 32), previous_state=[torch.ones(200, 1, 1, 1)])
    assert minimum <= stream.state[0].mean() <= maximum


@pytest.mark.parametrize(("dtype", "square_value", "saturation"), [(np.uint8, 200, 255), (np.uint16, 3000, 4095)])
def test_recorded_frames_are_flipped_with_events_and_masked_where_saturated(tmp_path, dtype, square_value, saturation):
    frames = []
    for index in range(1, 6):
        image = np.full((48, 64), 60, dtype)
        image[14:26, 4 + 4 * index : 16 + 4 * index] = square_value
        image[0, :5] = saturation
        frames.append((SECOND + index * SECOND // 10, image))
    dataset = RecordingDataset(write_event_utils(tmp_path / "a.h5", create_moving_square(), (64, 48), frames))
    clip = RecordedSource([dataset], BatchShape(6, 64, 96), 15, [0], CPU).read_windows(16)
    assert clip.valid_mask.sum((2, 3))[:, 0].tolist() == [0, 0, 64 * 48 - 5] * 5 + [0]
    change_sign, is_valid = (clip.targets[14] - clip.targets[11]).sign(), clip.valid_mask[14] > 0
    assert torch.equal(clip.voxels[12:15].sum((0, 2)).round().sign()[is_valid], change_sign[is_valid])
    assert len({tuple(image.nonzero()[0].tolist()) for image in change_sign}) > 1
