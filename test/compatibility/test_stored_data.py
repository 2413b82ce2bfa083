"""Files that version 0.1.0 wrote still open, with the same values. `v0.1.0/README.md` says how they were made."""

import json
import shutil
import signal
import sys
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

from evhdr_ros.node.settings import NodeSettings
from evhdr_ros.pipeline import Pipeline, Settings
from evhdr_ros.recordings import open_recording
from evhdr_ros.recordings.writers import WriteOptions, open_writer
from evhdr_training.cli import main as run_training_command
from evhdr_training.recipe import load_recipe

DATA_DIRECTORY = Path(__file__).with_name("v0.1.0")


@pytest.fixture(scope="module")
def frames():
    """Without `hold`, the network steps on every window, as it did for these events in 0.1.0."""
    settings = Settings(weights=str(DATA_DIRECTORY / "run/weights.safetensors"), backend="torch", hold=False)
    with open_recording(DATA_DIRECTORY / "events.txt") as recording:
        return list(Pipeline(24, 16, settings).run(recording.events()))


def read_checkpoint(run_directory):
    manifest = json.loads((run_directory / "checkpoint.json").read_text())
    return manifest, {
        key: value for name in manifest["files"] for key, value in load_file(run_directory / name).items()
    }


def test_stored_weights_reproduce_the_stored_hdf5_output(frames, tmp_path):
    with open_writer(tmp_path / "frames.h5", WriteOptions()) as writer:
        for frame in frames:
            writer.write_frame(frame)
    with h5py.File(DATA_DIRECTORY / "frames.h5") as expected, h5py.File(tmp_path / "frames.h5") as actual:
        assert dict(actual.attrs) == dict(expected.attrs) == {"format": "evhdr frames", "version": 1}
        assert {name: actual[name].dtype for name in actual} == {name: expected[name].dtype for name in expected}
        assert expected["t"][:].tolist() == actual["t"][:].tolist()
        assert expected["radiance"].shape == (3, 16, 24)
        assert np.log(expected["radiance"]).std() > 0.01
        np.testing.assert_allclose(actual["radiance"], expected["radiance"], rtol=2e-3)
        np.testing.assert_allclose(actual["image"], expected["image"][:].astype(int), atol=1)


@pytest.mark.parametrize("name", ["frames.h5", "frames.mp4", "frames", "frames_bag", "frames_bag/frames_bag.mcap"])
def test_stored_output_is_replaceable_with_force(frames, tmp_path, name):
    path = shutil.copytree(DATA_DIRECTORY, tmp_path / "copy") / name
    with open_writer(path, WriteOptions(force=True)) as writer:
        writer.write_frame(frames[0])
    new_size, old_size = (
        sum(file.stat().st_size for file in (output, *output.rglob("*")) if file.is_file())
        for output in (path, DATA_DIRECTORY / name)
    )
    assert 0 < new_size < old_size


def test_stored_recipe_keeps_every_key_and_value():
    path = DATA_DIRECTORY / "run/recipe.yaml"
    expected, actual = yaml.safe_load(path.read_text()), asdict(load_recipe(str(path)))
    assert sum(map(len, expected.values())) == 50
    assert {section: {key: actual[section][key] for key in keys} for section, keys in expected.items()} == expected


def test_stored_parameter_file_keeps_every_parameter_and_value():
    expected = yaml.safe_load((DATA_DIRECTORY / "parameters.yaml").read_text())["/**"]["ros__parameters"]
    settings = NodeSettings(**expected)
    assert len(expected) == 33
    assert {name: getattr(settings, name) for name in expected} == expected


def test_stored_run_resumes_with_its_weights_and_optimizer_state(tmp_path, monkeypatch):
    run_directory = shutil.copytree(DATA_DIRECTORY / "run", tmp_path / "run")
    old_manifest, old_tensors = read_checkpoint(run_directory)
    recipe_path = DATA_DIRECTORY / "run/recipe.yaml"
    monkeypatch.setattr(sys, "argv", ["evhdr-train", "fit", "-o", str(run_directory), "--recipe", str(recipe_path)])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("evhdr_ros.cli.console.attach_log_handler", lambda _: None)
    with pytest.raises(SystemExit, match=r"^0$"):
        run_training_command()
    new_manifest, new_tensors = read_checkpoint(run_directory)
    assert [(manifest["epoch"], manifest["updates"]) for manifest in (old_manifest, new_manifest)] == [(1, 2), (2, 4)]
    assert new_tensors.keys() == old_tensors.keys()
    step_keys = [key for key in old_tensors if key.endswith("step")]
    assert {(old_tensors[key].item(), new_tensors[key].item()) for key in step_keys} == {(2, 4)}
    old_weights, new_weights = (load_file(path / "weights.safetensors") for path in (recipe_path.parent, run_directory))
    largest_change = max(np.abs(new_weights[key] - old_weights[key]).max() for key in old_weights)
    assert 0 < largest_change < 0.01  # two steps at a learning rate of 0.001
